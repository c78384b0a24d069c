"""Chooses DaC's heads on validation, and calls for the costly banks where the cheap ones fall short."""

import math
from collections.abc import Iterator

import torch

from unspur.dac.bank import Bank, Variant
from unspur.evaluation.selection import Choice, Selector
from unspur.evaluation.validation import Validation
from unspur.methods.dac.search import Candidate, Grid
from unspur.methods.task import Task

_SMALL_GAP, _GAP_ERRORS = 0.06, 3
_OUTLINE_BONUS = 0.05


def choose(
    grid: Grid, validation: Validation, banks: list[Bank], rounds: Iterator[list[Bank]]
) -> tuple[Choice[Candidate], dict[Variant, float]]:
    """Search the banks. If their masks fall short, add the costly ones to `banks` and search those.

    Returns each variant's best score too.
    """
    selector, scores = Selector[Candidate](validation), dict[Variant, float]()

    def search(some: list[Bank]) -> Choice[Candidate]:
        for keys, heads in grid.heads(some):
            scores[keys[0].variant] = max(selector.offer(keys, heads), scores.get(keys[0].variant, -1))
        return selector.choose()

    choice = search(banks)
    # Masks that leak the shortcut make weak composites, which shows as an alpha near the top of the grid.
    strained = choice.averaged[0][0].alpha >= max(grid.task.settings.alphas) / 2
    if (grid.task.fine_tunes or strained or _trails(validation, choice)) and (more := next(rounds, [])):
        banks += more
        choice = search(more)
    return choice, scores


def variant_to_train_on(task: Task, scores: dict[Variant, float]) -> Variant:
    """A network learns from any rim of background that a head overlooks, so outlines win if nearly as good."""
    covered = 2 * sum(path is not None for path in task.train.masks) > len(task.train)
    bonus = {"foreground": _OUTLINE_BONUS, "own": 1.2 * _OUTLINE_BONUS if covered else -math.inf}
    return max(scores, key=lambda variant: scores[variant] + bonus.get(variant.decomposer, 0))


def _trails(validation: Validation, choice: Choice[Candidate]) -> bool:
    logits, everything = choice.heads(validation.embeddings)[0], validation.views[0]
    accuracies = validation.by_cell(logits.argmax(1) == validation.labels, everything)
    _, error = validation.rate(logits, everything)
    return bool(accuracies.mean() - accuracies.min() > torch.clamp(_GAP_ERRORS * error, min=_SMALL_GAP))
