"""Intervals for an accuracy and for the gap between two, which hold for few images and near 0% and 100%."""

import math
from statistics import NormalDist


def wilson(hits: int, count: int, level: float = 0.95) -> tuple[float, float]:
    """Wilson's score interval for a share. With no images, it is all of 0 to 1."""
    if not count:
        return 0.0, 1.0
    z = _deviations(level)
    centre = (hits + z * z / 2) / (count + z * z)
    half = z * math.sqrt(hits * (count - hits) / count + z * z / 4) / (count + z * z)
    return centre - half if hits else 0.0, centre + half if hits < count else 1.0


def gap_interval(first: tuple[int, int], second: tuple[int, int], level: float = 0.95) -> tuple[float, float]:
    """Newcombe's interval for the first share less the second. Each is hits and a count, of separate images."""
    (low, high), (other_low, other_high) = wilson(*first, level), wilson(*second, level)
    share, other = first[0] / first[1], second[0] / second[1]
    gap = share - other
    return gap - math.hypot(share - low, other_high - other), gap + math.hypot(high - share, other - other_low)


def paired_interval(gained: int, lost: int, count: int, level: float = 0.95) -> tuple[float, float]:
    """Bonett and Price's interval for the change in a share, where the same `count` images are scored twice."""
    up, down = (gained + 1) / (count + 2), (lost + 1) / (count + 2)
    half = _deviations(level) * math.sqrt((up + down - (up - down) ** 2) / (count + 2))
    return max(up - down - half, -1.0), min(up - down + half, 1.0)


def corrected(level: float, comparisons: int) -> float:
    """Bonferroni's level for each of several intervals, at which all of them hold together at `level`."""
    return 1 - (1 - level) / max(comparisons, 1)


def _deviations(level: float) -> float:
    return NormalDist().inv_cdf((1 + level) / 2)
