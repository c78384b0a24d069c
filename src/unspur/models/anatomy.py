"""What one look at a running network says about it: where its head and its maps are, and how it must be fed."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from unspur.errors import InputError, first_line
from unspur.models.heads import find_head
from unspur.models.taps import Taps, find_taps


class CannotRunError(InputError):
    """The network fails on images of this size, and may work at another."""


@dataclass(frozen=True)
class Anatomy:
    head: tuple[str, ...]
    """The names of the head's layers."""
    biased: bool
    """Whether the architecture has a bias in its head."""
    memory_format: torch.memory_format
    """Channels-last, which is faster, unless the network's own code cannot take it."""
    taps: Taps | None


def probe(input_size: tuple[int, int, int]) -> Tensor:
    return torch.randn(2, *input_size, generator=torch.Generator().manual_seed(0))


def dissect(network: Any, architecture: str, input_size: tuple[int, int, int]) -> Anatomy:
    """Stop unless the network, frozen and on the CPU, runs at this size and ends in a linear head."""
    for memory_format in (torch.channels_last, torch.contiguous_format):
        try:
            network.to(memory_format=memory_format)
            head = find_head(network, probe(input_size).contiguous(memory_format=memory_format))
            break
        except InputError:
            raise
        except Exception as error:  # the network's own code may raise anything
            failure = error
        finally:
            network.to(memory_format=torch.contiguous_format)
    else:
        _, height, width = input_size
        raise CannotRunError(
            f"{architecture} cannot run on {height}x{width} images ({first_line(failure)}); "
            "--image-size must be one that it takes."
        ) from failure
    if not head:
        raise InputError(
            f"The outputs of {architecture} do not come from a final linear layer, with at most a softmax or a sigmoid "
            "after it, as unspur needs."
        )
    layers = [network.get_submodule(name) for name in head]
    biased = all(layer.bias is not None for layer in layers)
    return Anatomy(head, biased, memory_format, find_taps(network, layers, probe(input_size)))
