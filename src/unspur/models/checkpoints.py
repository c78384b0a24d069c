"""Reads weights as people save them, without running any code, and fits them to a network."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from unspur.errors import InputError, listing
from unspur.models.heads import is_linear, reset_layer
from unspur.tracker import log

Weights = dict[str, Tensor]

_AVERAGED = ("state_dict_ema", "model_ema")
_NESTS = (*_AVERAGED, "state_dict", "model", "model_state_dict", "model_state", "net")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")


class _Inert:
    """Stands in for each class and function that a pickle names, such as those of saved hyperparameters."""

    def __init__(self, *arguments: object) -> None: ...

    def __setstate__(self, state: object) -> None: ...


def read_weights(path: Path) -> Weights:
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    refusal = InputError(f"{path} is not a plain state dict; save model.state_dict() with safetensors or torch.save.")
    try:
        content = _read(path)
    except Exception as error:  # zip, pickle and safetensors each raise their own kinds
        raise refusal from error
    while isinstance(content, Mapping):
        nest = next((name for name in _NESTS if isinstance(content.get(name), Mapping)), None)
        if nest is None:
            if weights := {str(key): value for key, value in content.items() if isinstance(value, Tensor)}:
                return weights
            break
        if nest in _AVERAGED:
            log.warning("%s holds averaged (EMA) weights under %r, and those are used, as timm does.", path, nest)
        content = {key: value for key, value in content[nest].items() if key != "n_averaged"}  # AveragedModel's count
    raise refusal


def fill(network: nn.Module, weights: Weights) -> list[str]:
    """Load the weights, with as many outputs as they have. If they do not fit, return the keys that differ."""
    state = network.state_dict()
    own = {_WRAPPERS.sub("", key): key for key in state}
    outcomes, fitting = [], dict[str, tuple[Weights, dict[nn.Module, int]]]()
    for prefix, found in _readings({_WRAPPERS.sub("", key): value for key, value in weights.items()}, list(own)):
        found = {own.get(key, key): value for key, value in found.items()}
        misfits = [key for key in sorted(state.keys() ^ found.keys()) if not key.endswith("num_batches_tracked")]
        layers = {}
        for key in state:
            if key in found and found[key].shape != state[key].shape:
                layer = network.get_submodule(key.rpartition(".")[0])
                if is_linear(layer) and found[key].shape[1:] == state[key].shape[1:]:
                    layers[layer] = len(found[key])
                else:
                    misfits.append(key)
        if not misfits:
            fitting[prefix] = found, layers
        outcomes.append(misfits)
    if not fitting:
        return min(outcomes, key=len)
    (found, layers), *others = fitting.values()
    if not all(torch.equal(value, other.get(key, value)) for other, _ in others for key, value in found.items()):
        raise InputError(
            f"The checkpoint holds several networks that fit, under {listing(map(repr, fitting))}; "
            "save the state dict of the one that you mean, alone."
        )
    for layer, outputs in layers.items():
        reset_layer(layer, outputs)
    network.load_state_dict(found, strict=False)
    return []


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        start = file.read(9)
    if start[8:] == b"{":
        return load_file(path)
    named = torch.serialization.get_unsafe_globals_in_checkpoint(path) if start.startswith(b"PK") else []
    with torch.serialization.safe_globals([(_Inert, name) for name in named]):
        return torch.load(path, map_location="cpu", weights_only=True)


def _readings(weights: Weights, expected: list[str]) -> Iterator[tuple[str, Weights]]:
    """The weights as they are, and under each prefix that a wrapper such as a LightningModule may have added."""
    yield "", weights
    for key in weights:
        if expected and key.endswith(f".{expected[0]}"):
            prefix = key.removesuffix(expected[0])
            yield (
                prefix,
                {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)},
            )
