"""Estimate the cost of training before it starts."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine import costs
from mltoolkit.engine.augmentation import create_augmenter, describe_prefix_cost
from mltoolkit.engine.builder import build_model
from mltoolkit.engine.expected_work import WorkEstimator
from mltoolkit.engine.memory_plan import MemoryPlan
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.step_work import FLOP_PHASES, build_work_table, count_baseline_work
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.results.report import Report
from mltoolkit.utils.byte_sizes import format_bytes
from mltoolkit.utils.validation import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MEMORY_COLUMNS = ["weights_bytes", "gradients_bytes", "optimizer_bytes", "activations_bytes"]
FLOP_COLUMNS = ["forward_flops", "backward_flops", "update_flops"]


@dataclass(repr=False)
class Plan(MemoryPlan, Report):
    """The cost of one training step.

    table               a row for each layer
    work                the rows of ``run.work``, as expected values for one step
    total               the bytes that a step needs at its peak
    cache, cached       the bytes of the frozen prefix's outputs, and whether they will be cached
    fits                whether ``total`` is within the budget
    largest_train_last  the largest number of layers that can train within the budget, or None
    """

    @property
    def cached(self) -> bool:
        return 0 < self.cache <= self.cache_limit

    @cached_property
    def table(self) -> pd.DataFrame:
        flops = costs.count_flops(self.model.get_nodes(), self.selection, self.settings)
        return pd.DataFrame(
            {
                "layer": layer.name,
                "output": "×".join(map(str, layer.output_shape)),
                "parameters": costs.count_elements(layer.param_shapes),
                "trainable": costs.count_elements(self.selection.get(layer, {})),
                "forward_flops": self.batch_size * cost.forward,
                "backward_flops": self.batch_size * (cost.input_grad + cost.param_grads),
                "update_flops": cost.update,
                **{column: memory[column.removesuffix("_bytes")] for column in MEMORY_COLUMNS},
            }
            for (layer, cost), memory in zip(flops.items(), self.layers, strict=True)
        )

    @cached_property
    def work(self) -> pd.DataFrame:
        expected = WorkEstimator(self, self.cached and not self.settings.augment).estimate_step()
        baseline = count_baseline_work(self.model, self.settings, self.batch_size, step_count=1)
        if (self.settings.workers or 1) == 1:
            del baseline["bytes_sent"]
        traffic = {name: (round(expected[name]), count) for name, count in baseline.items()}
        flops = {phase: traffic.pop(phase) for phase in FLOP_PHASES}
        return build_work_table(flops, traffic)

    def _describe_work(self) -> str:
        done = self.work["done"]
        note = (
            f"An average step takes {done['total']:,} FLOPs, updates {done['weight_updates']:,} weights "
            f"and writes {format_bytes(done['bytes_written'])}."
        )
        if "bytes_sent" in done:
            note += f" Each worker sends {format_bytes(done['bytes_sent'])}."
        if self.settings.skip and self.settings.skip.threshold:
            return f"{note} That is without skipping, since the rate of a fixed threshold is not known in advance."
        if self.settings.skip:
            return f"{note} The table's FLOPs are those of a step that skips nothing."
        return note

    def plot(self, what: str = "memory", *, ax: "Axes | None" = None) -> "Axes":
        """Each layer's "memory" or "flops", as stacked bars."""
        from mltoolkit.plots.costs import plot_layer_costs

        table = self.table.set_index("layer").rename(columns=lambda name: name.split("_")[0])
        if check_choice("what", what, ("memory", "flops")) == "memory":
            parts = table[["weights", "gradients", "optimizer", "activations"]]
            return plot_layer_costs(parts, "memory in a step", "B", ax=ax)
        return plot_layer_costs(table[["forward", "backward", "update"]], "arithmetic in a step", "FLOP", ax=ax)

    def figure(self) -> "Figure":
        from mltoolkit.plots.style import create_axes_row

        figure, (left, right) = create_axes_row(2, height=1.4 + 0.25 * len(self.table))
        self.plot("memory", ax=left)
        self.plot("flops", ax=right)
        return figure

    def _format_title(self) -> str:
        flops = int(self.table[FLOP_COLUMNS].to_numpy().sum())
        return f"A step on {self.batch_size} samples: {format_bytes(self.total)} and {flops:,} FLOPs"

    def _build_table(self) -> pd.DataFrame:
        total = {"layer": "total", "output": "", **self.table.iloc[:, 2:].sum().to_dict()}
        table = pd.DataFrame([*self.table.to_dict("records"), total])
        for column in table.columns[2:]:
            if column in MEMORY_COLUMNS:
                table[column] = table[column].map(format_bytes)
            else:
                table[column] = table[column].map("{:,}".format)
        return table.rename(columns=lambda name: name.removesuffix("_bytes"))

    @property
    def notes(self) -> list[str]:
        workspace = format_bytes(max(row["workspace"] for row in self.layers))
        notes = [f"Beside the table's bytes, one layer at a time needs a workspace of up to {workspace}."]
        if self.settings.skip or self.settings.workers:
            notes.append(self._describe_work())
        if self.total > costs.count_peak_bytes(self.layers):
            notes.append("The table is for the start of the run; the peak comes when more layers train.")
        if self.model.swap:
            notes.append("That includes the swap's budget, which stands for weights, gradients and optimizer state.")
        if self.cache:
            note = f"Apart from the step, the frozen layers' outputs take {format_bytes(self.cache)}."
            if self.settings.augment:
                note = f"Apart from the step, the frozen layers' validation outputs take {format_bytes(self.cache)}."
            if self.cached:
                notes.append(f"{note} They are computed once.")
            else:
                notes.append(f"{note} That does not fit, so each epoch computes them.")
        epochs = self.settings.get_last_step(self.steps_per_epoch) // self.steps_per_epoch
        if self.settings.unfreeze_epoch:
            epochs = min(epochs, self.settings.unfreeze_epoch)
        notes += describe_prefix_cost(self.settings.augment, self.partition.prefix, len(self.data.train), epochs)
        if self.settings.budget is not None:
            notes.append(self.format_budget_report())
        return notes


def plan(model: Layer | Model, data: Dataset, **settings: Any) -> Plan:
    """Parameters, FLOPs and bytes for each layer, without training. It takes ``train``'s keywords.

    With ``budget="256KB"``, it says whether a step fits, and the largest ``train_last`` that does.
    """
    checked = Settings.from_keywords({name: value for name, value in settings.items() if name != "progress"})
    result = Plan(build_model(model, data, checked, checked.seed), data, checked)
    create_augmenter(result.model, data, checked.augment)
    result.layers  # noqa: B018  (so that a mistake in the settings is raised here, not on display)
    return result
