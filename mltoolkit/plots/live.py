"""Loss curves that are redrawn during training. The figure is built once; each frame only updates its line data."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox
from PIL import Image

from mltoolkit.plots import style
from mltoolkit.plots.curves import compute_loss_limits, set_loss_scale
from mltoolkit.utils.arrays import Array

MAX_POINTS_PER_CURVE = 600
MAX_LAYOUT_PASSES = 2
LABEL_PADDING = 4  # pixels

#: legend label → (index for ``style.get_line_style``, loss of each epoch)
Curves = Mapping[str, tuple[int, Array]]


def render_png(figure: Figure) -> bytes:
    """Render ``figure`` as a PNG, faster than ``savefig``, which draws twice and uses a higher compression level."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    for _ in range(MAX_LAYOUT_PASSES):
        if not sum(_fit_labels(ax, figure) for ax in figure.axes):
            break
        canvas.draw()
    pixels = np.asarray(canvas.buffer_rgba())
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png", compress_level=2)
    return buffer.getvalue()


def _fit_labels(ax: Axes, figure: Figure) -> bool:
    """Shrink a drawn ``ax`` if its labels extend past the figure's edge or into the Axes to its left.

    Return whether it changed. The position persists, so later frames with the same labels are drawn only once.
    """
    left_limit = 0.0
    for other in figure.axes:
        if other.bbox.x1 <= ax.bbox.x0 and other.bbox.y0 < ax.bbox.y1 and other.bbox.y1 > ax.bbox.y0:
            left_limit = max(left_limit, other.bbox.x1)
    left_overflow = left_limit - ax.yaxis.label.get_window_extent().x0
    bottom_overflow = -ax.xaxis.label.get_window_extent().y0
    if not ax.axison or max(left_overflow, bottom_overflow) <= 0:
        return False
    bounds = ax.bbox.frozen()
    left = bounds.x0 + np.clip(left_overflow + LABEL_PADDING, 0, bounds.width / 2)
    bottom = bounds.y0 + np.clip(bottom_overflow + LABEL_PADDING, 0, bounds.height / 2)
    position = Bbox.from_extents(left, bottom, bounds.x1, bounds.y1)
    ax.set_position(position.transformed(figure.transFigure.inverted()))
    return True


class LiveCurves:
    """The loss curves of one Axes, updated in place."""

    def __init__(self, ax: Axes, label: str) -> None:
        self.ax = style.prepare_axes(ax, "epoch", label)
        self.lines: dict[str, Line2D] = {}
        ax.set_yscale("log")
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 5, 10)))

    def update_lines(self, curves: Curves, title: str, total_epochs: int = 0) -> None:
        """Set the line data to ``curves``. The x-axis extends to at least ``total_epochs``."""
        self.ax.set_autoscale_on(False)  # The previous scale may be logarithmic, and the new data all zero.
        if list(curves) != list(self.lines):
            self._recreate_lines(curves)
        last_epoch = max(total_epochs, 5)
        for name, (_, losses) in curves.items():
            point_count = min(len(losses), MAX_POINTS_PER_CURVE)
            indices = np.unique(np.linspace(0, len(losses) - 1, point_count).astype(int))
            line = self.lines[name]
            line.set_data(indices + 1, losses[indices])
            if len(losses) < 3:
                line.set_marker("o")
            else:
                line.set_marker("")
            last_epoch = max(last_epoch, len(losses))
        loss_limits = compute_loss_limits([losses for _, losses in curves.values()])
        self.ax.relim()
        self.ax.set_xlim(0, last_epoch * 1.02)
        set_loss_scale(self.ax, *loss_limits)
        style.set_title(self.ax, title)

    def _recreate_lines(self, curves: Curves) -> None:
        for line in self.lines.values():
            line.remove()
        self.lines = {}
        for name, (style_index, _) in curves.items():
            [line] = self.ax.plot([], [], **style.get_line_style(style_index))
            self.lines[name] = line
        style.add_legend(self.ax, [(line, name) for name, line in self.lines.items()])


class LiveFigure:
    """One notebook output that is updated in place. It is a PNG image, so a saved notebook needs no widget state."""

    def __init__(self, label: str) -> None:
        self.figure = Figure(figsize=(8.4, 3.2), dpi=90)
        self.curves = LiveCurves(self.figure.add_axes((0.09, 0.15, 0.6, 0.75)), label)
        self.display_handle: Any = None

    def show_curves(self, curves: Curves, title: str, total_epochs: int) -> None:
        from IPython.display import display

        self.curves.update_lines(curves, title, total_epochs)
        mime_bundle = {"image/png": render_png(self.figure), "text/plain": title}
        if self.display_handle is None:
            self.display_handle = display(mime_bundle, raw=True, display_id=True)
        else:
            self.display_handle.update(mime_bundle, raw=True)

    def clear(self) -> None:
        """Clear the notebook output."""
        self.display_handle.update({"text/plain": ""}, raw=True)
