"""The playground's figures: the predictions, the loss curves, the network diagram and the heat map of updates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mltoolkit.data.dataset import Dataset
from mltoolkit.experiments.execution import get_loss_curves
from mltoolkit.plots import style
from mltoolkit.plots.live import LiveCurves, render_png
from mltoolkit.plots.predictions import plot_boundary
from mltoolkit.plots.unit_updates import draw_heat_map
from mltoolkit.results.labels import format_axis_label
from mltoolkit.results.prediction_plots import PredictionPlots
from mltoolkit.utils.arrays import Array
from mltoolkit.widgets.network_diagram import render_network_diagram
from mltoolkit.widgets.pins import Pin
from mltoolkit.widgets.session import PlaygroundSession

FIGURE_SIZE = (4.8, 3.5)
DPI = 90
MAX_CONFUSION_SAMPLES = 500
MAX_HEAT_MAP_PANELS = 3
PLANE_GRID_SIZE = 16


class LiveModelPlots(PredictionPlots):
    """Prediction plots of the model in training. Unlike a ``Run``, it does not copy the model."""

    def __init__(self, session: PlaygroundSession) -> None:
        self.model = session.trainer.model
        self.session = session

    @property
    def data(self) -> Dataset:
        return self.session.data

    def plot_plane(self, ax: Any) -> None:
        """Plot the decision boundary over the original plane, whichever features the model gets."""
        model = self.model
        source = self.session.source

        def predict_probabilities(points: Array) -> Array:
            outputs = model.compute_outputs(model.transform_inputs(source.compute_inputs(points)))
            return model.compute_probabilities(outputs)

        plot_boundary(
            source.get_training_points(),
            model.get_class_ids(model.targets.encode_targets(self.data.train.y)),
            predict_probabilities,
            source.base_data.inputs.columns or ["feature 0", "feature 1"],
            self._get_class_names(),
            legend=ax.get_legend() is None,
            ax=ax,
        )


class PlaygroundView:
    """Renders the sessions of one dataset. Margins are fixed after the first frame, which halves the time per frame."""

    def __init__(self, session: PlaygroundSession) -> None:
        self.session = session
        self.prediction_figure = Figure(figsize=FIGURE_SIZE, dpi=DPI)
        if session.data.task == "classification":
            self.prediction_figure.set_layout_engine("constrained")  # makes room for the class names
            self.prediction_axes = self.prediction_figure.subplots()
        else:
            self.prediction_axes = self.prediction_figure.add_axes((0.2, 0.17, 0.75, 0.73))
        self.loss_figure = Figure(figsize=FIGURE_SIZE, dpi=DPI)
        loss_axes = self.loss_figure.add_axes((0.18, 0.14, 0.78, 0.78))
        self.curves = LiveCurves(loss_axes, format_axis_label("loss", session.trainer.model, ""))

    def render_losses(self, pins: Sequence[Pin]) -> bytes:
        curves = dict(get_loss_curves(self.session.job))
        for pin in pins:
            curves[f"pin {pin.number}, {pin.curve_name}"] = (pin.style_index, pin.losses)
        has_new_lines = list(curves) != list(self.curves.lines)
        self.curves.update_lines(curves, "Loss")
        if has_new_lines:
            lines = self.curves.lines
            self.curves.ax.legend(lines.values(), lines, loc="upper right", fontsize="small", framealpha=0.7)
        return render_png(self.loss_figure)

    def render_predictions(self) -> bytes:
        with self.session.trainer.use_averaged_weights(), np.errstate(all="ignore"):
            self._draw_predictions()
        png = render_png(self.prediction_figure)
        self.prediction_figure.set_layout_engine("none")
        return png

    def _draw_predictions(self) -> None:
        ax = self.prediction_axes
        for artist in [*ax.images, *ax.lines, *ax.texts]:
            artist.remove()
        ax.relim()
        plots = LiveModelPlots(self.session)
        split = self.session.scored_split
        title = f"Predictions, {split} split"
        if self.session.data.task != "classification":
            plots.plot_predictions(split, ax=ax)
        elif self.session.source.is_planar:
            plots.plot_plane(ax)
            title = "Decision boundary"
        else:
            plots.plot_confusion(split, most=MAX_CONFUSION_SAMPLES, ax=ax)
        style.set_title(ax, title)

    def render_diagram(self) -> str:
        session = self.session
        frozen_names = session.get_frozen_names()
        skipped_fractions: dict[str, Any] = session.get_skipped_fractions()
        for name, (counts, bin_width, unit_stride) in session.get_unit_updates().items():
            if unit_stride == 1 and name not in frozen_names:
                first_bin = max(0, len(counts) - 1 - math.ceil(session.trainer.steps_per_epoch / bin_width))
                step_count = session.trainer.steps - first_bin * bin_width  # at least the last epoch
                skipped_fractions[name] = 1 - counts[first_bin:].sum(axis=0) / step_count
        with session.trainer.use_averaged_weights(), np.errstate(all="ignore"):
            plane_inputs = self._compute_plane_inputs()
            return render_network_diagram(session.trainer.model, plane_inputs, frozen_names, skipped_fractions)

    def _compute_plane_inputs(self) -> Array | None:
        source = self.session.source
        if not source.is_planar:
            return None
        points = source.get_training_points()
        x1, x2 = np.linspace(np.nanmin(points, axis=0), np.nanmax(points, axis=0), PLANE_GRID_SIZE).T
        grid = np.stack(np.meshgrid(x1, x2), axis=-1)  # (size, size, 2)
        return source.compute_inputs(grid.reshape(-1, 2))

    def render_heat_map(self) -> bytes:
        """Return a PNG of the updates by unit and step. It is empty unless units are being skipped."""
        updates = self.session.get_unit_updates()
        names = list(updates)[:MAX_HEAT_MAP_PANELS]
        if not names:
            return b""
        figure = Figure(figsize=(2 * FIGURE_SIZE[0], 2), dpi=DPI)
        margins = {"left": 0.08, "right": 0.98, "bottom": 0.24, "top": 0.86, "wspace": 0.3}
        for name, ax in zip(names, figure.subplots(1, len(names), squeeze=False, gridspec_kw=margins)[0], strict=True):
            draw_heat_map(ax, f"{name} (yellow: most updates)", updates[name], self.session.trainer.steps)
        return render_png(figure)
