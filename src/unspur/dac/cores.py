"""The cores of many training images, held as bits, and the Datasets by which users take them to their own loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.functional import to_pil_image

from unspur.dac.bank import Masks
from unspur.dac.compose import compose, mean_colour
from unspur.dac.masking import is_usable
from unspur.data.images import decode
from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.models.preprocessing import Preprocessing

_LARGEST_BATCH = 64


@dataclass(frozen=True)
class Cores:
    train: Split
    preprocessing: Preprocessing
    bits: dict[int, np.ndarray]
    """By training row. Rows whose mask is empty or full are left out."""

    @classmethod
    def find(
        cls,
        engine: Engine,
        train: Split,
        masks: Masks,
        rows: Tensor,
        watch: Callable[[Tensor, Tensor], object] | None = None,
    ) -> "Cores":
        """`watch` is shown each batch's normalised images and cores."""
        batches, bits = rows.split(min(engine.batch_size, _LARGEST_BATCH)), dict[int, np.ndarray]()
        stream = engine.tracker.track(engine.stream(train.sources, batches), "Masking", len(rows))
        for images, batch in zip(stream, batches, strict=True):
            cores = masks.cores(batch, images)
            usable = is_usable(cores).cpu()
            packed = np.packbits(cores.cpu()[usable].flatten(1).numpy(), axis=1)
            bits.update(zip(batch[usable].tolist(), packed, strict=True))
            if watch:
                watch(images, cores)
        return cls(train, engine.classifier.preprocessing, bits)

    def of(self, rows: Sequence[int]) -> Tensor:
        """Bool (B, 1, H, W)."""
        height, width = self.preprocessing.size
        flat = np.unpackbits(np.stack([self.bits[row] for row in rows]), axis=1, count=height * width)
        return torch.from_numpy(flat).view(-1, 1, height, width).bool()

    def pixels(self, row: int) -> Tensor:
        return self.preprocessing.pixels(decode(self.train.sources[row]))


class MaskedImages(Dataset[tuple[Image.Image, Tensor, int]]):
    """Items are a picture as the model sees it, its core (bool, H x W), and its index in `classes`."""

    def __init__(self, cores: Cores) -> None:
        self._cores, self.rows, self.classes = cores, list(cores.bits), list(cores.train.classes)
        self.sources = [str(cores.train.sources[row]) for row in self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Image.Image, Tensor, int]:
        cores, row = self._cores, self.rows[index]
        return to_pil_image(cores.pixels(row)), cores.of([row])[0, 0], int(cores.train.labels[row])


class Composites(Dataset[tuple[Image.Image, int]]):
    """Items are one image's core over a partner from another class, and the first one's index in `classes`."""

    def __init__(self, cores: Cores, pairs: Tensor) -> None:
        self._cores, self.classes = cores, list(cores.train.classes)
        self.pairs = [(row, partner) for row, partner in pairs.tolist() if {row, partner} <= cores.bits.keys()]

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        cores, pair = self._cores, self.pairs[index]
        pixels, masks = torch.stack([cores.pixels(row) for row in pair]), cores.of(pair)
        made = compose(pixels[0], masks[0], pixels[1], masks[1], mean_colour(pixels.float()).byte())
        return to_pil_image(made), int(cores.train.labels[pair[0]])
