"""Runs a frozen classifier over many images. Each batch goes to one core or GPU, in one of the processes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from unspur.data.images import Source
from unspur.engine.devices import full_precision, mixed_precision
from unspur.engine.loading import Prepare, model_pixels, training_batches
from unspur.engine.runtime import Embed, gap, open_onnx
from unspur.models.anatomy import probe
from unspur.models.classifier import Classifier
from unspur.parallel import processes
from unspur.parallel.threads import MOST_THREADS, ahead, decoders, side_by_side
from unspur.tracker import Tracker

if TYPE_CHECKING:
    import onnx

_CACHED_PIXELS, _PIXELS_IN_FLIGHT, _GPU_PIXELS = 16 * 160 * 160, 64 * 224 * 224, 128 * 224 * 224
_LEAST_BATCH, _LARGEST_BATCH, _SMALLER = 16, 256, 4
_WORK_WORTH_TRACING = 2e14
_GAIN_ON_WIDE_KERNELS = 0.2

R = TypeVar("R")
Work = Callable[[Classifier, Tensor], Tensor]
"""Runs the classifier on a batch, and returns a row for each image, such as its attribution map."""


@dataclass(frozen=True)
class Features:
    """Embeddings (N, D), logits (N, K) and, if asked for, attribution maps (N, h, w). All on the CPU."""

    embeddings: Tensor
    logits: Tensor
    maps: Tensor


class Engine:
    def __init__(self, classifier: Classifier, device: torch.device, tracker: Tracker) -> None:
        self.classifier = classifier.copy()
        self.classifier.network.to(device, memory_format=classifier.anatomy.memory_format)
        self.device = device
        self.tracker = tracker
        pixels = math.prod(classifier.preprocessing.size)
        self._on_cpu = device.type == "cpu"
        self.batch_size = min(_cpu_batch(pixels) if self._on_cpu else math.ceil(_GPU_PIXELS / pixels), _LARGEST_BATCH)
        self.small_batch = math.ceil(self.batch_size / _SMALLER)
        self._idle = SimpleQueue[Classifier]()
        self._traced: Embed | None = None

    def on_cpu(self) -> Classifier:
        """A copy of the classifier, fit to be saved."""
        classifier = self.classifier.copy()
        classifier.network.to("cpu", memory_format=torch.contiguous_format)
        return classifier

    def pixels(self, source: Source) -> Tensor:
        """uint8 (C, H, W), which must not be changed."""
        return model_pixels(source, self.classifier.preprocessing, self.tracker.thumbnails)

    def load(self, sources: Sequence[Source], rows: Tensor) -> Tensor:
        """uint8 (B, C, H, W), on the CPU."""
        return torch.stack([self.pixels(sources[row]) for row in rows.tolist()])

    def images(self, sources: Sequence[Source], rows: Tensor) -> Tensor:
        """Normalised images on the device."""
        return self._normalised(self.load(sources, rows))

    def stream(self, batches: Sequence[Tensor], prepare: Prepare) -> Iterator[Tensor]:
        """Normalised images for training, which every process gets in full."""
        shape = self.classifier.preprocessing.input_size
        return map(self._normalised, training_batches(batches, prepare, shape, overlap=not self._on_cpu))

    def across(self, work: Callable[[Tensor], R], batches: Sequence[Tensor], title: str | None = None) -> list[R]:
        """Each batch's result, which must be on the CPU. `work` runs in threads, and draws no random numbers."""
        return self._spread(lambda number, _: work(batches[number]), lambda number: None, batches, title)

    def each(
        self,
        sources: Sequence[Source],
        batches: Sequence[Tensor],
        work: Callable[[int, Tensor], R],
        title: str | None = None,
    ) -> list[R]:
        """As `across`, where `work` is given a batch's number and its normalised images."""
        return self._spread(
            lambda number, pixels: work(number, self._normalised(pixels)),
            lambda number: self.load(sources, batches[number]),
            batches,
            title,
        )

    def over(self, sources: Sequence[Source], work: Callable[[Tensor], Tensor], title: str | None = None) -> Tensor:
        """What `work` makes of the normalised images, a row for each."""
        batches = torch.arange(len(sources)).split(self.batch_size)
        return torch.cat(self.each(sources, batches, lambda _, images: work(images).cpu(), title))

    def logits(self, sources: Sequence[Source], title: str | None) -> Tensor:
        """(N, K), in full precision."""
        self._trace_if_worth_it(len(sources))
        head = self.classifier.head
        return self.over(sources, lambda images: head(self.embed(images)), title)

    def features(self, sources: Sequence[Source], title: str | None) -> Features:
        """In full precision, and without maps."""
        self._trace_if_worth_it(len(sources))
        embeddings = self.over(sources, self.embed, title)
        return Features(embeddings, self.classifier.head(embeddings), torch.empty(0))

    def explained(self, sources: Sequence[Source], title: str | None, attribute: Work, mixed: bool = False) -> Features:
        """Features with their maps, from the same pass. `mixed` allows bf16."""
        batches = torch.arange(len(sources)).split(self.batch_size)
        parts = self.each(sources, batches, lambda _, images: self.run(attribute, [images], mixed), title)
        maps, embeddings = (torch.cat(each) for each in zip(*parts, strict=True))
        return Features(embeddings, self.classifier.head(embeddings), maps)

    def embed(self, images: Tensor, mixed: bool = False) -> Tensor:
        """Embeddings (B, D) of any number of normalised images, in float32 and on the device."""
        if self._traced and not mixed:
            return self._traced(images)
        return self.run(Classifier.embed, images.split(self.batch_size), mixed)[0].to(self.device)

    def maps(self, attribute: Work, images: Tensor, mixed: bool = False) -> Tensor:
        """Maps (B, h, w) on the CPU. The batches are small, since a backward pass holds every activation."""
        return self.run(attribute, images.split(self.small_batch), mixed)[0]

    def run(self, work: Work, batches: Sequence[Tensor], mixed: bool = False) -> tuple[Tensor, Tensor]:
        """What `work` makes of batches of images, and the embeddings that it passed through. Both on the CPU."""

        def one(batch: Tensor) -> tuple[Tensor, Tensor]:
            precision = mixed_precision(self.device) if mixed else nullcontext()
            with (
                self._borrowed() as classifier,
                full_precision(self.device),
                precision,
                classifier.listening() as heard,
            ):
                made = work(classifier, batch.contiguous(memory_format=torch.channels_last))
            return made.detach().float().cpu(), heard().detach().float().cpu()

        parts = (side_by_side if self._on_cpu else map)(one, batches)
        made, embeddings = (torch.cat(each) for each in zip(*parts, strict=True))
        return made, embeddings

    def use_graph(self, trace: Callable[[], "onnx.ModelProto"]) -> None:
        """On a CPU, embed through ONNX Runtime from now on, if the backbone's trace agrees with PyTorch."""
        if self._on_cpu and not self._traced:
            with suppress(Exception):  # the exporter and ONNX Runtime each raise their own kinds
                traced = open_onnx(trace().SerializeToString(), self.small_batch)
                images = probe(self.classifier.preprocessing.input_size)
                self._traced = None if gap(traced(images), self.embed(images)) else traced

    def _trace_if_worth_it(self, images: int) -> None:
        """Tracing takes seconds. ONNX Runtime gains far more on plain matrix products than on wider kernels."""
        weights = self.classifier.network.parameters()
        size = sum(each.numel() * (1 if each.shape[2:].numel() == 1 else _GAIN_ON_WIDE_KERNELS) for each in weights)
        if images * math.prod(self.classifier.preprocessing.size) * size >= _WORK_WORTH_TRACING:
            from unspur.models.export import trace_backbone  # onnx is slow to import

            self.use_graph(lambda: trace_backbone(self.classifier))

    def _spread(
        self, work: Callable[[int, Any], R], load: Callable[[int], Any], batches: Sequence[Tensor], title: str | None
    ) -> list[R]:
        def part(numbers: Sequence[int]) -> Iterator[R]:
            if self._on_cpu:
                results = side_by_side(lambda number: work(number, load(number)), numbers)
            else:
                results = map(work, numbers, ahead(load, numbers, decoders()))
            own = [batches[number] for number in numbers]
            for _, result in zip(self.tracker.track(own, title, sum(map(len, own))), results, strict=True):
                yield result

        return processes.dealt_out(part, range(len(batches)))

    @contextmanager
    def _borrowed(self) -> Iterator[Classifier]:
        """The classifier's weights in modules that no other thread uses, since hooks and users' modules keep state."""
        try:
            classifier = self._idle.get_nowait()
        except Empty:
            classifier = self.classifier.twin()
        try:
            yield classifier
        finally:
            self._idle.put(classifier)

    def _normalised(self, pixels: Tensor) -> Tensor:
        return self.classifier.preprocessing.normalise(pixels.to(self.device))


def _cpu_batch(pixels: int) -> int:
    """Activations should stay in the cache, yet on one core PyTorch is slow at 1x1 convolutions of under 16 images.

    Every core holds a batch, so with many cores the batches shrink.
    """
    most = math.ceil(_PIXELS_IN_FLIGHT / pixels / min(torch.get_num_threads(), MOST_THREADS))
    return min(max(_CACHED_PIXELS // pixels, _LEAST_BATCH), most)
