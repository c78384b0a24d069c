"""Tells from their names which folders are not classes: shards, splits under other names, and mere holders."""

import re
from collections import defaultdict
from collections.abc import Collection

from unspur.data.names import SplitName, split_named

_IMAGES = "images|imgs|jpegimages"
_HOLDERS = f"{_IMAGES}|image|img|photos?|pictures?|pics|frames|files|data|dataset|jpe?gs?|pngs?"
_SHARDS = "shard|chunk|fold|split"
_PORTIONS = f"{_SHARDS}|part|batch|set|subset|archive|folder|volume|vol"
_COMPANIONS = "masks|segmentations|labels|annotations|thumbnails|originals?|augmented|resized|unlabell?ed"
_OTHER_SPLITS = frozenset({"eval", "evaluation", "holdout", "heldout", "trainval"})

_HOLDER = re.compile(rf"(.+ )?({_IMAGES})( ({_PORTIONS}))? \d+|((all|raw) )?({_HOLDERS})(( ({_PORTIONS}))? \d+)?")
_PORTION = re.compile(rf"(.+ )?({_PORTIONS}) \d+( of \d+)?")
_NEVER_A_CLASS = re.compile(rf"({_IMAGES})(( ({_PORTIONS}))? \d+)?|({_SHARDS}) \d+")


def words_of(name: str) -> list[str]:
    """In lower case, whether punctuation, a capital or a number sets them apart."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_holder(name: str) -> bool:
    """Whether the name says only that there are images inside, or some of them, as `photos` and `batch_2` do."""
    words = " ".join(words_of(name))
    return bool(_HOLDER.fullmatch(words) or _PORTION.fullmatch(words))


def not_classes(names: Collection[str]) -> list[str]:
    """The neighbours that cannot be classes. `photos` can be one beside `paintings`, but not beside `masks`."""
    if len(names) > 1 and all(is_holder(name) or _is_companion(name) for name in names):
        return list(names)
    splits = {name for family in _split_families(names) for name in family}
    return [name for name in names if name in splits or _NEVER_A_CLASS.fullmatch(" ".join(words_of(name)))]


def renamed_splits(names: Collection[str]) -> dict[str, SplitName]:
    """The splits among neighbours such as `seg_train` and `seg_test`, if it is plain which is which."""
    families = _split_families(names)
    if len(families) != 1 or len(set(families[0].values())) < len(families[0]):
        return {}
    return {name: split for name, word in families[0].items() if (split := split_named(word))}


def _split_families(names: Collection[str]) -> list[dict[str, str]]:
    """Names that differ only in their word for a split, with that word. `train_station` and `test_tube` do not."""
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in names:
        words = words_of(name)
        for word in filter(_is_split_word, words):
            rest = tuple(other for other in words if other != word and not other.isdigit() and not is_holder(other))
            families[rest][name] = split_named(word) or word
    return [family for family in families.values() if len(family) > 1 and "train" in family.values()]


def _is_split_word(word: str) -> bool:
    return word in _OTHER_SPLITS or split_named(word) is not None


def _is_companion(name: str) -> bool:
    return bool(re.fullmatch(_COMPANIONS, name.casefold()))
