"""Where each benchmark comes from and on what terms, for when it is missing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from unspur.data.rows import Row
from unspur.errors import InputError, listing

_METASHIFT_TERMS = "MetaShift is under the MIT licence and Visual Genome, whose photos it uses, under CC BY 4.0"


@dataclass(frozen=True)
class Origin:
    title: str
    address: str
    terms: str
    names: str
    """A pattern for its usual folder and file names, in lower case and without punctuation."""


ORIGINS = {
    "waterbirds": Origin(
        "Waterbirds",
        "https://nlp.stanford.edu/data/dro/waterbird_complete95_forest2water2.tar.gz",
        "it is for non-commercial research and teaching",
        "(metadata)?waterbirds(v10)?|waterbirdcomplete95forest2water2",
    ),
    "celeba": Origin(
        "CelebA",
        "http://mmlab.ie.cuhk.edu.hk/projects/CelebA.html or https://www.kaggle.com/jessicali9530/celeba-dataset",
        "it is for non-commercial research alone, and may not be passed on",
        "(metadata|imgalign|listattr)?celeba(v10|dataset|split|metadata)?",
    ),
    "metashift": Origin(
        "MetaShift (DaC's split)",
        "https://drive.google.com/file/d/1WySOxBRkxAUlSokgZrC-0JaWZwcG5UMT/view",
        _METASHIFT_TERMS,
        "metashifts?|metadatasetcatdog",
    ),
    "metashift-subpopbench": Origin(
        "MetaShift (SubpopBench's split)",
        "https://www.dropbox.com/s/a7k65rlj4ownyr2/metashift.tar.gz?dl=1",
        _METASHIFT_TERMS,
        "metashift(subpopbench|catdogindooroutdoor)|metadatametashift",
    ),
    "dominoes": Origin(
        "Dominoes",
        "https://drive.google.com/drive/folders/1iXOFqxA6IAWTS_MD9xy3SD7FMTGChC2t",
        "its authors state no licence, and `unspur data dominoes` builds a like set from MNIST and CIFAR-10",
        "domino(es|s)?",
    ),
}


def require_known(benchmark: str | None) -> None:
    if benchmark is not None and benchmark not in ORIGINS:
        raise InputError(f"There is no benchmark {benchmark!r}; choose one of {listing(ORIGINS)}.")


def named_by(path: Path) -> str | None:
    """The benchmark whose usual name this folder or file has."""
    word = re.sub(r"\.(csv|txt)$|[^a-z0-9]", "", path.name.casefold())
    return next((name for name, origin in ORIGINS.items() if re.fullmatch(origin.names, word)), None)


def missing(benchmark: str, path: Path, fault: str) -> InputError:
    origin = ORIGINS[benchmark]
    return InputError(f"{path} {fault}; download {origin.title} from {origin.address} and unpack it ({origin.terms}).")


def refuse_missing(path: Path, fault: str, benchmark: str | None) -> None:
    """Stop if the caller expects a benchmark at this path, or if its name or its missing parent's is one's."""
    if name := benchmark or named_by(path) or (None if path.parent.exists() else named_by(path.parent)):
        raise missing(name, path, fault)


def lacks_images(rows: Sequence[Row]) -> bool:
    """Whether no image at all is there. When only some are missing, the survey names them."""
    return bool(rows) and all(isinstance(row.source, Path) and not row.source.exists() for row in rows)


def require_images(benchmark: str, table: Path, rows: Sequence[Row]) -> None:
    if lacks_images(rows):
        raise missing(benchmark, table, f"is there without its images, such as {rows[0].source}")


def refuse_columns(path: Path, columns: Mapping[str, str]) -> None:
    if columns:
        raise InputError(f"Column names apply to a table, and {path} holds none.")
