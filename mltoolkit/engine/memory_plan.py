"""Compare the memory that a step needs with a budget."""

import bisect
import math
from dataclasses import dataclass, replace
from functools import cached_property

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine import costs
from mltoolkit.engine.settings import Settings
from mltoolkit.extensions.freezing import Partition, TrainableShapes, partition_nodes, select_trainable
from mltoolkit.models.model import Model
from mltoolkit.utils.byte_sizes import check_available_memory, format_bytes

DEFAULT_CACHE_LIMIT = 512 * 10**6  # bytes for the frozen prefix's outputs, if there is no budget
SEARCH_WINDOW = 16  # values of train_last that are checked above the result of the binary search
MIN_CHECKED_SIZE = 2**20  # elements; a smaller step fits anywhere, and counting would slow a small run


@dataclass(repr=False)
class MemoryPlan:
    model: Model
    data: Dataset
    settings: Settings

    @property
    def batch_size(self) -> int:
        return min(self.settings.batch_size or len(self.data.train), len(self.data.train))

    @cached_property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data.train) / self.batch_size)

    @cached_property
    def selection(self) -> TrainableShapes:
        return select_trainable(self.model.get_leaf_layers(), self.settings.train_last, self.settings.train_only)

    @cached_property
    def partition(self) -> Partition:
        return partition_nodes(self.model.get_nodes(), self.selection)

    @cached_property
    def layers(self) -> costs.MemoryTable:
        return costs.estimate_memory(self.model, self.selection, self.settings, self.batch_size)

    def _estimate_memory(self, train_last: int | None) -> costs.MemoryTable:
        trainable = select_trainable(self.model.get_leaf_layers(), train_last, None)
        return costs.estimate_memory(self.model, trainable, self.settings, self.batch_size)

    def estimate_peak_bytes(self, train_last: int | None) -> int:
        return costs.count_peak_bytes(self._estimate_memory(train_last))

    @cached_property
    def total(self) -> int:
        """The bytes of the most demanding step of the run."""
        totals = [costs.count_peak_bytes(self.layers)]
        settings = replace(self.settings, changes=None, unfreeze_at=None)
        for _, change in sorted(self.settings.get_changes_by_step(self.steps_per_epoch).items()):
            settings = replace(settings, **change)
            totals.append(MemoryPlan(self.model, self.data, settings).total)
        return max(totals)

    @property
    def cache(self) -> int:
        sample_count = len(self.data.train) + len(self.data.validation)
        if self.settings.augment:  # augmented training samples differ in every epoch
            sample_count = len(self.data.validation)
        return costs.count_cache_bytes(self.model, self.partition.prefix, sample_count)

    @property
    def cache_limit(self) -> int:
        """What a budget leaves beside the step."""
        if self.settings.budget is None:
            return DEFAULT_CACHE_LIMIT
        return int(self.settings.budget - self.total)

    @property
    def fits(self) -> bool:
        return self.settings.budget is None or self.total <= self.settings.budget

    @cached_property
    def largest_train_last(self) -> int | None:
        """The largest number of layers that can train within the budget, or None if not even one can."""
        layer_count = sum(bool(layer.param_shapes) for layer in self.model.get_leaf_layers())
        budget = self.settings.budget
        if budget is None or self.estimate_peak_bytes(layer_count) <= budget:
            return layer_count
        # Retained bytes grow with train_last. The workspace can shrink a little, as the frozen prefix ends
        # at a narrower layer, so values just above the result of the binary search may still fit.
        largest = bisect.bisect_right(range(1, layer_count), budget, key=self.estimate_peak_bytes)
        for train_last in range(largest + 2, layer_count)[:SEARCH_WINDOW]:
            table = self._estimate_memory(train_last)
            if costs.count_retained_bytes(table) > budget:
                break
            if costs.count_peak_bytes(table) <= budget:
                largest = train_last
        return largest or None

    def check_budget(self) -> None:
        if not self.fits:
            raise ValueError(self.format_budget_report())
        element_count = sum(
            costs.count_elements(layer.param_shapes) + self.batch_size * math.prod(layer.output_shape)
            for layer in self.model.network.get_leaf_layers()
        )
        if element_count > MIN_CHECKED_SIZE:
            description = f"A step on {self.batch_size:,} samples"
            check_available_memory(self.total, description, "Use a smaller batch or model.")

    def format_budget_report(self) -> str:
        verb = "does not fit"
        if self.fits:
            verb = "fits"
        report = f"A step needs {format_bytes(self.total)}, which {verb} in {format_bytes(self.settings.budget or 0)}."
        train_last = self.largest_train_last
        peak = format_bytes(self.estimate_peak_bytes(train_last or 1))
        if train_last is None:
            return f"{report} No train_last fits: even train_last=1 needs {peak}. Try a smaller model or batch."
        return f"{report} The largest that fits is train_last={train_last}, at {peak}."
