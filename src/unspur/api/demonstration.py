"""`demo`: the whole job on built-in data, with no download."""

import tempfile
from pathlib import Path

from unspur.api.repairing import repair
from unspur.api.training import train
from unspur.data.layouts import PathLike
from unspur.data.planted import write_planted_set
from unspur.engine.devices import pick_device, seeded
from unspur.methods.dac.settings import DacSettings
from unspur.models.libraries.timm_models import small_untrained_network
from unspur.parallel import processes
from unspur.runs.output import RESULTS, claimed, replacing
from unspur.runs.results import RepairResult
from unspur.tracker import log


def demo(out: PathLike | None = None, *, seed: int = 0, progress: bool = False) -> RepairResult:
    """Plant a shortcut, train a small model that falls for it, and repair that model.

    `out`, by default a new temporary folder, receives `data/`, `start/` and `repaired/`.
    """
    folder = Path(
        processes.from_leader(lambda: tempfile.mkdtemp(prefix="unspur-demo-")) if out is None else out
    ).expanduser()
    table, unfinished = folder / "data" / "labels.csv", folder / f".unspur-demo-{seed}"
    with claimed(folder, resumes=unfinished.exists()):
        unfinished.touch()
        log.info(
            "1. Drawing even and odd digits on two photos. In training, the photo nearly always gives the class away."
        )
        if not table.exists():
            with replacing(folder) as staging:
                write_planted_set(staging / "data", seed)
        log.info("2. Training a small model on them.")
        if not (folder / "start" / RESULTS).exists():
            with seeded(seed, pick_device("cpu")):
                network = small_untrained_network()
            train(table, network, folder / "start", epochs=12, learning_rate=0.002, seed=seed, progress=progress)
        log.info("3. Repairing it, without the training images' groups.")
        offline = DacSettings(foreground=False)
        result = repair(
            table, folder / "start/model", folder / "repaired", settings=offline, seed=seed, progress=progress
        )
        unfinished.unlink(missing_ok=True)
    return result
