"""Group DRO (Sagawa et al., ICLR 2020): weigh each group's loss by how badly that group has been doing."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unspur.engine.runner import Engine
from unspur.evaluation.groups import cell_indices
from unspur.methods.network import Lesson, forward
from unspur.methods.resample import balanced_lesson
from unspur.methods.settings import NotNegative, Positive
from unspur.methods.task import Repair, Task
from unspur.methods.tuning import Tuned, best_network


@dataclass(frozen=True)
class GroupDroSettings(Tuned):
    step_size: Positive = 0.01
    """Eta, of the groups' weights."""
    adjustment: NotNegative = 0
    """C. A group of n images is taken to do C / sqrt(n) worse on new ones."""


class RobustLoss(nn.Module):
    """As in the official code, every group's weight moves with each batch, before the loss is taken."""

    log_weights: Tensor
    handicap: Tensor

    def __init__(self, sizes: Tensor, step_size: float, adjustment: float) -> None:
        super().__init__()
        self.step_size = step_size
        self.register_buffer("handicap", adjustment / sizes.sqrt())
        self.register_buffer("log_weights", torch.zeros(len(sizes)).log_softmax(0))

    def forward(self, losses: Tensor, groups: Tensor) -> Tensor:
        """From each image's loss and group. A group that is not in the batch has a loss of 0."""
        members = F.one_hot(groups, len(self.handicap)).float()
        by_group = losses @ members / members.sum(0).clamp_min(1)
        self.log_weights = (self.log_weights + self.step_size * (by_group.detach() + self.handicap)).log_softmax(0)
        return self.log_weights.exp() @ by_group


def group_dro(task: Task[GroupDroSettings]) -> Repair:
    labels, groups = task.train.labels.to(task.engine.device), cell_indices(task.train).to(task.engine.device)

    def lesson(engine: Engine, trial: GroupDroSettings) -> Lesson:
        robust = RobustLoss(groups.bincount(), trial.step_size, trial.adjustment).to(engine.device)

        def loss(images: Tensor, rows: Tensor) -> Tensor:
            return robust(F.cross_entropy(forward(engine, images)[0], labels[rows], reduction="none"), groups[rows])

        return replace(balanced_lesson(engine, task.train, trial), loss=loss, state=robust)

    return best_network(task, lesson)
