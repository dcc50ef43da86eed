"""Curves in the unit square, one for each class: ROC, precision-recall and calibration."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes

from mltoolkit.plots import style
from mltoolkit.utils.arrays import Array

AXIS_LIMITS = (-0.02, 1.02)


def plot_class_curves(
    curves: Sequence[tuple[str, Array, Array]],
    x_label: str,
    y_label: str,
    *,
    has_diagonal: bool,
    ax: Axes | None = None,
    **line_options: Any,
) -> Axes:
    """Plot each (label, x, y). Curves that ``ax`` already has keep their colors and their legend entries."""
    ax = style.prepare_axes(ax, x_label, y_label)
    if has_diagonal:
        ax.axline((0, 0), (1, 1), color=style.GRAY, linewidth=0.8, linestyle=":", zorder=1)
    entries = [(line, line.get_label()) for line in ax.lines if line.get_gid() == "class-curve"]
    for label, x, y in curves:
        line_style = style.get_line_style(len(entries))
        [line] = ax.plot(x, y, label=label, gid="class-curve", markersize=4, **line_style, **line_options)
        entries.append((line, label))
    ax.set(xlim=AXIS_LIMITS, ylim=AXIS_LIMITS)
    if len(entries) > style.MAX_LEGEND_ROWS:
        style.set_title(ax, f"{len(entries)} curves; the legend lists the first {style.MAX_LEGEND_ROWS}")
    style.add_legend(ax, entries[: style.MAX_LEGEND_ROWS])
    return ax
