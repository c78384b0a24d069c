"""`rerun`: make a repair, or a row of a comparison, again from its results.json."""

from pathlib import Path
from typing import Any

from unspur.api.repairing import carry_out
from unspur.data.layouts import DataLike, ImagesLike, PathLike
from unspur.errors import InputError
from unspur.models.files import ModelLike
from unspur.runs.descriptions import IN_MEMORY
from unspur.runs.recipe import Inputs, Job, plan
from unspur.runs.results import RepairResult, read_results


def rerun(
    record: PathLike,
    out: PathLike,
    *,
    data: DataLike | None = None,
    model: ModelLike | None = None,
    checkpoint: PathLike | None = None,
    groups: PathLike | None = None,
    pretrained: ModelLike | None = None,
    unlabelled: ImagesLike | None = None,
    labels: PathLike | None = None,
    backbone: ModelLike | None = None,
    device: str | None = None,
    progress: bool = False,
) -> RepairResult:
    """`record` is a results.json or its folder. The other sources say where things are, if they have moved."""
    saved = read_results(Path(record).expanduser())
    if "job" not in saved.get("recipe", {}):
        raise InputError(f"{record} holds no recipe; give the results.json of a repair, or of a run of compare.")
    moved: dict[str, Any] = {
        "data": data,
        "model": model,
        "checkpoint": checkpoint,
        "groups": groups,
        "pretrained": pretrained,
    }
    moved |= {"unlabelled": unlabelled, "labels": labels, "backbone": backbone}
    inputs = saved["recipe"]["inputs"] | {name: source for name, source in moved.items() if source is not None}
    if lost := [name for name in moved if isinstance(inputs.get(name), str) and inputs[name] == IN_MEMORY]:
        raise InputError(f"That run's {lost[0]} was in memory; pass it again as {lost[0]}=.")
    job = Job(**saved["recipe"]["job"])
    plan([job.method], None, inputs["preset"])  # a later release may have methods that this one lacks
    return carry_out(Inputs(**inputs), job, out, device, progress, expected=saved["recipe"]["fingerprints"])
