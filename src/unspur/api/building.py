"""`data dominoes`: builds a benchmark from public sets."""

from pathlib import Path

from unspur.data.layouts import PathLike
from unspur.data.stacked import write_dominoes
from unspur.errors import InputError
from unspur.runs.output import staged
from unspur.tracker import Tracker


def dominoes(
    out: PathLike,
    *,
    correlation: float = 0.9,
    mnist: PathLike | None = None,
    cifar: PathLike | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Path:
    """Stack MNIST's zeros and ones above CIFAR-10's automobiles and trucks, and return `out`, which serves as DATA.

    `correlation` is the share of training images whose digit goes with the vehicle. `mnist` and `cifar` are folders
    of torchvision's files or of class folders; a set without one is downloaded.
    """
    from unspur.data.ingredients import CIFAR, MNIST, gather  # torchvision is slow to import

    if not 0 <= correlation <= 1:
        raise InputError(f"--correlation is a share of the images, from 0 to 1, and cannot be {correlation}.")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}.")
    folder = Path(out).expanduser()
    with staged(folder) as staging:
        digits = gather(MNIST, None if mnist is None else Path(mnist).expanduser())
        vehicles = gather(CIFAR, None if cifar is None else Path(cifar).expanduser())
        write_dominoes(staging, digits, vehicles, correlation, seed, Tracker(progress))
    return folder
