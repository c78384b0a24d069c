"""Automatic feature reweighting (Qiu et al., ICML 2023): refit the head on held-back images, the hard ones most."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from unspur.engine.runner import Engine, Features
from unspur.errors import InputError
from unspur.evaluation.best import Best
from unspur.evaluation.validation import stratified_folds
from unspur.methods.heads import Term, losses
from unspur.methods.network import Training, fit_network, plain_lesson
from unspur.methods.settings import Count, NotNegative, Positive, Several
from unspur.methods.task import Repair, Task
from unspur.models.heads import Head

_PARTS = 5
_CHECKS = 100


@dataclass(frozen=True)
class AfrSettings(Training):
    """Those of `Training` are the first stage's."""

    gammas: Several[NotNegative] = (0, 1, 2, 3, 4, 6, 8, 10, 14, 20)
    penalties: Several[NotNegative] = (0, 0.01, 0.1, 0.3)
    """Lambda, on the distance from the first head."""
    head_learning_rate: Positive = 0.01
    head_steps: Count = 500


def afr(task: Task[AfrSettings]) -> Repair:
    """The starting model has seen every training image, so AFR trains its own on four fifths."""
    train, settings, device, tracker = task.train, task.settings, task.engine.device, task.engine.tracker
    if train.labels.bincount().min() < _PARTS:
        raise InputError(f"afr holds back a fifth of each class, which takes {_PARTS} training images of each.")
    parts = stratified_folds(train.labels, _PARTS, task.generator, train.ids)
    held, rest = (parts == 0).nonzero()[:, 0], (parts > 0).nonzero()[:, 0]
    with tracker.stage("training"):
        engine = Engine(task.untrained(), device, tracker)
        own = replace(settings, epochs=settings.epochs or settings.usual_epochs(len(rest)))
        first = fit_network(engine, train, own, plain_lesson(engine, train, settings, rest), "Training")
    engine = Engine(first, device, tracker)
    title, sources = "Held-back images", train.sources_of(held)
    kept = tracker.journal.kept((title, first.fingerprint()), lambda: vars(engine.features(sources, title)))
    features = Features(**kept)
    embeddings = engine.features(task.val.sources, "Validation images").embeddings

    grid, labels = list(itertools.product(settings.gammas, settings.penalties)), train.labels[held]
    gammas, penalties = torch.tensor(grid).T
    weights = image_weights(features.logits.softmax(1)[torch.arange(len(held)), labels], labels, gammas)
    term = Term(features.embeddings[None], labels, weights[None]).part(torch.arange(len(held)), device)
    best = Best[tuple[dict[str, Any], Head]](task.validation)
    for step, heads in _descend(first.head, term, penalties.to(device), settings):
        keys = [{"gamma": gamma, "penalty": penalty, "step": step} for gamma, penalty in grid]
        best.offer(heads(embeddings), list(zip(keys, map(Head, *heads), strict=True)))
    key, head = best.choice
    rule = "the gamma, penalty and step with the best worst-group accuracy on validation"
    return Repair(classifier=first.with_head(head), held_out=best.cross_validated, rule=rule, record={"afr": key})


def image_weights(probabilities: Tensor, labels: Tensor, gammas: Tensor) -> Tensor:
    """For each gamma (S,), weights (S, N) that sum to 1, from each image's probability of its own class."""
    return (-gammas[:, None] * probabilities - labels.bincount()[labels].log()).softmax(1)


def _descend(start: Head, term: Term, penalties: Tensor, settings: AfrSettings) -> Iterator[tuple[int, Head]]:
    """Full-batch gradient descent for every head (S,) at once, each with its gradient's norm clipped at 1."""
    origin = torch.cat([start.weight, start.bias[:, None]], 1).to(penalties.device)
    moved = origin.new_zeros(len(penalties), *origin.shape)
    for step in range(1, settings.head_steps + 1):
        with torch.enable_grad():
            joined = origin + moved.requires_grad_()
            loss = losses(Head(joined[None, ..., :-1], joined[None, ..., -1]), [term])[0]
            (gradient,) = torch.autograd.grad((loss + penalties * moved.square().sum((1, 2))).sum(), moved)
        moved = moved.detach() - settings.head_learning_rate * gradient.renorm(2, 0, 1)
        if (settings.head_steps - step) % max(settings.head_steps // _CHECKS, 1) == 0:
            joined = (origin + moved).cpu()
            yield step, Head(joined[..., :-1], joined[..., -1])
