"""The methods, by name, and the group labels that each may see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from unspur.methods.afr import AfrSettings, afr
from unspur.methods.auto import auto
from unspur.methods.balanced import BalancedSettings, balanced
from unspur.methods.cnc import CncSettings, cnc
from unspur.methods.dac.fitting import dac, dac_c
from unspur.methods.dac.settings import DacSettings
from unspur.methods.dfr import DfrSettings, dfr
from unspur.methods.erm import ErmSettings, erm
from unspur.methods.evals import EvalsSettings, evals
from unspur.methods.fine_tune import fine_tune
from unspur.methods.group_dro import GroupDroSettings, group_dro
from unspur.methods.jtt import JttSettings, jtt
from unspur.methods.lisa import LisaSettings, lisa
from unspur.methods.masktune import MaskTuneSettings, masktune
from unspur.methods.resample import resample
from unspur.methods.settings import Settings
from unspur.methods.task import Fit, Repair, Task
from unspur.methods.tuning import Tuned

Use = Literal["unused", "if given", "needed"]
# A network soon learns a few repeated images by heart, so the methods that repeat them also try a slower rate.
_RATES: dict[str, tuple[Any, ...]] = {"learning_rate": (None, 3e-5)}
_TUNING = ("fine_tune_epochs",)


@dataclass(frozen=True)
class Method:
    title: str
    fit: Callable[[Task[Any]], Fit | Repair]
    settings: type[Settings]
    train_groups: Use = "unused"
    val_groups: Use = "if given"
    restarts: bool = False
    """Whether it trains from the pretrained weights, and so does not build on the starting model."""
    fits_on_validation: bool = False
    search: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """Settings of which several values are tried by default."""
    ignores: tuple[str, ...] = ()
    """Settings that it shares with another method, and has no use for."""
    fine_tunes: bool = False
    """Whether it repairs the last layer, and then trains the whole network further."""
    uses_unlabelled: bool = False

    @property
    def composes(self) -> bool:
        return self.settings is DacSettings

    @property
    def trains_network(self) -> bool:
        return self.restarts or self.fine_tunes or issubclass(self.settings, Tuned)


METHODS = {
    "erm": Method("ERM", erm, ErmSettings, val_groups="unused", restarts=True),
    "masktune": Method("MaskTune", masktune, MaskTuneSettings, val_groups="unused"),
    "balanced": Method("Class-balanced head (control)", balanced, BalancedSettings),
    "jtt": Method("JTT", jtt, JttSettings, "unused", "needed", restarts=True, search=_RATES | {"upweight": (10, 50)}),
    "cnc": Method("CnC", cnc, CncSettings, "unused", "needed", restarts=True),
    "afr": Method("AFR", afr, AfrSettings, "unused", "needed", restarts=True),
    "evals": Method("EVaLS", evals, EvalsSettings, fits_on_validation=True),
    "dac-c": Method("DaC-C", dac_c, DacSettings, ignores=("shares", *_TUNING)),
    "dac": Method("DaC", dac, DacSettings, ignores=_TUNING),
    "dfr": Method("DFR", dfr, DfrSettings, "unused", "needed", fits_on_validation=True),
    "auto": Method("unspur auto", auto, DacSettings, ignores=_TUNING, uses_unlabelled=True),
    "fine-tune": Method("unspur fine-tune", fine_tune, DacSettings, fine_tunes=True, uses_unlabelled=True),
    "resample": Method("Balanced sampling (control)", resample, Tuned, "if given", restarts=True, search=_RATES),
    "group-dro": Method(
        "Group DRO", group_dro, GroupDroSettings, "needed", "needed", True, search=_RATES | {"adjustment": (0, 3)}
    ),
    "lisa": Method("LISA", lisa, LisaSettings, "needed", "needed", restarts=True, search={"mix": ("mixup", "cutmix")}),
}
