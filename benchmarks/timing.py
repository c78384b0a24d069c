"""What the speed benchmarks share: whole commands timed in processes of their own, and the pass. Needs Linux or macOS.

A pass is the time of one plain eager fp32 PyTorch forward pass over the decoded training images, in batches of 64.
Nothing here imports torch until it must, since a child's peak memory starts from its parent's.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Timed(NamedTuple):
    seconds: float
    peak: float
    """Memory, in GB."""
    output: str


def timed(*arguments: object) -> Timed:
    """Run Python with these arguments."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(errors.read())
        return Timed(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9, output.read())


def one_pass(data: str, model: Path, columns: dict[str, str] | None = None, most_batches: int | None = None) -> float:
    """Seconds. With `most_batches`, the rest are taken to be as fast as those."""
    import torch

    from unspur.data.layouts import read_data
    from unspur.engine.devices import pick_device
    from unspur.engine.runner import Engine
    from unspur.models.files import load
    from unspur.tracker import Tracker

    classifier, device = load(model).classifier, pick_device(None)
    sources = [row.source for row in read_data(data, columns).part("train")]
    decoder, network = Engine(classifier, device, Tracker()), classifier.network.to(device)
    seconds, count = 0.0, 0
    for rows in torch.arange(len(sources)).split(64)[:most_batches]:
        images = decoder.images(sources, rows).contiguous()
        if not count:
            network(images).cpu()
        started = time.perf_counter()
        network(images).cpu()
        seconds, count = seconds + time.perf_counter() - started, count + len(rows)
    return seconds * len(sources) / count


def hardware() -> str:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    cpu = torch.cpu.get_capabilities()
    extras = [name for name in ("avx2", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_bf16") if cpu.get(name)]
    return f"{cpu.get('cpu_name')} ({', '.join(extras)}), {torch.get_num_threads()} threads"
