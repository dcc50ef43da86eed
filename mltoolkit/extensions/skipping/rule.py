"""The settings of update skipping."""

import math
from collections.abc import Iterable

import numpy as np

from mltoolkit.utils.arrays import Array
from mltoolkit.utils.component import Component
from mltoolkit.utils.validation import check_choice, check_fraction, check_int, check_positive

SELECTED_FRACTION = 1 / 3  # of a layer's units in one decision, which sets the interval between decisions


class SkipUpdates(Component):
    """Apply a layer's update with probability r·lr / threshold, where r is the update's relative size.

    threshold  a fixed threshold; or
    rate       the fraction of updates to skip, for which each layer's threshold is calibrated during training
    mode       "gradient":    r = R(G / W), which saves the optimizer's work
               "derivative":  r = R(dY)·R(X) / R(W), known before G is computed
               "random":      no r: skip ``rate`` of the updates at random, as a control
    reduce     R(T) is max|T| for "max", and ‖T‖₂ / √size for "norm"
    warmup     how many steps at the start always apply
    carry      accumulate skipped gradients for the layer's next update, instead of dropping them
    granularity  "layer", or "unit" to decide for each column of a Dense layer, filter or embedded token. A unit updates
               when ‖dY‖₂ over its unapplied samples reaches the threshold

    There is one draw for each tensor, and a layer updates when all of its tensors pass.
    ``SkipUpdates(threshold=t, carry=False)`` is nntrainer's own rule.
    """

    def __init__(
        self,
        threshold: float | None = None,
        *,
        rate: float | None = None,
        mode: str = "derivative",
        reduce: str = "norm",
        warmup: int = 1,
        carry: bool = True,
        granularity: str = "layer",
    ) -> None:
        if threshold is not None and rate is not None:
            raise ValueError("Give SkipUpdates a threshold or a rate, not both: a rate sets the thresholds.")
        if threshold is not None and mode == "random":
            raise ValueError('mode="random" has no threshold. Give it a rate, such as rate=0.5.')
        self.threshold = None
        if threshold is not None:
            self.threshold = check_positive("threshold", threshold)
        self.rate = None
        if rate is not None:
            self.rate = check_fraction("rate", rate)
        self.mode = check_choice("mode", mode, ("derivative", "gradient", "random"))
        self.reduce = check_choice("reduce", reduce, ("norm", "max"))
        self.warmup = check_int("warmup", warmup, 0)
        self.carry = bool(carry)
        self.granularity = check_choice("granularity", granularity, ("layer", "unit"))
        if granularity == "unit" and (mode == "gradient" or reduce == "max"):
            raise ValueError(
                'granularity="unit" scores each unit by ‖dY‖₂, before its gradient is computed. '
                'Remove mode="gradient" and reduce="max".'
            )

    @property
    def update_fraction(self) -> float:
        """1 − rate. Without a rate or a threshold, half of the updates are skipped."""
        if self.rate is None:
            return 0.5
        return 1 - self.rate

    @property
    def decision_interval(self) -> int:
        """The steps between two decisions for units. Carried units update rarely, so few steps need one."""
        if not self.carry or self.threshold is not None:
            return 1
        return max(1, round(SELECTED_FRACTION / self.update_fraction))

    def compute_magnitude(self, tensor: Array) -> float:
        """R(T)"""
        flat = tensor.ravel("K")
        if self.reduce == "max":
            return float(max(flat.max(), -flat.min()))
        return math.sqrt(flat.dot(flat) / flat.size)

    def compute_chunked_magnitude(self, chunks: Iterable[Array]) -> float:
        """R(T) of a tensor that comes in chunks, as it does from the disk."""
        magnitudes, sizes = zip(*((self.compute_magnitude(chunk), chunk.size) for chunk in chunks), strict=True)
        if self.reduce == "max" or len(magnitudes) == 1:
            return float(max(magnitudes))
        return math.sqrt(np.average(np.square(magnitudes), weights=sizes))
