"""The methods that `repair` offers, by name."""

from collections.abc import Callable
from dataclasses import dataclass

from unspur.methods.auto import auto
from unspur.methods.dac import dac, dac_c
from unspur.methods.dfr import dfr
from unspur.methods.evals import evals
from unspur.methods.task import Fit, Task


@dataclass(frozen=True)
class Method:
    fit: Callable[[Task], Fit]
    composes: bool = False
    needs_groups: bool = False
    """On validation."""


METHODS = {
    "auto": Method(auto, composes=True),
    "dac": Method(dac, composes=True),
    "dac-c": Method(dac_c, composes=True),
    "dfr": Method(lambda task: dfr(task, task.validation), needs_groups=True),
    "evals": Method(lambda task: evals(task, task.validation)),
}
