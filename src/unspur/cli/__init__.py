"""The command line."""

from unspur.cli.commands import main

__all__ = ["main"]
