"""Repair an image classifier that has learned a shortcut, without group labels on the training set."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from unspur.errors import InputError

if TYPE_CHECKING:
    from unspur.api.audit_result import AuditResult
    from unspur.api.auditing import audit
    from unspur.api.building import dominoes
    from unspur.api.comparing import compare
    from unspur.api.demonstration import demo
    from unspur.api.repairing import repair
    from unspur.api.rerunning import rerun
    from unspur.api.scoring import evaluate, predict
    from unspur.api.standings import CompareResult
    from unspur.api.training import train
    from unspur.evaluation.scores import Scores
    from unspur.methods.dac.settings import DacSettings
    from unspur.parallel.processes import join_processes
    from unspur.runs.results import Evaluation, Predictions, RepairResult, TrainResult

__all__ = [
    "AuditResult",
    "CompareResult",
    "DacSettings",
    "Evaluation",
    "InputError",
    "Predictions",
    "RepairResult",
    "Scores",
    "TrainResult",
    "audit",
    "compare",
    "demo",
    "dominoes",
    "evaluate",
    "join_processes",
    "predict",
    "repair",
    "rerun",
    "train",
]

# Each name is imported on first use: torch takes seconds to load, and `unspur --help` should not wait for it.
_HOMES = {
    "AuditResult": "api.audit_result",
    "CompareResult": "api.standings",
    "DacSettings": "methods.dac.settings",
    "Evaluation": "runs.results",
    "Predictions": "runs.results",
    "RepairResult": "runs.results",
    "Scores": "evaluation.scores",
    "TrainResult": "runs.results",
    "audit": "api.auditing",
    "compare": "api.comparing",
    "demo": "api.demonstration",
    "dominoes": "api.building",
    "evaluate": "api.scoring",
    "join_processes": "parallel.processes",
    "predict": "api.scoring",
    "repair": "api.repairing",
    "rerun": "api.rerunning",
    "train": "api.training",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'unspur' has no attribute {name!r}")
    return getattr(import_module(f"unspur.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
