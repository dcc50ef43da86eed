"""Count the work that a run has executed: arithmetic, weight updates, bytes written and bytes sent."""

from collections import Counter
from typing import Any

import numpy as np

from mltoolkit.engine import costs
from mltoolkit.engine.step_factory import StepFactory
from mltoolkit.engine.step_work import FLOP_PHASES, count_baseline_work, count_updated_elements
from mltoolkit.training.parameters import LayerParameters

TRAFFIC_NAMES = ("weight_updates", "bytes_written", "bytes_sent")


class WorkCounter:
    """The work executed, and the baseline of training every layer at every step.

    In a stack with unit skipping, an executed count is a vector with an element for each run.
    """

    def __init__(self, factory: StepFactory) -> None:
        self.factory = factory
        self.executed: dict[str, Any] = dict.fromkeys(FLOP_PHASES + TRAFFIC_NAMES, 0)
        self.baseline = dict(self.executed)
        self.has_traffic_counts = True  # False after resuming a file that has only FLOPs
        self.sample_count = 0  # counted so far
        self.step_count = 0
        self.update_counts: dict[str, int] = {}

    def start_selection(self, cached_sample_count: int) -> None:
        """Call this when what trains has changed. The frozen prefix has run once on ``cached_sample_count`` samples."""
        self.update_counts = {each.layer.name: each.update_count for each in self.factory.buffer.layers}
        self.executed["forward"] += cached_sample_count * sum(
            node.layer.flops() for node in self.factory.partition.prefix
        )

    def count_new_steps(self, is_prefix_cached: bool) -> None:
        """Add the steps since the last call. Call this before what trains or skips changes."""
        factory = self.factory
        sample_count = factory.step.sample_count - self.sample_count
        step_count = factory.step.step_count - self.step_count
        if not step_count:
            return
        self.sample_count += sample_count
        self.step_count += step_count
        sample_count += sum(factory.reevaluated_sample_counts)  # the additional passes of L-BFGS
        factory.reevaluated_sample_counts.clear()
        baseline = count_baseline_work(factory.model, factory.settings, sample_count, step_count)
        if not factory.data_parallel:
            del baseline["bytes_sent"]
        for name, count in baseline.items():
            self.baseline[name] += count

        nodes = factory.model.get_nodes()
        if is_prefix_cached:
            nodes = factory.partition.suffix
        table = costs.count_flops(nodes, factory.partition.trainable, factory.settings)
        work: Any = Counter()
        for flops in table.values():
            work["forward"] += sample_count * flops.forward
            work["backward"] += sample_count * (flops.input_grad + flops.param_grads)
        for parameters in factory.buffer.layers:
            work.update(self._count_layer_work(parameters, table[parameters.layer], sample_count, step_count))
        for skipper in factory.skipper.layers:
            work["backward"] -= skipper.dropped_sample_count * table[skipper.parameters.layer].param_grads
            skipper.dropped_sample_count = 0
        work["update"] = work["weight_updates"] * factory.settings.optimizer.flops
        if factory.model.swap:
            work["bytes_written"] = factory.write_counter.swap_bytes
        factory.write_counter.reset_counts()
        for name, count in work.items():
            self.executed[name] += count

    def _count_layer_work(
        self, parameters: LayerParameters, flops: costs.Flops, sample_count: int, step_count: int
    ) -> dict[str, Any]:
        """The value of "backward" is the negated FLOPs of the dropped units' products."""
        factory = self.factory
        layer = parameters.layer
        weight_count = parameters.stop - parameters.start
        itemsize = factory.model.dtype.itemsize
        gradient_bytes = weight_count * itemsize
        shapes = factory.partition.trainable[layer]
        state_bytes = count_updated_elements(factory.settings, factory.buffer.roles, layer, shapes) * itemsize
        update_count = parameters.update_count - self.update_counts.get(layer.name, 0)
        self.update_counts[layer.name] = parameters.update_count
        gradient_write_count = factory.write_counter.gradient_write_counts[layer.name]

        skipper = factory.unit_skipper
        if not skipper or layer not in skipper.buffer.units:
            if not factory.skipper.layers:
                gradient_write_count = step_count
            if layer.name in factory.unit_counters and update_count == step_count:
                stop = factory.step.step_count
                factory.unit_counters[layer.name].record_unskipped_steps(range(stop - step_count, stop))
            bytes_written = update_count * state_bytes + gradient_write_count * gradient_bytes
            return {"weight_updates": update_count * weight_count, "bytes_written": bytes_written}

        counter = factory.unit_counters[layer.name]
        unit_count = counter.unit_count
        unit_update_count = counter.pop_update_count()
        dropped_count = 0  # of (sample, unit) pairs
        if skipper.rule.carry:
            state_bytes += gradient_bytes  # an update zeroes the unit's carried gradient
        else:
            dropped_count = sample_count * unit_count - counter.pop_product_sample_count()
        return {
            "backward": -dropped_count * (flops.param_grads // unit_count),
            "weight_updates": unit_update_count * (weight_count // unit_count),
            "bytes_written": unit_update_count * (state_bytes // unit_count) + gradient_write_count * gradient_bytes,
        }

    def get_flops(self, run_index: int) -> dict[str, tuple[int, int]]:
        return {phase: self._get_counts(phase, run_index) for phase in FLOP_PHASES}

    def get_traffic(self, run_index: int, bytes_sent: int) -> dict[str, tuple[int, int]]:
        if not self.has_traffic_counts:
            return {}
        traffic = {name: self._get_counts(name, run_index) for name in ("weight_updates", "bytes_written")}
        if self.baseline["bytes_sent"]:
            traffic["bytes_sent"] = (bytes_sent, self.baseline["bytes_sent"])
        return traffic

    def _get_counts(self, name: str, run_index: int) -> tuple[int, int]:
        executed = np.broadcast_to(self.executed[name], self.factory.run_count)[run_index]
        return int(executed), self.baseline[name]

    def state_dict(self) -> dict[str, Any]:
        names: tuple[str, ...] = FLOP_PHASES
        if self.has_traffic_counts:
            names += TRAFFIC_NAMES
        return {
            "executed": {name: np.asarray(self.executed[name]).tolist() for name in names},
            "baseline": {name: self.baseline[name] for name in names},
            "sample_count": self.sample_count,
            "step_count": self.step_count,
            "update_counts": dict(self.update_counts),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.executed |= state["executed"]
        self.baseline |= state["baseline"]
        self.has_traffic_counts = "weight_updates" in state["executed"]
        self.sample_count = state["sample_count"]
        self.step_count = state["step_count"]
        self.update_counts = dict(state["update_counts"])
