"""What a user may change about DaC."""

from dataclasses import dataclass

from unspur.errors import InputError


@dataclass(frozen=True)
class DacSettings:
    alphas: tuple[float, ...] = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
    """Weights of the composites' loss."""
    shares: tuple[float, ...] = (0.2, 0.4, 0.6, 0.8)
    """Values of q, the share of each class with the lowest loss that is composed. DaC-C has no q."""
    epochs: int = 12
    consensus_shares: tuple[float, ...] = (0.6, 0.8)
    """Shares of the image that the consensus masks hide. Empty leaves them out."""
    fine: bool = True
    """Try each image's own map at stride 8, where the cheaper masks fall short."""
    foreground: bool = True
    """Allow DINOv2's foreground masks, which takes a download of 88 MB on first use."""
    partners: int = 1
    """Composites per image."""
    core_alone: bool = False
    """Add the official code's third term: alpha times the loss on each core over a plain fill."""
    most_images: int = 3000
    """How many images are composed at most, shared equally among the classes but at least 50 for each."""
    fine_tune_epochs: int = 8
    """How long `fine_tune=True` trains the whole network."""
    low_precision: bool = True
    """Embed masked images and composites in int8 or bf16, if that passes its check."""

    def __post_init__(self) -> None:
        rules = {
            "alphas": ("one or more positive numbers", self.alphas and min(self.alphas) > 0),
            "shares": ("one or more numbers above 0, up to 1", self.shares and all(0 < q <= 1 for q in self.shares)),
            "consensus_shares": ("between 0 and 1", all(0 < share < 1 for share in self.consensus_shares)),
        }
        for name in ("epochs", "partners", "most_images", "fine_tune_epochs"):
            rules[name] = ("at least 1", getattr(self, name) >= 1)
        for name, (rule, holds) in rules.items():
            if not holds:
                raise InputError(f"DacSettings.{name} must be {rule}, not {getattr(self, name)!r}.")
