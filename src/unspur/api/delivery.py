"""Writes a model's files, and reads them back: what is scored is what the user gets."""

from pathlib import Path
from typing import Any

import onnx
import torch

from unspur.data.rows import Data, Split
from unspur.data.splits import Splits
from unspur.data.survey import fingerprint
from unspur.engine.fast import open_onnx
from unspur.engine.runner import Engine
from unspur.models import files
from unspur.models.classifier import Classifier
from unspur.models.export import save_onnx
from unspur.tracker import Tracker

_COMPARED_IMAGES = 32


def deliver(
    classifier: Classifier, graph: onnx.ModelProto, sample: Split, folder: Path, device: torch.device, tracker: Tracker
) -> tuple[Classifier, Engine]:
    """Save `model/` and `model.onnx`, check that the two agree on some images, and return the reloaded model."""
    with tracker.stage("export"):
        files.save(classifier, folder / "model")
        save_onnx(classifier, graph, folder / "model.onnx")
        reloaded = files.load(folder / "model").classifier
        engine = Engine(reloaded, device, tracker)
        run_onnx = open_onnx(folder / "model.onnx", engine.batch_size)
        for images in engine.stream(sample.sources[:_COMPARED_IMAGES]):
            expected = reloaded.head(engine.embed(images)).cpu()
            gap = float((run_onnx(images) - expected).abs().max())
            if not gap <= 1e-3 * (1 + float(expected.abs().max())):
                tracker.note(f"model.onnx was not kept, as its logits differ from those of model/ by {gap:.2g}.")
                (folder / "model.onnx").unlink()
                break
    return reloaded, engine


def describe_data(data: Data, splits: Splits) -> dict[str, Any]:
    return {
        "fingerprint": fingerprint(data.rows),
        "classes": list(splits.train.classes),
        "counts": {"train": len(splits.train), "val": len(splits.val), "test": len(splits.test)},
    }


def describe_model(model: files.ModelLike, checkpoint: object, classifier: Classifier) -> dict[str, Any]:
    return {
        "model": "in memory" if isinstance(model, torch.nn.Module) else str(model),
        "checkpoint": None if checkpoint is None else str(checkpoint),
        "architecture": classifier.architecture,
        "preprocessing": classifier.preprocessing.config(),
    }
