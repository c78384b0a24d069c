"""What the functions return, and how it is written as results.json."""

import json
import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from torch import Tensor, nn

from unspur.api.output import RESULTS
from unspur.errors import InputError, first_line
from unspur.evaluation.groups import LEAST_RARE
from unspur.evaluation.scores import Scores
from unspur.methods.task import ORIGINAL

FORMAT_VERSION = 1
_LIBRARIES = ("unspur", "torch", "torchvision", "timm", "onnx", "onnxruntime", "pillow", "numpy")

Outcome = Literal["improved", "not improved", "unverified", "original kept"]


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    scored_on: str
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {"scored_on": self.scored_on, **self.scores.to_dict(), "notes": self.notes}


@dataclass(frozen=True)
class Predictions:
    images: list[str]
    classes: tuple[str, ...]
    probabilities: Tensor
    """(images, classes)"""

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.probabilities.argmax(1).tolist()]

    @property
    def confidences(self) -> list[float]:
        return self.probabilities.amax(1).tolist()


@dataclass(frozen=True)
class Comparison:
    before: Scores
    after: Scores
    scored_on: str

    def to_dict(self) -> dict[str, Any]:
        return {"scored_on": self.scored_on, "before": self.before.to_dict(), "after": self.after.to_dict()}


@dataclass(frozen=True, kw_only=True)
class Saved:
    out: Path
    settings: dict[str, Any]
    recipe: dict[str, Any] = field(default_factory=dict, repr=False)
    data: dict[str, Any]
    seconds: dict[str, float]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
            **{name: getattr(self, name) for name in ("settings", "recipe", "data", "seconds", "notes")},
        }

    def write(self, folder: Path) -> None:
        text = json.dumps(self.to_dict(), indent=2, default=_plain)
        (folder / RESULTS).write_text(text + "\n", encoding="utf-8")


@dataclass(frozen=True, kw_only=True)
class _WithModel(Saved):
    model: nn.Module = field(repr=False)
    """The model, in the class that it came in, as reloaded from `out / "model"`."""
    seed: int
    labels_used: dict[str, str]

    def to_dict(self) -> dict[str, Any]:
        return {"seed": self.seed, "labels_used": self.labels_used} | super().to_dict()


@dataclass(frozen=True, kw_only=True)
class TrainResult(_WithModel):
    scores: Scores | None
    """None if there were no unseen images to score."""
    scored_on: str | None

    def to_dict(self) -> dict[str, Any]:
        scores = self.scores.to_dict() if self.scores else None
        return {"command": "train", "scored_on": self.scored_on, "after": scores} | super().to_dict()


@dataclass(frozen=True, kw_only=True)
class RepairResult(_WithModel):
    test: Comparison | None
    validation: Comparison
    """Nested cross-validation: each image is scored by a head that was chosen without it."""
    selection: dict[str, Any] = field(repr=False)

    @property
    def reported(self) -> Comparison:
        return self.test or self.validation

    @property
    def before(self) -> Scores:
        return self.reported.before

    @property
    def after(self) -> Scores:
        return self.reported.after

    @property
    def evidence(self) -> Comparison | None:
        """The first comparison with enough images of the rarer groups to show a shortcut."""
        return next(
            (each for each in (self.test, self.validation) if each and each.after.rare_images >= LEAST_RARE), None
        )

    @property
    def outcome(self) -> Outcome:
        if self.selection["winners"] == [ORIGINAL]:
            return "original kept"
        if self.evidence is None:
            return "unverified"
        return (
            "improved" if self.evidence.after.worst.accuracy > self.evidence.before.worst.accuracy else "not improved"
        )

    def to_dict(self) -> dict[str, Any]:
        own = {"validation": self.validation.to_dict(), "selection": self.selection}
        return {"command": "repair", "outcome": self.outcome} | self.reported.to_dict() | own | super().to_dict()


def read_results(path: Path) -> dict[str, Any]:
    """A results.json, or the one in a folder."""
    file = path / RESULTS if path.is_dir() else path
    try:
        record = json.loads(file.read_bytes())
        if record["format_version"] <= FORMAT_VERSION:
            return dict(record)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} cannot be read as unspur's results ({first_line(error)}).") from error
    raise InputError(f"{file} was written by a newer unspur; upgrade to open it.")


def _plain(value: Any) -> Any:
    """What a caller may have passed in place of a list or a dict."""
    return value.tolist() if hasattr(value, "tolist") else dict(value) if isinstance(value, Mapping) else list(value)
