"""Schedules in which the learning rate both rises and falls. Lengths are in epochs."""

import copy
import math
from typing import Self

from mltoolkit.optim.schedules import Schedule
from mltoolkit.utils.validation import check_fraction, check_int


def interpolate_cosine(start: float, end: float, progress: float) -> float:
    """end + (start − end)·½·(1 + cos(π·progress))"""
    return end + (start - end) * 0.5 * (1 + math.cos(math.pi * progress))


class OneCycle(Schedule):
    """A cosine rise from ``initial`` to 1, then a cosine decay to ``final`` (Smith and Topin 2019).

    The optimizer's ``lr`` is the peak. The rise takes ``warmup_fraction`` of ``epochs`` (by default, the length of
    the run). The defaults equal PyTorch's ``OneCycleLR`` with ``cycle_momentum=False``.
    """

    def __init__(
        self, epochs: int | None = None, warmup_fraction: float = 0.3, *, initial: float = 0.04, final: float = 4e-6
    ) -> None:
        super().__init__()
        if epochs is not None:
            epochs = check_int("The schedule's epochs", epochs)
        self.epochs = epochs
        self.warmup_fraction = check_fraction("warmup_fraction", warmup_fraction)
        self.initial = check_fraction("initial", initial)
        self.final = check_fraction("final", final)

    def with_total_epochs(self, epochs: int) -> Self:
        if self.epochs is not None or epochs == 0:
            return self
        schedule = copy.copy(self)
        schedule.epochs = epochs
        return schedule

    def get_lr_multiplier(self, step: int, steps_per_epoch: int) -> float:
        if self.epochs is None:  # a run of 0 epochs gives the schedule no length
            return self.initial
        step_count = self.epochs * steps_per_epoch
        peak_step = self.warmup_fraction * step_count - 1
        last_step = step_count - 1
        if step < peak_step:
            return interpolate_cosine(self.initial, 1.0, step / peak_step)
        progress = min(1.0, (step - peak_step) / (last_step - peak_step))
        return interpolate_cosine(1.0, self.final, progress)


class WarmRestarts(Schedule):
    """A cosine decay from 1 to ``final`` that restarts after ``every`` epochs (Loshchilov and Hutter 2017).

    Each cycle is ``growth`` times as long as the previous one.
    """

    def __init__(self, every: int = 10, growth: int = 1, final: float = 0.0, *, warmup: float = 0.0) -> None:
        super().__init__(warmup=warmup)
        self.every = check_int("every", every)
        self.growth = check_int("growth", growth)
        self.final = check_fraction("final", final)

    def decay(self, epoch: float) -> float:
        cycle_length = self.every
        if self.growth == 1:
            epoch %= cycle_length
        while epoch >= cycle_length:
            epoch -= cycle_length
            cycle_length *= self.growth
        return interpolate_cosine(1.0, self.final, epoch / cycle_length)
