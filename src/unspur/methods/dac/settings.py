"""What a user may change about DaC."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from unspur.methods.settings import AnyNumberOf, Count, Positive, Settings, Several, Share


@dataclass(frozen=True)
class DacSettings(Settings):
    alphas: Several[Positive] = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
    """Weights of the composites' loss."""
    shares: Several[Share] = (0.2, 0.4, 0.6, 0.8)
    """Values of q, the share of each class with the lowest loss that is composed. DaC-C has no q."""
    epochs: Count = 12
    consensus_shares: AnyNumberOf[Annotated[float, Field(gt=0, lt=1)]] = (0.6, 0.8)
    """Shares of the image that the consensus masks hide. Empty leaves them out."""
    masks: AnyNumberOf[Literal["own", "foreground", "per-image", "consensus", "fine"]] = ()
    """Compose with these kinds of mask alone. Empty lets validation choose among all."""
    fine: bool = True
    """Try each image's own map at stride 8, where the cheaper masks fall short."""
    foreground: bool = True
    """Allow DINOv2's foreground masks, which takes a download of 88 MB on first use."""
    own_knees: bool = False
    """Cut each image's mask at its own knee, as the paper does, and not at the knees of a sample. It is slower."""
    race: bool = True
    """Drop the masks that clearly lose on a small bank, before the full one is made."""
    partners: Count = 1
    """Composites per image."""
    core_alone: bool = False
    """Add the official code's third term: alpha times the loss on each core over a plain fill."""
    most_images: Count = 3000
    """How many images are composed at most, shared equally among the classes but at least 50 for each."""
    fine_tune_epochs: Count = 8
    """How long `fine_tune=True` trains the whole network."""
    low_precision: bool = True
    """Embed training images, masked images and composites in int8 or bf16, if that passes its check."""
