"""Whether images may be mirrored to make more of them."""

import torch

from unspur.methods.task import Task

_SAMPLE, _TOLERANCE = 512, 0.03


def flips_are_harmless(task: Task) -> bool:
    """A mirror changes the class of letters and arrows. If it does here, the starting model's accuracy falls."""

    def check() -> bool:
        engine, rows = task.engine, torch.arange(len(task.val))[:: len(task.val) // _SAMPLE + 1]
        mirrored = engine.over(task.val.sources_of(rows), lambda images: engine.embed(images.flip(3)))
        both = task.val_features.logits[rows], engine.classifier.head(mirrored)
        plain, flipped = ((each.argmax(1) == task.val.labels[rows]).float().mean() for each in both)
        return bool(plain - flipped <= _TOLERANCE)

    return task.once("flips", check)
