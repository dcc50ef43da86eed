"""Optimizers that keep an average of the weights, for validation and for the resulting model."""

import copy
from collections.abc import Callable
from typing import Any

from mltoolkit.optim.base import LearningRate, Optimizer
from mltoolkit.utils.arrays import Array, Shape

#: The attributes that the engine reads, and that ``ExponentialAverage`` takes from the optimizer it wraps.
FORWARDED_ATTRIBUTES = (
    "lr",
    "weight_decay",
    "decoupled",
    "uses_matrices",
    "stackable",
    "accepts_count_columns",
    "parameter_groups",
    "l1_coefficient",
)


class AveragingOptimizer(Optimizer):
    """An optimizer whose last slot holds the averaged weights. extensions/averaging.py reads that slot."""


class ExponentialAverage(AveragingOptimizer):
    """Another optimizer's update, followed by a bias-corrected exponential moving average with decay d::

        average = average + (w − average)·(1 − d) / (1 − dᵗ)

    This equals Σ dᵗ⁻ⁱ·wᵢ / Σ dᵗ⁻ⁱ over the updates i = 1, …, t, so the initial weights have no part in it.
    """

    def __init__(self, optimizer: Optimizer, decay: float) -> None:
        self.optimizer = copy.copy(optimizer)
        self.decay = decay
        self.slots = (*optimizer.slots, "average")
        for name in FORWARDED_ATTRIBUTES:
            setattr(self, name, getattr(optimizer, name))

    def get_matrix_state_shapes(self, shape: Shape) -> list[Shape]:
        return self.optimizer.get_matrix_state_shapes(shape)

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, *slots: Array) -> Any:
        *optimizer_slots, average = slots
        self.optimizer.weight_decay = self.weight_decay  # parameter groups set it before each call
        update_weights: Callable[..., Any] = self.optimizer.update
        result = update_weights(w, g, lr, t, *optimizer_slots)
        average += (w - average) * ((1 - self.decay) / (1 - self.decay**t))
        return result  # ParameterBuffer checks that it is None
