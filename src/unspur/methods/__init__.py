"""The repair methods, each listed in registry.py.

They share task.py for what they are given, network.py and tuning.py for training a network, and heads.py for a head.
"""

from typing import Literal

KeptBecause = Literal[
    "no shortcut found", "no minority images", "too few minority images", "no gain", "no teacher", "nothing to learn"
]

ORIGINAL = "original"
"""Stands among a repair's winners when the starting model is kept."""
