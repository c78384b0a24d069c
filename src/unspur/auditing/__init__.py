"""Evidence of a shortcut: gaps between groups, and what happens when a part of the image is swapped."""

from typing import Literal

Verdict = Literal["shortcut", "none found", "cannot tell"]

LEVEL = 0.95
