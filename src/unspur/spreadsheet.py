"""Keeps users' text from running as a formula when a CSV file is opened."""

import re


def as_text(cell: str, guard: str = "'") -> str:
    """A spreadsheet runs a cell that starts with one of these, unless it is a plain number or the sign alone."""
    return guard + cell if re.match(r"[=+\-@\t\r](?![\d.]*$)", cell) else cell
