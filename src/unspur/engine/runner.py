"""Streams images through a frozen classifier in full precision."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from PIL import Image
from torch import Tensor

from unspur.data.images import Source, decode
from unspur.errors import InputError
from unspur.models.classifier import Classifier
from unspur.tracker import Tracker

# On a CPU, batches whose activations stay in the cache are the fastest.
_PIXELS_PER_BATCH = {"cpu": 16 * 160 * 160, "cuda": 128 * 224 * 224}
_LARGEST_BATCH = 256
_MOST_DECODERS = 8

Prepare = Callable[[Image.Image, int, tuple[int, int]], Tensor]
"""From a picture, its index, and its batch and place there, to uint8 pixels (C, H, W)."""


@dataclass(frozen=True)
class Features:
    """Embeddings (N, D), logits (N, K) and, if asked for, attribution maps (N, h, w). All on the CPU."""

    embeddings: Tensor
    logits: Tensor
    maps: Tensor


def pick_device(name: str | None) -> torch.device:
    """The named device, or a CUDA GPU where there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise InputError(f"{name!r} is not a device; write cpu, cuda or cuda:N.") from error
    if device.type != "cpu" and (device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count()):
        raise InputError(f"The device {name!r} is not available; use cpu or a CUDA GPU that PyTorch can see.")
    return device


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators for the block, and put the caller's state back afterwards."""
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be a whole number from 0 to 2^63 - 1, not {seed}.")
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def random_state(device: torch.device) -> list[Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]


def restore_random_state(state: list[Tensor], device: torch.device) -> None:
    torch.set_rng_state(state[0])
    if device.type == "cuda":
        torch.cuda.set_rng_state(state[1], device)


@contextmanager
def full_precision() -> Iterator[None]:
    """Switch off TF32, which cuDNN otherwise uses for float32 convolutions."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


class Engine:
    def __init__(self, classifier: Classifier, device: torch.device, tracker: Tracker) -> None:
        self.classifier = classifier.copy()
        self.classifier.network.to(device, memory_format=classifier.anatomy.memory_format)
        self.device = device
        self.tracker = tracker
        height, width = classifier.preprocessing.size
        self.batch_size = min(max(_PIXELS_PER_BATCH[device.type] // (height * width), 1), _LARGEST_BATCH)

    def on_cpu(self) -> Classifier:
        """A copy of the classifier, fit to be saved."""
        classifier = self.classifier.copy()
        classifier.network.to("cpu", memory_format=torch.contiguous_format)
        return classifier

    def stream(
        self, sources: Sequence[Source], batches: Iterable[Tensor] | None = None, prepare: Prepare | None = None
    ) -> Iterator[Tensor]:
        """Normalised images on the device: for each tensor of indices, or all in order. Few are held at a time."""
        preprocessing = self.classifier.preprocessing
        pixels = prepare or (lambda picture, index, place: preprocessing.pixels(picture))

        def load(batch: int, indices: Tensor) -> Tensor:
            places = enumerate(indices.tolist())
            return torch.stack([pixels(decode(sources[index]), index, (batch, at)) for at, index in places])

        def finish(loading: Future[Tensor]) -> Tensor:
            return preprocessing.normalise(loading.result().to(self.device))

        if batches is None:
            batches = torch.arange(len(sources)).split(self.batch_size)
        decoders = min(os.cpu_count() or 1, _MOST_DECODERS)
        with ThreadPoolExecutor(decoders) as pool:
            ahead: deque[Future[Tensor]] = deque()
            for batch, indices in enumerate(batches):
                ahead.append(pool.submit(load, batch, indices))
                if len(ahead) > decoders:
                    yield finish(ahead.popleft())
            yield from map(finish, ahead)

    def features(
        self,
        sources: Sequence[Source],
        title: str | None,
        attribute: Callable[[Classifier, Tensor], Tensor] | None = None,
    ) -> Features:
        """One pass. `attribute` runs the classifier on a batch, and returns attribution maps."""
        embeddings, maps = [], []
        for images in self.tracker.track(self.stream(sources), title, len(sources)):
            batch = images.contiguous(memory_format=torch.channels_last)
            with full_precision(), self.classifier.listening() as heard:
                if attribute:
                    maps.append(attribute(self.classifier, batch).cpu())
                else:
                    self.classifier.embed(batch)
            embeddings.append(heard().detach().cpu())
        stacked = torch.cat(embeddings)
        return Features(stacked, self.classifier.head(stacked), torch.cat(maps) if maps else torch.empty(0))

    def kept_features(
        self, sources: Sequence[Source], title: str, attribute: Callable[[Classifier, Tensor], Tensor] | None = None
    ) -> Features:
        """As `features`, through the run's journal. The title tells the sets of images apart."""
        key = title, self.classifier.fingerprint()
        return Features(**self.tracker.journal.kept(key, lambda: vars(self.features(sources, title, attribute))))

    def embed(self, images: Tensor) -> Tensor:
        """Embeddings (B, D) of any number of normalised images, on the device."""
        with full_precision():
            batches = images.contiguous(memory_format=torch.channels_last).split(self.batch_size)
            return torch.cat([self.classifier.embed(batch) for batch in batches])
