"""The spelling of classes, groups, splits and columns: what is the same name, and what only looks like it."""

import re
import unicodedata
from collections.abc import Iterable, Set
from functools import lru_cache
from pathlib import Path
from typing import Literal

from unspur.errors import InputError

SplitName = Literal["train", "val", "test"]
NUMBERED_SPLITS: dict[str, SplitName] = {"0": "train", "1": "val", "2": "test"}
"""As the published benchmarks number them. Other tables number folds, or test before validation."""

_SPLIT_WORDS: dict[SplitName, str] = {
    "train": "train|training|trn",
    "val": "val|valid|validation|validate|validating|dev|development",
    "test": "test|testing|tst",
}
_SPLIT_PATTERNS = {split: re.compile(f"({words})_?(set|split|data)?") for split, words in _SPLIT_WORDS.items()}
# The zero-width joiners are not among these: they change how Persian, Indic scripts and emoji are written.
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"))
_REMEMBERED = 1024  # a table repeats the same few words on every row
_NARROW = {0x3000: " "} | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}


def clean_text(text: str) -> str:
    """Without the outer spaces and the invisible marks that come with copying and pasting."""
    return (text if text.isascii() else text.translate(_INVISIBLE)).strip()


def clean_name(value: object) -> str:
    """One spelling for a class or group: macOS decomposes accents, and pandas writes 1 as 1.0 beside a blank."""
    name = unicodedata.normalize("NFC", clean_text(str(value))).replace("\u00a0", " ")
    return re.sub(r"^(-?\d+)\.0$", r"\1", name)


@lru_cache(_REMEMBERED)
def fold(name: str) -> str:
    """A column's or split's name, whatever its case, width, spacing and outer punctuation."""
    return re.sub(r"[\s_-]+", "_", _plain(name).removeprefix("#").strip())


@lru_cache(_REMEMBERED)
def split_named(word: str) -> SplitName | None:
    folded = fold(word)
    return next((split for split, pattern in _SPLIT_PATTERNS.items() if pattern.fullmatch(folded)), None)


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """The distinct names, by value if all are whole numbers and otherwise as text."""
    ordered = sorted(set(names))
    if all(re.fullmatch(r"-?\d+", name) for name in ordered):
        ordered.sort(key=int)
    return tuple(ordered)


def likeness(name: str) -> str:
    """The same for names that may be one name, typed in two ways."""
    plain = _plain(name)
    if len(name) == 1 and name.isalpha() and name.upper() == plain.upper():
        return name  # in character recognition, A and a are two classes
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(plain.split())) or name


def one_spelling(path: Path, role: str, names: Set[str]) -> dict[str, str]:
    """What to call each name. Full-width letters and digits join their plain twin; other near twins are refused."""
    chosen = {name: twin if (twin := name.translate(_NARROW)) in names else name for name in names}
    refuse_two_spellings(path, role, chosen.values())
    return chosen


def refuse_two_spellings(path: Path, role: str, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(names):
        if (other := seen.setdefault(likeness(name), name)) != name:
            raise InputError(
                f"{path} has the {role}s {other!r} and {name!r}; spell them alike, or rename one if they differ."
            )


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", clean_text(name)).casefold().strip("'\"‘’“”").rstrip(".,;:。")  # noqa: RUF001
