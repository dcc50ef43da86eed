"""A widget that filters and overlays the runs of a comparison."""

from collections.abc import Mapping, Sequence

import ipywidgets as widgets
import pandas as pd

from mltoolkit.plots import style
from mltoolkit.plots.curves import plot_mean_and_range

BEST_LR_OPTION = "best of each"


class Explorer(widgets.VBox):
    """``history`` has a row for each run and epoch. ``metric_labels`` maps its plottable columns to axis labels."""

    def __init__(
        self,
        history: pd.DataFrame,
        variants: Sequence[str],
        best_run_indices: Sequence[int],
        metric_labels: Mapping[str, str],
    ) -> None:
        self.history = history
        self.variants = variants
        self.best_run_indices = best_run_indices
        self.metric_labels = metric_labels

        lr_options = [(BEST_LR_OPTION, BEST_LR_OPTION)]
        for learning_rate in sorted(set(history["base_lr"])):
            lr_options.append((f"{learning_rate:g}", learning_rate))
        seeds = sorted(set(history["seed"]))
        metric_options = [(label, column) for column, label in metric_labels.items()]

        self.variant_selector = widgets.SelectMultiple(options=variants, value=list(variants), description="Variants")
        self.lr_selector = widgets.SelectMultiple(
            options=lr_options, value=[BEST_LR_OPTION], description="Rates", layout={"width": "210px"}
        )
        self.seed_selector = widgets.SelectMultiple(
            options=seeds, value=seeds, description="Seeds", layout={"width": "160px"}
        )
        self.metric_dropdown = widgets.Dropdown(options=metric_options, description="Show")
        self.x_axis_dropdown = widgets.Dropdown(
            options=["epoch", "step"], description="Against", layout={"width": "210px"}
        )
        self.log_scale_checkbox = widgets.Checkbox(
            True, description="log scale", indent=False, layout={"width": "100px"}
        )
        self.each_seed_checkbox = widgets.Checkbox(
            False, description="every seed", indent=False, layout={"width": "110px"}
        )
        self.image = widgets.Image(format="png", layout={"max_width": "760px"})

        filter_controls = [self.variant_selector, self.lr_selector, self.seed_selector]
        plot_controls = [self.metric_dropdown, self.x_axis_dropdown, self.log_scale_checkbox, self.each_seed_checkbox]
        super().__init__([widgets.HBox(filter_controls), widgets.HBox(plot_controls), self.image])
        for control in filter_controls + plot_controls:
            control.observe(self.redraw_figure, "value")
        self.redraw_figure()

    def _filter_history(self) -> pd.DataFrame:
        history = self.history
        matches_lr = history["base_lr"].isin(self.lr_selector.value)
        if BEST_LR_OPTION in self.lr_selector.value:
            matches_lr = matches_lr | history["run"].isin(self.best_run_indices)
        matches_variant = history["variant"].isin(self.variant_selector.value)
        matches_seed = history["seed"].isin(self.seed_selector.value)
        return history[matches_lr & matches_variant & matches_seed]

    def redraw_figure(self, _change: object = None) -> None:
        self.figure, [ax] = style.create_axes_column(1)
        metric = self.metric_dropdown.value
        plot_mean_and_range(
            self._filter_history(),
            metric,
            self.metric_labels[metric],
            self.variants,
            x=self.x_axis_dropdown.value,
            log=self.log_scale_checkbox.value,
            show_each_seed=self.each_seed_checkbox.value,
            ax=ax,
        )
        self.image.value = style.encode_png(self.figure)
