"""Writes a model's files, and reads them back: what is scored is what the user gets."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import onnx
import torch

from unspur.data.rows import Split
from unspur.engine.runner import Engine
from unspur.engine.runtime import gap, open_onnx
from unspur.errors import InputError
from unspur.models import files
from unspur.models.classifier import Classifier
from unspur.models.export import save_onnx
from unspur.models.heads import read_head
from unspur.models.stamps import stamp
from unspur.tracker import Tracker

_COMPARED_IMAGES = 32
_IMAGES_FOR_BIAS = 2048


def deliver(
    classifier: Classifier,
    graph: onnx.ModelProto | None,
    sample: Split,
    folder: Path,
    device: torch.device,
    tracker: Tracker,
) -> tuple[Classifier, Engine]:
    """Save `model/`, and `model.onnx` if there is a graph. Check them on some images, and return the reloaded model."""
    with tracker.stage("export"):
        if classifier.has_added_bias:
            classifier = _without_bias(classifier, sample, device, tracker)
        original = Engine(classifier, device, tracker)
        images = original.images(sample.sources, torch.arange(len(sample))[:_COMPARED_IMAGES])
        embeddings = original.embed(images).cpu()

        files.save(classifier, folder / "model")
        reloaded = files.reload(classifier, folder / "model")
        engine = Engine(reloaded, device, tracker)
        if off := gap(reloaded.head(engine.embed(images)), classifier.head(embeddings)):
            if classifier.library == "custom":
                raise InputError(f"The logits of {classifier.architecture} change from run to run, by {off:.2g}.")
            tracker.note(
                f"{classifier.library} does not rebuild this model exactly, so it is saved as a custom module."
            )
            shutil.rmtree(folder / "model")
            return deliver(replace(classifier, library="custom"), graph, sample, folder, device, tracker)

        if graph is not None:
            save_onnx(classifier, graph, folder / "model.onnx")
            from_onnx = open_onnx(folder / "model.onnx", engine.small_batch)(images)
            if off := gap(from_onnx, read_head(classifier.head_layers)(embeddings)):
                tracker.note(f"model.onnx was not kept, as its logits differ from the model's by {off:.2g}.")
                (folder / "model.onnx").unlink()
    stamp(reloaded)
    return reloaded, engine


def _without_bias(classifier: Classifier, sample: Split, device: torch.device, tracker: Tracker) -> Classifier:
    """The user's architecture has no place for the bias that was fitted."""
    sources = sample.sources[:: math.ceil(len(sample) / _IMAGES_FOR_BIAS)]
    features = Engine(classifier, device, tracker).features(sources, "Folding the bias")
    folded = classifier.with_bias_folded(features.embeddings)
    changed = int((folded.head(features.embeddings).argmax(1) != features.logits.argmax(1)).sum())
    tracker.note(
        f"The last layer has no bias, so the fitted one was folded into its weights; that changed {changed} "
        f"of the {len(sources)} predictions that it was done on."
    )
    return folded
