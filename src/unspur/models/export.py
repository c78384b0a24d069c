"""ONNX graphs. The backbone is traced once, and serves both the int8 path and, with a head added, the final file."""

import logging
import warnings
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from unspur.errors import InputError, first_line
from unspur.models.classifier import Classifier
from unspur.models.heads import read_head

INPUT = "images"
_EMBEDDING = "embedding"


class _Backbone(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network = classifier.network
        self._embed = classifier.embed

    def forward(self, images: Tensor) -> Tensor:
        return self._embed(images)


def trace_backbone(classifier: Classifier) -> onnx.ModelProto:
    """A graph from normalised images (batch, C, H, W) to embeddings (batch, D)."""
    exporter_log = logging.getLogger("torch.onnx")
    level = exporter_log.level
    exporter_log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Backbone(classifier).eval(),
                (torch.zeros(2, *classifier.preprocessing.input_size),),
                input_names=[INPUT],
                output_names=[_EMBEDDING],
                dynamic_shapes=({0: "batch"},),
                external_data=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise InputError(f"{classifier.architecture} cannot be exported to ONNX ({cause}).") from error
    finally:
        exporter_log.setLevel(level)
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        node.ClearField("metadata_props")  # stack traces, which hold this machine's paths
    return graph


def save_onnx(classifier: Classifier, backbone: onnx.ModelProto, path: Path) -> None:
    """Write the backbone's graph under the classifier's head, with the network's own logits as its one output."""
    model = onnx.ModelProto()
    model.CopyFrom(backbone)
    head = read_head(classifier.head_layers)
    weights = {f"unspur.head.{name}": tensor.detach() for name, tensor in head._asdict().items()}
    model.graph.initializer.extend(numpy_helper.from_array(tensor.numpy(), name) for name, tensor in weights.items())
    model.graph.node.append(helper.make_node("Gemm", [_EMBEDDING, *weights], ["logits"], transB=1))
    model.graph.ClearField("output")
    model.graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(head.bias)]))
    onnx.save(model, path)
