"""The published preprocessing and settings for each benchmark. A preset applies only when it is named.

docs/published.md gives the sources. A method that is not listed has no published settings there, and keeps ours.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from unspur.errors import InputError, listing
from unspur.models.preprocessing import Preprocessing


@dataclass(frozen=True)
class Preset:
    preprocessing: Preprocessing
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


def _sgd(rate: float, decay: float, batch_size: int, epochs: int, **more: Any) -> dict[str, Any]:
    own = {"learning_rate": rate, "weight_decay": decay, "batch_size": batch_size, "epochs": epochs}
    return {"optimiser": "sgd", "schedule": "constant"} | own | more


def _first_stage(epochs: int, decay: float) -> dict[str, Any]:
    """JTT's. CnC's authors publish that stage as checkpoints alone, so it stands in there too."""
    return {"first_epochs": epochs, "first_learning_rate": 1e-5, "first_weight_decay": decay}


_STRETCHED = Preprocessing((3, 224, 224), crop_pct=0.875, crop_mode="squash")
_FACES = {"augment": True, "narrowest": 1}
_POSTERS_MASKS = {
    "own_knees": True,
    "consensus_shares": (),
    "fine": False,
    "foreground": False,
    "race": False,
    "most_images": 10**6,
    "epochs": 20,
}
_METASHIFT_ERM = _sgd(1e-3, 1e-4, 16, 100)

PRESETS = {
    "waterbirds": Preset(
        _STRETCHED,
        {
            "erm": _sgd(1e-3, 1e-3, 32, 100, augment=True),
            "masktune": _sgd(1e-4, 1e-4, 128, 1, augment=True),
            "jtt": _sgd(1e-5, 1, 64, 300, upweight=100, **_first_stage(60, 1)),
            "cnc": _sgd(1e-4, 1e-3, 64, 5, positives=17, negatives=17, anchors_per_step=32, **_first_stage(60, 1)),
            "afr": _sgd(3e-3, 1e-4, 32, 50, augment=True)
            | {"gammas": [4 + step / 2 for step in range(33)], "penalties": (0, 0.1, 0.2, 0.3)},
            "dac": _POSTERS_MASKS | {"alphas": 10, "shares": 0.6},
            "dac-c": _POSTERS_MASKS | {"alphas": 10},
            "group-dro": _sgd(1e-5, 1, 128, 300, adjustment=2),
            "resample": _sgd(1e-5, 1, 128, 300),
            "lisa": _sgd(1e-3, 1e-4, 16, 300, mix="mixup"),
        },
    ),
    "celeba": Preset(
        Preprocessing((3, 224, 224), crop_pct=1.0, crop_mode="center"),
        {
            "erm": _sgd(1e-3, 1e-4, 128, 50, **_FACES),
            "masktune": _sgd(1e-4, 1e-4, 512, 1, **_FACES),
            "jtt": _sgd(1e-5, 0.1, 64, 50, upweight=50, **_first_stage(1, 0.1)),
            "cnc": _sgd(1e-5, 0.1, 64, 15, positives=64, negatives=64, anchors_per_step=32, **_first_stage(1, 0.1))
            | {"temperature": 0.05, "anchor_share": 0.1},
            "afr": _sgd(3e-3, 1e-4, 100, 20, schedule="cosine", head_learning_rate=0.02, head_steps=1000, **_FACES)
            | {"gammas": [1 + 2 * step / 9 for step in range(10)], "penalties": (0.001, 0.01, 0.1)},
            "group-dro": _sgd(1e-5, 0.1, 128, 50, adjustment=3),
            "resample": _sgd(1e-5, 0.1, 128, 50),
            "lisa": _sgd(1e-4, 1e-4, 16, 50, mix="cutmix"),
        },
    ),
    "metashift": Preset(
        _STRETCHED, {"erm": _METASHIFT_ERM, "lisa": _sgd(1e-3, 1e-4, 16, 300, mix="cutmix", same_label=1)}
    ),
    "metashift-subpopbench": Preset(Preprocessing((3, 224, 224), crop_pct=0.875, crop_mode="center")),
    "dominoes": Preset(Preprocessing((3, 64, 32), mean=(0, 0, 0), std=(1, 1, 1))),
}


def preset_named(name: str | None) -> Preset | None:
    if name is not None and name not in PRESETS:
        raise InputError(f"There is no preset {name!r}; choose one of {listing(PRESETS)}.")
    return PRESETS.get(name or "")
