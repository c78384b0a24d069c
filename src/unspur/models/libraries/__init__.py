"""One module for each library that models come from. Each opens them, and writes a folder in that library's format."""

from dataclasses import dataclass
from typing import Any, Literal

from unspur.models.preprocessing import Preprocessing

Library = Literal["timm", "torchvision", "transformers", "custom"]
CONFIG, WEIGHTS = "config.json", "model.safetensors"


@dataclass(frozen=True)
class Opened:
    """A network, and what its source says about it."""

    network: Any
    library: Library
    architecture: str
    preprocessing: Preprocessing | None = None
    described: bool = False
    """Whether the preprocessing came with these weights, and is not merely the architecture's usual one."""
    names: list[str] | None = None
    headless: bool = False
    """Whether the source has no head, so that the network's is an untrained stand-in."""
