"""The parts of DFR and EVaLS."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression

from unspur.evaluation.validation import Validation
from unspur.methods.dfr import balanced_draws
from unspur.methods.evals import loss_extremes
from unspur.methods.lasso import fit_lasso


@pytest.mark.parametrize("classes", [2, 3])
def test_the_batched_lasso_agrees_with_scikit_learn(classes):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(120) % classes
    features = torch.randn(120, 12, generator=generator) + torch.eye(12)[labels]
    members, strengths = torch.rand(2, 120, generator=generator) < 0.7, torch.tensor([1, 0.1])
    logits = fit_lasso(features, labels, members, strengths, classes, 150)(features)
    for ours, used, strength in zip(logits, members, strengths.tolist(), strict=True):
        theirs = LogisticRegression(C=strength, l1_ratio=1, solver="saga", tol=1e-7, max_iter=5000, random_state=0)
        expected = theirs.fit(features[used].numpy(), labels[used].numpy()).predict_proba(features.numpy())
        assert ours.softmax(1).numpy() == pytest.approx(expected, abs=0.005)


def test_a_draw_takes_the_smallest_cells_count_from_each():
    cells = torch.arange(4).repeat_interleave(torch.tensor([5, 3, 2, 4]))
    validation = Validation(torch.zeros(14, 1), cells // 2, cells, cells)
    pools = torch.stack([cells >= 0, cells != 2])
    drawn = balanced_draws(validation, pools, torch.Generator().manual_seed(0))
    assert [cells[each].bincount().tolist() for each in drawn] == [[2, 2, 2, 2], [3, 3, 0, 3]]


@pytest.mark.parametrize(("count", "expected"), [(1, [0, 3]), (2, [0, 1, 2, 3]), (9, [0, 1, 2, 3])])
def test_evals_takes_both_ends_of_the_losses(count, expected):
    losses = torch.tensor([0.1, 0.9, 0.3, 2.0, 0.5, 7.0])
    chosen = loss_extremes(losses, torch.zeros(6, dtype=torch.long), (losses < 7)[None], count)
    assert chosen[0].nonzero()[:, 0].tolist() == expected
