"""All that decides a run: its inputs and its job. results.json holds both, so that the run can be made again."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from unspur.dac.readings import LooksAt, check_reading
from unspur.data.layouts import DataLike, ImagesLike, PathLike
from unspur.errors import InputError, listing
from unspur.methods.presets import preset_named
from unspur.methods.registry import METHODS, Method
from unspur.methods.settings import Settings
from unspur.methods.tuning import Tuned
from unspur.models import files
from unspur.models.encoders.registry import ENCODERS
from unspur.runs.descriptions import IN_MEMORY

SettingsLike = Settings | Mapping[str, Any] | None
_SOURCES = ("data", "model", "checkpoint", "groups", "pretrained", "unlabelled", "labels", "backbone")


@dataclass(frozen=True, kw_only=True)
class Inputs:
    data: DataLike
    model: files.ModelLike
    checkpoint: PathLike | None = None
    classes: Sequence[str] | None = None
    image_size: int | tuple[int, int] | None = None
    mean: files.Statistic | None = None
    std: files.Statistic | None = None
    columns: Mapping[str, str] | None = None
    groups: PathLike | None = None
    preset: str | None = None
    pretrained: files.ModelLike | None = None
    unlabelled: ImagesLike | None = None
    labels: PathLike | None = None
    backbone: files.ModelLike | None = None
    skip_unreadable: bool = False
    start_settings: Mapping[str, Any] = field(default_factory=dict)
    """ERM's, by which a hub model for other classes is first trained."""
    start_seed: int = 0

    @classmethod
    def among(cls, arguments: Mapping[str, Any], **others: Any) -> "Inputs":
        """From a function's arguments, which have the fields' names."""
        return cls(**{each.name: arguments[each.name] for each in fields(cls) if each.name in arguments}, **others)

    def to_dict(self) -> dict[str, Any]:
        plain = {each.name: getattr(self, each.name) for each in fields(self)}
        named = isinstance(self.backbone, str) and self.backbone.casefold() in ENCODERS  # even beside such a folder
        return plain | {name: _reference(plain[name]) for name in _SOURCES if not (named and name == "backbone")}


@dataclass(frozen=True)
class Job:
    method: str
    settings: Mapping[str, Any]
    """Every one of the method's settings: its value, or the list of values to try."""
    seed: int
    looks_at: LooksAt | None = None
    fine_tune: bool = False

    @property
    def declared(self) -> Method:
        return METHODS["fine-tune" if self.fine_tune else self.method]

    @property
    def trials(self) -> list[Any]:
        return self.declared.settings.trials(self.settings)


def plan(
    methods: Sequence[str],
    settings: SettingsLike,
    preset: str | None,
    looks_at: LooksAt | None = None,
    fine_tune: bool = False,
    columns: Mapping[str, str] | None = None,
) -> dict[str, dict[str, Any]]:
    """Each method's full settings, and ERM's, which train a starting model. Stops at an option that none would use.

    A setting's name is bare, for every method that has it, or follows a method's name and a dot.
    """
    if unknown := [name for name in methods if name not in METHODS]:
        raise InputError(f"There is no method {unknown[0]!r}; choose among {listing(METHODS, 30)}.")
    check_reading(looks_at)
    for option, given in {"--looks-at": looks_at, "--mask-column": (columns or {}).get("mask")}.items():
        if given and not any(METHODS[name].composes for name in methods):
            raise InputError(f"{listing(methods)} makes no composites, so leave out {option}.")
    if fine_tune and list(methods) not in (["auto"], ["fine-tune"]):
        raise InputError(f"--fine-tune goes with --method auto, and {listing(methods)} has no such stage.")
    own: dict[str, dict[str, Any]] = {name: {} for name in (*methods, "erm")}
    for key, value in sorted(_flattened(settings, methods).items(), key=lambda item: "." in item[0]):
        method, _, name = key.replace("-", "_").rpartition(".")
        meant = [method.replace("_", "-")] if method else methods
        if meant[0] not in own:
            raise InputError(f"The setting {key} is for {meant[0]}, which is not among the methods.")
        if not (takers := [each for each in meant if name in _used_by(each, fine_tune)]):
            offered = dict.fromkeys(setting for each in meant for setting in _used_by(each, fine_tune))
            raise InputError(f"The setting {name} is not used by {listing(meant)}; it has {listing(offered, 40)}.")
        for each in takers:
            own[each][name] = value
    published = getattr(preset_named(preset), "settings", {})
    return {name: _completed(name, {**METHODS[name].search, **published.get(name, {}), **own[name]}) for name in own}


def check_inputs(inputs: Inputs, methods: Sequence[Method]) -> None:
    """Stops at an input that none of the methods would use."""
    if inputs.labels is not None and inputs.unlabelled is None:
        raise InputError("--labels gives the classes of some --unlabelled photos; give those photos again too.")
    if inputs.unlabelled is not None and not any(each.uses_unlabelled for each in methods):
        raise InputError("Only auto and fine-tune learn from --unlabelled photos; use one of them, or leave it out.")
    if inputs.backbone is not None and list(methods) != [METHODS["auto"]]:
        raise InputError("--backbone stays frozen under a head of its own; leave out --method and --fine-tune.")


def sets_start(settings: SettingsLike, methods: Sequence[str]) -> bool:
    """Whether some setting can be meant only for the training of a starting model."""
    return "erm" not in methods and any(key.startswith("erm.") for key in _flattened(settings, []))


def _flattened(settings: SettingsLike, methods: Sequence[str]) -> dict[str, Any]:
    if isinstance(settings, Settings):
        if methods and not any(isinstance(settings, METHODS[name].settings) for name in methods):
            raise InputError(f"{listing(methods)} does not use {type(settings).__name__}; leave out the settings.")
        # It overrides a preset in full. Only a field that was changed can be one that the method would ignore.
        usual = type(settings)()
        return {
            f"{owner}.{name}": value
            for owner in methods
            for name, value in asdict(settings).items()
            if isinstance(settings, METHODS[owner].settings)
            and (value != getattr(usual, name) or name in _used_by(owner, False))
        }
    flat: dict[str, Any] = {}
    for key, value in (settings or {}).items():
        if isinstance(value, Settings | Mapping):
            inner = _flattened(value, [key] if key in METHODS else [])
            flat |= {f"{key}.{name.rpartition('.')[2]}": each for name, each in inner.items()}
        else:
            flat[key] = value
    return flat


def _used_by(method: str, fine_tune: bool) -> list[str]:
    unused = () if fine_tune else METHODS[method].ignores
    return [name for name in METHODS[method].settings.names() if name not in unused]


def _completed(method: str, values: Mapping[str, Any]) -> dict[str, Any]:
    kind = METHODS[method].settings
    trials = kind.trials(values)
    tried = {name: list(dict.fromkeys(getattr(trial, name) for trial in trials)) for name in kind.names()}
    if not issubclass(kind, Tuned) and (several := [name for name, each in tried.items() if len(each) > 1]):
        raise InputError(f"{method} takes one value of {listing(several)}, not several.")
    return {name: each if len(each) > 1 else each[0] for name, each in tried.items()}


def _reference(source: object) -> Any:
    """A full path where there is one, so that the record can be used from any folder."""
    if isinstance(source, list | tuple) and all(isinstance(each, str | os.PathLike) for each in source):
        return list(map(_reference, source))
    if not isinstance(source, str | os.PathLike):
        return None if source is None else IN_MEMORY
    path = Path(source).expanduser()
    return str(path.absolute()) if path.exists() else str(source)
