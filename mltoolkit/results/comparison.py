"""The result of ``compare``."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mltoolkit.results import summary_tables
from mltoolkit.results.comparison_tables import ComparisonTables
from mltoolkit.results.labels import format_axis_label
from mltoolkit.results.pairwise import describe_evidence
from mltoolkit.results.report import Report
from mltoolkit.utils.byte_sizes import format_bytes
from mltoolkit.utils.validation import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from mltoolkit.plots.explorer import Explorer

MAX_FIGURE_PAIRS = 15
NON_METRIC_COLUMNS = ["run", "base_lr", "seed", "epoch", "step", "seconds"]


class Comparison(ComparisonTables, Report):
    """Tables and figures of many runs. ``result[i]`` is the ``Run`` in row i of ``result.runs``."""

    def _get_axis_label(self, column: str) -> str:
        if not self.entries:
            return column
        return format_axis_label(column, self[0].model, self.origin.units)

    def _get_curve_columns(self) -> list[str]:
        names = ["loss", *self._metric_names]
        if self.origin.sample_counts["validation"]:
            return [*(f"val_{name}" for name in names), *names, "skipped"]
        return [*names, "skipped"]

    def plot(
        self,
        metric: str | None = None,
        *,
        x: str = "epoch",
        log: bool | None = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Each variant's curve at its best learning rate, with the range over seeds. ``x`` is "epoch" or "step"."""
        from mltoolkit.plots.curves import plot_mean_and_range

        if not metric:
            metric = "loss"
            if self.origin.sample_counts["validation"]:
                metric = summary_tables.get_criterion(self.entries, "loss").validation_column
        recorded_columns = self.history.select_dtypes("number").columns.difference(NON_METRIC_COLUMNS, sort=False)
        check_choice(
            "metric", metric, dict.fromkeys(["loss", "val_loss", *self._get_curve_columns(), *recorded_columns])
        )
        check_choice("x", x, ("epoch", "step"))
        best_history = self.history[self.history["run"].isin(self._best_indices)]
        if self.fold_origins:  # one curve for each variant, whatever rates its folds selected
            median_rates = self.summary.set_index("variant")["lr"]
            best_history = best_history.assign(base_lr=best_history["variant"].map(median_rates))
        if ax is None:
            self._remove_live_figure()
        if log is None:
            log = metric.endswith("loss")
        return plot_mean_and_range(
            best_history, metric, self._get_axis_label(metric), self.variants, x=x, log=log, ax=ax
        )

    def plot_sensitivity(self, *, ax: "Axes | None" = None) -> "Axes":
        """The final validation score against the learning rate."""
        from mltoolkit.plots.curves import plot_sensitivity

        column = f"val_{self.metric}"
        runs = summary_tables.select_rankable_runs(self.runs)
        if self.fold_origins:  # a rate that only some folds added would be scored on other samples
            fold_counts = runs.groupby(["variant", "lr"])["fold"].transform("nunique")
            runs = runs[fold_counts == fold_counts.groupby(runs["variant"]).transform("max")]
        return plot_sensitivity(runs, column, self._get_axis_label(column), self.variants, ax=ax)

    def plot_pairwise(self, *, ax: "Axes | None" = None) -> "Axes":
        """The differences of ``pairwise``, with their intervals."""
        from mltoolkit.plots.differences import plot_intervals

        return plot_intervals(self.pairwise, f"difference in {self._get_axis_label(f'test_{self.metric}')}", ax=ax)

    def plot_tradeoff(self, cost: str = "seconds", *, ax: "Axes | None" = None) -> "Axes":
        """Each variant's test score against its "seconds" or its "memory"."""
        from mltoolkit.plots.costs import plot_tradeoff

        check_choice("cost", cost, ("seconds", "memory"))
        if not self.timed:
            raise ValueError("These runs trained in stacks, which are timed as a unit. Compare again with timed=True.")
        column = f"val_{self.metric}"
        if self.origin.sample_counts["test"]:
            column = f"test_{self.metric}"
        return plot_tradeoff(
            self.runs.iloc[self._best_indices], cost, column, self._get_axis_label(column), self.variants, ax=ax
        )

    def explore(self) -> "Explorer":
        """A widget to filter and overlay the runs, and to switch the metric and the axes."""
        from mltoolkit.plots.explorer import Explorer

        columns = self._get_curve_columns()
        return Explorer(
            self.history, self.variants, self._best_indices, {name: self._get_axis_label(name) for name in columns}
        )

    def figure(self) -> "Figure":
        """The curves, and whichever of the other plots apply. Ready for ``savefig``."""
        from mltoolkit.plots.style import create_axes_column

        plots: list[Callable[..., Axes]] = [self.plot]
        if self.runs.groupby("variant")["lr"].nunique().max() > 1:
            plots.append(self.plot_sensitivity)
        if self.timed and len(self.variants) > 1:
            plots.append(self.plot_tradeoff)
        if self._has_pairwise and 0 < self.pairwise["ci_low"].count() <= MAX_FIGURE_PAIRS:
            plots.append(self.plot_pairwise)
        figure, axes = create_axes_column(len(plots))
        for plot, ax in zip(plots, axes, strict=True):
            plot(ax=ax)
        return figure

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.interrupted:
            completed_count = int((self.runs["status"] != "interrupted").sum())
            notes.append(
                f"Interrupted: {completed_count} of {self.planned_run_count} runs ended, so no winner is named. "
                "The columns seeds and epochs_done show what each row rests on."
            )
        elif len(self.variants) > 1 and self._has_pairwise:
            notes.append(describe_evidence(self.pairwise, self.winner, self.metric, self.fold_count))
        notes += summary_tables.get_learning_rate_notes(self.runs, self._best_indices_by_variant)
        if self.fold_origins:
            notes.append("Each fold selects its own learning rate; lr is their median.")
            test_count = sum(fold.sample_counts["test"] for fold in self.fold_origins)
            if any(fold.moved_indices is not None for fold in self.fold_origins):
                notes.append(f"The folds test on only {test_count:,} samples; a model was pretrained on the others.")
        if np.isfinite(self.target):
            label = self._get_axis_label(f"val_{self.metric}")
            notes.append(f"steps_to_target: the median steps to a {label} of {self.target:.4g}.")
        return notes

    def _format_title(self) -> str:
        title = f"{len(self)} runs on {self.origin.name}: each variant at its best learning rate"
        if self.interrupted:
            return f"Partial result of {title} so far"
        title += f", mean of {self.runs['seed'].nunique()} seeds"
        if self.fold_origins:
            title += f" and {self.fold_count} folds"
        return title

    def _build_table(self) -> pd.DataFrame:
        label_columns = []
        if self.entries:
            _, labels, _ = self.entries[0]
            label_columns = [name for name in labels if name != "fold"]
        summary = self.summary.drop(columns=label_columns)
        all_zero_columns = [name for name in ("skipped", "diverged") if not summary[name].any()]
        for column in {"memory", "bytes_sent"} & set(summary):
            summary[column] = summary[column].fillna(0).map(format_bytes)
        rows = summary.drop(columns=all_zero_columns).to_dict("records")
        rows += self.baselines.rename(columns={"baseline": "variant"}).to_dict("records")
        return pd.DataFrame(rows)
