"""The cores of many training images, held as bits, and the Datasets by which users take them to their own loops."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.functional import to_pil_image

from unspur.dac.compose import compose, mean_colour
from unspur.dac.masking import is_usable
from unspur.dac.readings import Masks
from unspur.data.rows import Split
from unspur.engine.loading import model_pixels
from unspur.engine.runner import Engine
from unspur.models.preprocessing import Preprocessing

_LARGEST_BATCH = 64


@dataclass(frozen=True)
class Cores:
    train: Split
    preprocessing: Preprocessing
    bits: dict[int, np.ndarray]
    """By training row. Rows whose mask is empty or full are left out."""
    described: Tensor | None = None
    """What `describe` made of those rows, in their order."""

    @classmethod
    def find(
        cls,
        engine: Engine,
        train: Split,
        masks: Masks,
        rows: Tensor,
        describe: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> "Cores":
        """`describe` turns a batch's normalised images and cores into a row for each."""
        batches = rows.split(min(engine.batch_size, _LARGEST_BATCH))

        def mask(number: int, images: Tensor) -> tuple[Tensor, np.ndarray, Tensor]:
            cores = masks.cores(batches[number], images)
            usable = is_usable(cores).cpu()
            described = describe(images, cores).cpu()[usable] if describe else torch.empty(0)
            return batches[number][usable], np.packbits(cores.cpu()[usable].flatten(1).numpy(), axis=1), described

        kept, packed, described = zip(*engine.each(train.sources, batches, mask, "Masking"), strict=True)
        bits = dict(zip(torch.cat(kept).tolist(), itertools.chain(*packed), strict=True))
        return cls(train, engine.classifier.preprocessing, bits, torch.cat(described) if describe else None)

    def of(self, rows: Sequence[int]) -> Tensor:
        """Bool (B, 1, H, W)."""
        height, width = self.preprocessing.size
        flat = np.unpackbits(np.stack([self.bits[row] for row in rows]), axis=1, count=height * width)
        return torch.from_numpy(flat).view(-1, 1, height, width).bool()

    def pixels(self, row: int) -> Tensor:
        return model_pixels(self.train.sources[row], self.preprocessing)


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


@dataclass(frozen=True)
class Masker:
    """What a finished repair needs in order to make those Datasets."""

    engine: Engine
    masks: Masks
    sample: Split
    """The training images that the repair looked at."""
    train: Split

    def masked_images(self) -> MaskedImages:
        masks = self.masks if len(self.sample) == len(self.train) else self.masks.for_all_of(self.train, self.engine)
        return MaskedImages(Cores.find(self.engine, self.train, masks, torch.arange(len(self.train))))

    def composites(self) -> Composites:
        pairs = self.masks.pairs
        return Composites(Cores.find(self.engine, self.sample, self.masks, pairs.unique()), pairs)
