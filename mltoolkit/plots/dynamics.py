"""Plots of optimization dynamics: layer statistics, optimizer paths and the learning rate range test."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mltoolkit.plots import style
from mltoolkit.plots.curves import compute_loss_limits
from mltoolkit.utils.arrays import Array

CONTOUR_GRID_SIZE = 200


def plot_by_layer(layer_statistics: pd.DataFrame, column: str, label: str, *, ax: Axes | None = None) -> Axes:
    """Plot ``column`` against the epoch for each layer, on a logarithmic axis."""
    ax = style.prepare_axes(ax, "epoch", label)
    legend_entries = []
    for index, (layer_name, statistics) in enumerate(layer_statistics.groupby("layer", sort=False)):
        [line] = ax.plot(statistics["epoch"], statistics[column], marker=".", **style.get_line_style(index))
        legend_entries.append((line, layer_name))
    if (layer_statistics[column] > 0).any():
        style.set_log_y_scale(ax)
    style.add_legend(ax, legend_entries)
    return ax


def plot_paths(
    compute_loss: Callable[[Array, Array], Array],
    bounds: tuple[float, float, float, float],
    minimum: tuple[float, float] | None,
    paths: Mapping[str, Array],
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot ``paths``, each of shape (steps, 2), over the contours of a loss surface. A dot marks each final point.

    ``bounds`` is (x_min, x_max, y_min, y_max).
    """
    ax = style.prepare_axes(ax, "w₁", "w₂", figure_size=(7.4, 4.2))
    x_min, x_max, y_min, y_max = bounds
    x, y = np.meshgrid(np.linspace(x_min, x_max, CONTOUR_GRID_SIZE), np.linspace(y_min, y_max, CONTOUR_GRID_SIZE))
    losses = compute_loss(x, y)
    quantiles = np.linspace(0.07, 1, 14) ** 2  # Squaring puts more contours near the minimum.
    levels = np.unique(np.quantile(losses, quantiles))
    ax.contour(x, y, losses, levels, colors="#C4C4C4", linewidths=0.7)

    legend_entries = []
    for index, (name, path) in enumerate(paths.items()):
        [line] = ax.plot(*path.T, marker="o", markevery=[-1], linewidth=1.3, **style.get_line_style(index))
        legend_entries.append((line, name))
    first_path = next(iter(paths.values()))
    [start_marker] = ax.plot(*first_path[0], "s", color=style.GRAY)
    legend_entries.append((start_marker, "start"))
    if minimum is not None:
        [minimum_marker] = ax.plot(*minimum, "k*", markersize=10, zorder=1.9)
        legend_entries.append((minimum_marker, "minimum"))
    ax.set(xlim=(x_min, x_max), ylim=(y_min, y_max))
    ax.grid(False)
    style.add_legend(ax, legend_entries)
    return ax


def plot_range_test(table: pd.DataFrame, suggested_lr: float, label: str, *, ax: Axes | None = None) -> Axes:
    """Plot the loss against the learning rate, with a vertical line at ``suggested_lr``."""
    ax = style.prepare_axes(ax, "learning rate", label)
    losses = table["loss"].to_numpy()
    [loss_line] = ax.plot(table["lr"], losses, **style.get_line_style(0))
    suggestion_line = ax.axvline(suggested_lr, color=style.COLORS[1], linestyle="--")
    lower, upper = compute_loss_limits([losses])
    ax.set_ylim(lower, min(upper, 4 * losses[0]))
    style.set_log_x_scale(ax)
    style.set_log_y_scale(ax)
    style.add_legend(ax, [(loss_line, "loss"), (suggestion_line, f"suggested: {suggested_lr:g}")])
    return ax
