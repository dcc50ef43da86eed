"""Learning-rate schedules: a multiplier of the learning rate for each step. Lengths are in epochs."""

import copy
import math
from typing import Self

from mltoolkit.utils.component import Component
from mltoolkit.utils.validation import check_fraction, check_int, check_non_negative


class Schedule(Component):
    """A constant learning rate, after a linear warm-up of ``warmup`` epochs.

    Subclasses override ``decay``, whose ``epoch`` counts from the end of the warm-up.
    """

    warmup = 0.0

    def __init__(self, *, warmup: float = 0.0) -> None:
        self.warmup = check_non_negative("warmup", warmup)

    def decay(self, epoch: float) -> float:
        return 1.0

    def get_lr_multiplier(self, step: int, steps_per_epoch: int) -> float:
        """Return the learning-rate multiplier for the zero-based ``step``."""
        warmup_steps = self.warmup * steps_per_epoch
        if step < warmup_steps:
            return min(1.0, (step + 1) / warmup_steps)
        return self.decay((step - warmup_steps) / steps_per_epoch)

    def with_total_epochs(self, epochs: int) -> Self:
        """Return this schedule, with ``epochs`` as its length unless it has one."""
        return self


class StepDecay(Schedule):
    """γ^⌊epoch / every⌋"""

    def __init__(self, every: int = 10, gamma: float = 0.1, *, warmup: float = 0.0) -> None:
        super().__init__(warmup=warmup)
        self.every = check_int("every", every)
        self.gamma = check_fraction("gamma", gamma)

    def decay(self, epoch: float) -> float:
        return self.gamma ** (epoch // self.every)


class ExponentialDecay(Schedule):
    """γ^epoch"""

    def __init__(self, gamma: float = 0.95, *, warmup: float = 0.0) -> None:
        super().__init__(warmup=warmup)
        self.gamma = check_fraction("gamma", gamma)

    def decay(self, epoch: float) -> float:
        return self.gamma**epoch


class LinearDecay(Schedule):
    """Linear decay from 1 to ``final``, reached at ``epochs`` (by default, the end of the run)."""

    def __init__(self, epochs: int | None = None, final: float = 0.0, *, warmup: float = 0.0) -> None:
        super().__init__(warmup=warmup)
        if epochs is not None:
            epochs = check_int("The schedule's epochs", epochs)
        self.epochs = epochs
        self.final = check_fraction("final", final)
        if epochs is not None and warmup >= epochs:
            raise ValueError(f"warmup counts epochs, and {warmup} leaves none of {epochs} for the decay.")

    def with_total_epochs(self, epochs: int) -> Self:
        if self.epochs is not None or epochs == 0:
            return self
        LinearDecay(epochs, warmup=self.warmup)  # validates warmup against epochs
        schedule = copy.copy(self)
        schedule.epochs = epochs
        return schedule

    def compute_decay_fraction(self, progress: float) -> float:
        """Return the fraction of the decay that remains: 1 at ``progress`` 0, and 0 at ``progress`` 1."""
        return 1 - progress

    def decay(self, epoch: float) -> float:
        total_epochs = self.epochs or math.inf
        progress = min(1.0, epoch / (total_epochs - self.warmup))
        return self.final + (1 - self.final) * self.compute_decay_fraction(progress)


class CosineDecay(LinearDecay):
    """½·(1 + cos(π·epoch / epochs)), from 1 to ``final``  (Loshchilov and Hutter 2017)"""

    def compute_decay_fraction(self, progress: float) -> float:
        return 0.5 * (1 + math.cos(math.pi * progress))
