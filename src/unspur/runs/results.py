"""What the functions return, and how it is written as results.json."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from torch import Tensor, nn

from unspur.dac.cores import Composites, MaskedImages, Masker
from unspur.data.images import Skipped
from unspur.errors import InputError, first_line
from unspur.evaluation.gain import Gain
from unspur.evaluation.groups import LEAST_RARE
from unspur.evaluation.scores import Scores
from unspur.methods import ORIGINAL
from unspur.report.exhibits import Changes
from unspur.report.frames import frame, scores_frame
from unspur.report.pages import fragment
from unspur.report.workings import Workings
from unspur.runs.cost import Cost
from unspur.runs.disagreement import Disagreement
from unspur.runs.output import RESULTS, versions

if TYPE_CHECKING:
    from pandas import DataFrame

FORMAT_VERSION = 1

Outcome = Literal["improved", "not improved", "unverified", "original kept"]
Advice = Literal["ship", "do not ship", "unverified", "original kept"]


class Measured(NamedTuple):
    on: Literal["groups", "photos", "test"]
    gain: Gain


class Step(NamedTuple):
    sentence: str
    """It leads up to the command."""
    command: str
    """Quoted for a POSIX shell. Words in capitals stand for what the user must fill in."""


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    scored_on: str
    notes: list[str]
    skipped: tuple[Skipped, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "scored_on": self.scored_on,
            **self.scores.to_dict(),
            "notes": self.notes,
            "skipped": list(map(str, self.skipped)),
        }

    def to_frame(self) -> "DataFrame":
        return scores_frame({"accuracy": self.scores})

    def _repr_html_(self) -> str:
        return fragment("scores", self)


@dataclass(frozen=True)
class Predictions:
    images: list[str]
    classes: tuple[str, ...]
    probabilities: Tensor
    """(images, classes)"""
    skipped: tuple[Skipped, ...] = ()

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.probabilities.argmax(1).tolist()]

    @property
    def confidences(self) -> list[float]:
        return self.probabilities.amax(1).tolist()

    def to_frame(self) -> "DataFrame":
        rows = zip(self.images, self.labels, self.confidences, strict=True)
        return frame({"path": path, "prediction": label, "confidence": sure} for path, label, sure in rows)

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(max_rows=20, classes="tex2jax_ignore mathjax_ignore")


@dataclass(frozen=True)
class Comparison:
    before: Scores
    after: Scores
    scored_on: str
    gain: Gain
    """In the worst group."""
    average_gain: Gain
    control: Scores | None
    """Of a head that only balances the classes."""

    @property
    def columns(self) -> dict[str, Scores]:
        return {"Before": self.before, "After": self.after} | ({"Control": self.control} if self.control else {})

    def to_dict(self) -> dict[str, Any]:
        gains = {"gain": asdict(self.gain), "average_gain": asdict(self.average_gain)}
        return {
            "scored_on": self.scored_on,
            **{name.lower(): each.to_dict() for name, each in self.columns.items()},
            **gains,
        }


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
            "versions": versions(),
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

    def to_frame(self) -> "DataFrame":
        return scores_frame({"accuracy": self.scores} if self.scores else {})

    def _repr_html_(self) -> str:
        return fragment("scores", self)


@dataclass(frozen=True, kw_only=True)
class RepairResult(_WithModel):
    test: Comparison | None
    validation: Comparison
    """Nested cross-validation: each image is scored by a head that was chosen without it."""
    selection: dict[str, Any] = field(repr=False)
    disagreement: Disagreement | None = None
    costs: tuple[Cost, Cost] | None = None
    """Before and after, where the architecture has changed."""
    next_steps: list[Step] = field(default_factory=list, repr=False)
    changes: Changes | None = field(default=None, repr=False)
    workings: Workings | None = field(default=None, repr=False)
    masker: Masker | None = field(default=None, repr=False)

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
    def measured(self) -> Measured | None:
        """What the advice rests on. Labels for the user's own photos overrule groups that leave it open or mislead."""
        by_groups, on_photos = self.evidence and self.evidence.gain, self.disagreement and self.disagreement.gain
        if on_photos and (not by_groups or by_groups.low <= 0 <= by_groups.high or on_photos.high < 0):
            return Measured("photos", on_photos)
        if by_groups:
            return Measured("groups", by_groups)
        # A fall proves nothing, since test images without groups may share the shortcut.
        return Measured("test", self.test.average_gain) if self.test and self.test.average_gain.low > 0 else None

    @property
    def outcome(self) -> Outcome:
        if self.selection["winners"] == [ORIGINAL]:
            return "original kept"
        if self.measured is None:
            return "unverified"
        return "improved" if self.measured.gain.value > 0 and not self.after.at_chance else "not improved"

    @property
    def advice(self) -> Advice:
        """Unlike `outcome`, it asks that the gain's interval lie above 0."""
        outcome = self.outcome
        if self.after.at_chance:
            return "do not ship"
        if outcome in ("original kept", "unverified"):
            return outcome
        return "ship" if self.measured and self.measured.gain.low > 0 else "do not ship"

    @property
    def next_command(self) -> str | None:
        return self.next_steps[0].command if self.next_steps else None

    def masks(self) -> MaskedImages:
        """Every training image with its core, by the masks that DaC chose. They are worked out on this call."""
        return self._masker().masked_images()

    def composites(self) -> Composites:
        """Those of DaC's best setting. Their masks are worked out on this call."""
        return self._masker().composites()

    def to_frame(self) -> "DataFrame":
        return scores_frame({name.lower(): scores for name, scores in self.reported.columns.items()})

    def _masker(self) -> Masker:
        if self.masker is None:
            raise InputError("Masks come with the result of auto, dac or dac-c, in the process that ran it.")
        return self.masker

    def _repr_html_(self) -> str:
        return fragment("repair", self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"masker": None}  # it holds a running backbone

    def to_dict(self) -> dict[str, Any]:
        own: dict[str, Any] = {"validation": self.validation.to_dict(), "selection": self.selection}
        own |= {"next_command": self.next_command, "next_steps": [step._asdict() for step in self.next_steps]}
        own |= {"disagreement": self.disagreement.to_dict()} if self.disagreement else {}
        own |= {"costs": dict(zip(("before", "after"), map(asdict, self.costs), strict=True))} if self.costs else {}
        return (
            {"command": "repair", "outcome": self.outcome, "advice": self.advice}
            | self.reported.to_dict()
            | own
            | super().to_dict()
        )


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
