"""Low-precision backbones for masked images and composites: int8 for a CNN on a CPU, and otherwise bf16."""

import logging
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import onnx
import torch
from onnxruntime import quantization
from torch import Tensor

from unspur.data.images import Source
from unspur.engine.devices import has_bf16
from unspur.engine.runner import Engine, Work
from unspur.engine.runtime import Embed, open_onnx
from unspur.errors import first_line
from unspur.models.export import INPUT
from unspur.parallel import processes

_MOST_ROUNDING = 0.05
_CALIBRATED_AT_ONCE = 3 * 224 * 224


@dataclass(frozen=True)
class Backbone:
    precision: str
    embed: Embed


def fast_backbone(engine: Engine, graph: onnx.ModelProto, calibration: Tensor) -> Backbone:
    """The fastest backbone for this device. `calibration` is a shuffled sample of what it will be given."""
    exact = Backbone("fp32", engine.embed)
    on_cpu = engine.device.type == "cpu"
    # A transformer's activations have outliers that int8 cannot hold, and emulated bf16 is slower than fp32.
    precision = "int8" if on_cpu and not engine.classifier.is_transformer else "bf16"
    if precision == "bf16" and not has_bf16(engine.device):
        return exact

    def prepare() -> tuple[Embed, Tensor]:
        embed = _int8(graph, calibration, engine) if precision == "int8" else partial(engine.embed, mixed=True)
        return embed, embed(calibration)

    try:
        embed, low = processes.together(prepare)
    except Exception as error:  # the quantiser, ONNX Runtime and the network's own code each raise their own kinds
        engine.tracker.note(f"This model cannot run in {precision} ({first_line(error)}), so the slower fp32 is used.")
        return exact
    # Rounding shifts each feature's mean, and a head could tell composites from real images by that shift.
    shift = (engine.embed(calibration) - low).mean(0)
    return Backbone(precision, lambda images: embed(images) + shift)


def bf16_shift(engine: Engine, sample: Sequence[Source], work: Work) -> Tensor | None:
    """What to add (D,) to bf16 embeddings to undo their mean error.

    None if the device lacks bf16, or its rounding is not small beside the differences among these images.
    """
    if not has_bf16(engine.device):
        return None
    images = engine.images(sample, torch.arange(len(sample)))
    exact = engine.embed(images).cpu()
    try:
        error = exact - engine.run(work, images.split(engine.batch_size), mixed=True)[1]
    except Exception:  # the network's own code may raise anything
        return None
    return error.mean(0) if error.norm() <= _MOST_ROUNDING * (exact - exact.mean(0)).norm() else None


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, images: Tensor) -> None:
        """The quantiser holds every activation of a batch at once."""
        self._batches = iter(images.contiguous().split(math.ceil(_CALIBRATED_AT_ONCE / images[0].numel())))

    def get_next(self) -> dict[str, object] | None:
        batch = next(self._batches, None)
        return None if batch is None else {INPUT: batch.numpy()}


def _int8(graph: onnx.ModelProto, calibration: Tensor, engine: Engine) -> Embed:
    cpu = torch.cpu.get_capabilities()
    x86 = cpu["architecture"] == "x86_64"
    with tempfile.TemporaryDirectory() as folder, _quiet_root_logger():
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(graph, source)
        quantization.quantize_static(
            source,
            target,
            _Calibration(calibration),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8 if x86 else quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
            # Without VNNI, x86 sums products in 16 bits, which full-range weights overflow.
            reduce_range=x86 and not (cpu.get("avx512_vnni") or cpu.get("avx_vnni")),
        )
        return open_onnx(target, 2 * engine.small_batch)


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """The quantiser sends advice to the root logger, and would give that logger a handler if it had none."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
