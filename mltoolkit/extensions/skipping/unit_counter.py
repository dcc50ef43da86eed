"""Count the decisions for each unit, for the history, ``run.work`` and the heat map."""

import math
from typing import Any

import numpy as np

from mltoolkit.training.history import UnitUpdates
from mltoolkit.utils.arrays import Array, Shape

MAX_BIN_COUNT = 256
MAX_SAMPLED_UNITS = 512


class UpdateHistogram:
    """The updates of evenly sampled units, in bins of steps. At ``MAX_BIN_COUNT`` bins, adjacent pairs merge."""

    def __init__(self, shape: Shape) -> None:
        *stack_shape, unit_count = shape
        self.unit_stride = math.ceil(unit_count / MAX_SAMPLED_UNITS)
        self.bin_width = 1
        self.bins: list[Array] = []  # each in the smallest dtype that holds bin_width
        self.binned_counts = np.zeros((*stack_shape, math.ceil(unit_count / self.unit_stride)), np.int64)

    def close_bins(self, update_counts: Array, step_count: int) -> None:
        """Append the bins that end within ``step_count`` steps. ``update_counts`` has the totals of those steps."""
        while (len(self.bins) + 1) * self.bin_width <= step_count:
            counts = self._get_open_bin(update_counts)
            self.binned_counts += counts
            self.bins.append(counts)
            if len(self.bins) == MAX_BIN_COUNT:
                self.bin_width *= 2
                bins = np.array(self.bins, np.min_scalar_type(self.bin_width))
                self.bins = list(bins[::2] + bins[1::2])

    def _get_open_bin(self, update_counts: Array) -> Array:
        counts = update_counts[..., :: self.unit_stride] - self.binned_counts
        return counts.astype(np.min_scalar_type(self.bin_width))

    def get_run_updates(self, update_counts: Array, step_count: int, run_index: int) -> UnitUpdates:
        self.close_bins(update_counts, step_count)
        bins = [*self.bins, self._get_open_bin(update_counts)][: math.ceil(step_count / self.bin_width)]
        counts = np.array([np.atleast_2d(counts)[run_index] for counts in bins])
        return UnitUpdates(counts, self.bin_width, self.unit_stride)


class UnitCounter:
    """One layer's counts, with a leading run axis in a stack. It persists when the step is rebuilt."""

    def __init__(self, shape: Shape) -> None:
        self.unit_count = shape[-1]
        self.update_counts = np.zeros(shape, np.int64)
        self.histogram = UpdateHistogram(shape)
        self.step_count = 0  # the recorded steps
        self.popped_skip_count = np.zeros(shape[:-1], np.int64)
        self.popped_update_count = np.zeros(shape[:-1], np.int64)
        self.product_sample_counts = np.zeros(shape, np.int64)  # without carrying: the samples in each unit's products
        self.log_score_sum = np.zeros(shape[:-1])
        self.score_count = np.zeros(shape[:-1], np.int64)

    def record_step(self, is_selected: Array | None, step_index: int) -> None:
        """``is_selected`` is the mask of the units that update, or None if the step has no decision."""
        self.step_count += 1
        if is_selected is not None:
            self.histogram.close_bins(self.update_counts, step_index)
            self.update_counts += is_selected

    def record_unskipped_steps(self, step_indices: range) -> None:
        """Steps in which the entire layer updated, without unit skipping. ``pop_update_count`` excludes them."""
        is_selected = np.ones(self.update_counts.shape, bool)
        for step_index in step_indices:
            self.record_step(is_selected, step_index)
        self.popped_update_count += len(step_indices) * self.unit_count

    def record_products(self, is_computed: Array, sample_count: int) -> None:
        np.add(self.product_sample_counts, sample_count, out=self.product_sample_counts, where=is_computed)

    def record_scores(self, scores: Array) -> None:
        """``scores`` has ‖dY‖₂² of one batch. A unit without a gradient is excluded from the mean."""
        is_positive = scores > 0
        self.log_score_sum += np.log(np.where(is_positive, scores, 1)).sum(-1)
        self.score_count += is_positive.sum(-1)

    def get_geometric_mean_norm(self, run_index: int) -> float:
        """Of ‖dY‖₂ in one batch: the threshold at which a typical unit just passes."""
        score_count = self.score_count.flat[run_index]
        if not score_count:
            return math.inf
        return math.exp(self.log_score_sum.flat[run_index] / score_count / 2)

    def pop_skipped_steps(self) -> Any:
        """The steps without an update since the last call, as a mean over the units."""
        skip_count = self.step_count * self.unit_count - self.update_counts.sum(-1)
        new_count = skip_count - self.popped_skip_count
        self.popped_skip_count[...] = skip_count
        return new_count / self.unit_count

    def pop_update_count(self) -> Any:
        """The unit updates since the last call."""
        update_count = self.update_counts.sum(-1)
        new_count = update_count - self.popped_update_count
        self.popped_update_count[...] = update_count
        return new_count

    def pop_product_sample_count(self) -> Any:
        """The samples in the gradient products since the last call, summed over the units."""
        sample_count = self.product_sample_counts.sum(-1)
        self.product_sample_counts[...] = 0
        return sample_count

    def get_run_updates(self, step_count: int, run_index: int) -> UnitUpdates:
        return self.histogram.get_run_updates(self.update_counts, step_count, run_index)

    def state_dict(self) -> dict[str, Any]:
        return {
            "update_counts": self.update_counts.copy(),
            "step_count": self.step_count,
            "popped_skip_count": self.popped_skip_count.tolist(),
            "popped_update_count": self.popped_update_count.tolist(),
            "product_sample_counts": self.product_sample_counts.copy(),
            "log_score_sum": self.log_score_sum.tolist(),
            "score_count": self.score_count.tolist(),
            "bin_width": self.histogram.bin_width,
            "bins": np.array(self.histogram.bins),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.update_counts[...] = state["update_counts"]
        self.step_count = state["step_count"]
        self.popped_skip_count[...] = state["popped_skip_count"]
        self.popped_update_count[...] = state["popped_update_count"]
        self.product_sample_counts[...] = state["product_sample_counts"]
        self.log_score_sum[...] = state["log_score_sum"]
        self.score_count[...] = state["score_count"]
        self.histogram.bin_width = state["bin_width"]
        self.histogram.bins = list(np.array(state["bins"]))
        self.histogram.binned_counts[...] = np.sum(self.histogram.bins, 0)
