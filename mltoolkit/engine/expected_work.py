"""The expected work of one training step, from which ``plan.work`` is built. ``WorkCounter`` counts the same rows."""

import math
import sys
from collections import Counter
from typing import Any

from mltoolkit.engine import costs
from mltoolkit.engine.memory_plan import MemoryPlan
from mltoolkit.engine.step_work import FLOAT64_BYTES, count_sync_bytes, count_updated_elements
from mltoolkit.extensions.distributed.reducers import BlockMomentum, OneBit
from mltoolkit.extensions.skipping.layer_skipper import get_buffer_capacity
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.extensions.skipping.units import Units
from mltoolkit.extensions.swapping import partition_budget
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import get_layers
from mltoolkit.training.parameter_roles import find_parameter_roles
from mltoolkit.utils.arrays import Shape

LAYER_DECISION_BYTES = 1  # workers agree on each decision for a layer in one byte


class WorkEstimator:
    """Expected values after the warm-up. A fixed threshold has no known rate, so it is treated as no skipping."""

    def __init__(self, plan: MemoryPlan, is_prefix_cached: bool) -> None:
        self.plan = plan
        self.settings = plan.settings
        self.itemsize = plan.model.dtype.itemsize
        nodes = plan.model.get_nodes()
        self.roles = find_parameter_roles(nodes)
        self.rule = None
        self.units: dict[Layer, Units] = {}
        if plan.settings.skip and plan.settings.skip.threshold is None:
            self.rule = plan.settings.skip
            self.units = costs.find_skipped_units(plan.model, plan.selection, plan.settings)
        if is_prefix_cached:
            nodes = plan.partition.suffix
        self.flops = costs.count_flops(nodes, plan.selection, plan.settings)
        self.buffer_limit = self._get_buffer_limit()

    def _get_buffer_limit(self) -> int:
        """The elements that all layers may hold of their skipped batches."""
        model = self.plan.model
        if self.settings.workers:
            return 0
        if self.rule and model.swap:
            layers = model.get_leaf_layers()
            partition_budget(model.swap, layers, model.dtype, self.plan.selection, self.settings.optimizer)
            return model.swap.free_budget_bytes // self.itemsize
        return sys.maxsize

    def estimate_step(self) -> dict[str, float]:
        work: Any = Counter()
        for flops in self.flops.values():
            work["forward"] += self.plan.batch_size * flops.forward
            work["backward"] += self.plan.batch_size * flops.input_grad
        for layer in self.plan.selection:
            work.update(self._estimate_layer(layer))
        work["update"] = work["weight_updates"] * self.settings.optimizer.flops
        work["bytes_sent"] += count_sync_bytes(get_layers(self.plan.partition.suffix))
        if isinstance(self.settings.exchange, BlockMomentum):
            sync_count = math.ceil(self.plan.steps_per_epoch / self.settings.exchange.steps)
            work["bytes_sent"] *= sync_count / self.plan.steps_per_epoch
        return dict(work)

    def _estimate_layer(self, layer: Layer) -> dict[str, float]:
        rule = self.rule
        shapes = self.plan.selection[layer]
        weight_count = costs.count_elements(shapes)
        update_fraction = 1.0
        product_fraction = 1.0
        gradient_writes = 1.0  # of the entire gradient, for each step
        bytes_sent: float = sum(map(self._count_message_bytes, shapes.values()))
        if rule and layer in self.units:
            units = self.units[layer]
            update_fraction = rule.update_fraction
            gradient_writes = 0
            if rule.carry:
                gradient_writes = self._estimate_carried_writes(rule, units, weight_count) + update_fraction
            elif units.can_skip_products:
                product_fraction = update_fraction
            bytes_sent *= update_fraction
            if rule.rate != 0:
                bytes_sent += units.count * self.itemsize / rule.decision_interval  # the scores
        elif rule and rule.granularity == "layer":
            update_fraction = rule.update_fraction
            if rule.mode != "gradient":
                gradient_writes = self._estimate_layer_products(rule, layer, weight_count)
                bytes_sent *= update_fraction
                if not rule.carry:
                    product_fraction = update_fraction
            if rule.mode != "random" and update_fraction < 1:
                bytes_sent += LAYER_DECISION_BYTES + 2 * FLOAT64_BYTES * (rule.mode == "derivative")  # R(dY), R(X)
        updated_count = update_fraction * count_updated_elements(self.settings, self.roles, layer, shapes)
        return {
            "backward": product_fraction * self.plan.batch_size * self.flops[layer].param_grads,
            "weight_updates": update_fraction * weight_count,
            "bytes_written": (updated_count + gradient_writes * weight_count) * self.itemsize,
            "bytes_sent": bytes_sent,
        }

    def _count_message_bytes(self, shape: Shape) -> int:
        """``OneBit`` sends a bit for each element, and two means for each column."""
        if not isinstance(self.settings.exchange, OneBit):
            return math.prod(shape) * self.itemsize
        column_count = math.prod(shape[1:][-1:])
        return math.ceil(math.prod(shape) / 8) + 2 * column_count * self.itemsize

    def _estimate_carried_writes(self, rule: SkipUpdates, units: Units, weight_count: int) -> float:
        """⌈n / c⌉ / n, for a decision every n steps and a buffer of c batches."""
        max_elements = self.buffer_limit // len(self.units) // 2
        batch_count = costs.count_buffered_batches(rule, units, weight_count, self.plan.batch_size, max_elements)
        return math.ceil(rule.decision_interval / batch_count) / rule.decision_interval

    def _estimate_layer_products(self, rule: SkipUpdates, layer: Layer, weight_count: int) -> float:
        """p / (1 − (1 − p)ᶜ), for the update probability p and a buffer of c batches. Without carrying it is p."""
        if not rule.carry:
            return rule.update_fraction
        max_elements = self.buffer_limit // len(self.plan.selection)
        capacity = get_buffer_capacity(layer, weight_count, self.plan.batch_size, max_elements)
        batch_count = max(1, capacity // self.plan.batch_size)
        return rule.update_fraction / (1 - (1 - rule.update_fraction) ** batch_count)
