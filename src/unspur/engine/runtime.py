"""Runs ONNX graphs on the CPU."""

from collections.abc import Callable
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor

from unspur.parallel.threads import MOST_THREADS, side_by_side

Embed = Callable[[Tensor], Tensor]
"""Normalised images (B, C, H, W) to float32 embeddings (B, D), on the images' device."""


def open_onnx(model: Path | bytes, batch_size: int) -> Embed:
    """From normalised images to the graph's first output. Several threads may call it at once."""
    options = onnxruntime.SessionOptions()
    # Batches run side by side, each in its caller's thread, so the session gets only the cores beyond those.
    options.intra_op_num_threads = 1 + max(torch.get_num_threads() - MOST_THREADS, 0)
    options.log_severity_level = 3
    # Between calls PyTorch needs the cores that these threads would otherwise spin on.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name

    def run(batch: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {name: batch.cpu().contiguous().numpy()})[0])

    return lambda images: torch.cat(list(side_by_side(run, images.split(batch_size))))


def gap(outputs: Tensor, expected: Tensor) -> float:
    """The largest difference, or 0 if rounding explains it."""
    largest = float((outputs.cpu() - expected.cpu()).abs().max())
    return 0 if largest <= 1e-3 * (1 + float(expected.abs().max())) else largest
