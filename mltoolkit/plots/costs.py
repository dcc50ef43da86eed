"""Plots of time, memory and FLOPs, and of the savings from freezing layers and skipping updates."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from mltoolkit.plots import style

MARKERS = "osD^"
LEGEND_WIDTH = 36  # characters


def plot_layer_costs(costs: pd.DataFrame, label: str, unit: str, *, ax: Axes | None = None) -> Axes:
    """Plot a stacked bar for each layer (row of ``costs``), with a segment for each column."""
    ax = style.prepare_axes(ax, label, "layer")
    layer_labels = [style.escape_mathtext(layer_name) for layer_name in costs.index]
    bar_ends = np.zeros(len(costs))
    legend_entries = []
    for index, (column, values) in enumerate(costs.items()):
        bars = ax.barh(layer_labels, values, left=bar_ends, color=style.get_color(index))
        legend_entries.append((bars, column))
        bar_ends = bar_ends + values.to_numpy()
    ax.set(ylim=(len(costs) - 0.4, -0.6), xlim=(0, 1.05 * bar_ends.max()))
    ax.xaxis.set(major_formatter=EngFormatter(unit), major_locator=MaxNLocator(3))
    ax.grid(False, axis="y")
    style.add_legend(ax, legend_entries)
    return ax


def plot_skips(skip_fractions: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the fraction of skipped updates by epoch (rows) and layer (columns). Frozen layers are blank."""
    ax = style.prepare_axes(ax, "epoch", "layer")
    epoch_count, layer_count = skip_fractions.shape
    extent = (0.5, max(1, epoch_count) + 0.5, max(1, layer_count) - 0.5, -0.5)
    image = ax.imshow(skip_fractions.to_numpy(float).T, cmap="viridis", vmin=0, vmax=1, aspect="auto", extent=extent)
    layer_labels = [style.escape_mathtext(layer_name) for layer_name in skip_fractions]
    ax.set_yticks(range(layer_count), layer_labels)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(False)
    ax.figure.colorbar(image, ax=ax, label="updates skipped", format=PercentFormatter(1))
    return ax


def plot_tradeoff(
    runs: pd.DataFrame,
    cost_column: str,
    metric_column: str,
    label: str,
    variants: Sequence[str],
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot each variant's mean metric against its median time or memory. A vertical line spans the range over seeds."""
    if cost_column == "seconds":
        cost_label = "training time"
        cost_unit = "s"
    else:
        cost_label = "memory in a step"
        cost_unit = "B"
    ax = style.prepare_axes(ax, cost_label, label)
    legend_entries = []
    for index, variant in enumerate(variants):
        variant_runs = runs[runs["variant"] == variant]
        metric_values = variant_runs[metric_column]
        if metric_values.isna().all():
            continue
        cost = variant_runs[cost_column].median()
        color = style.get_color(index)
        palette_cycle = index // len(style.COLORS)
        marker = MARKERS[palette_cycle % len(MARKERS)]
        ax.vlines(cost, metric_values.min(), metric_values.max(), color=color, alpha=0.5)
        [point] = ax.plot(cost, metric_values.mean(), marker, color=color, markersize=8)
        legend_entries.append((point, variant))
    ax.set_xlim(0, 1.1 * ax.get_xlim()[1])
    ax.xaxis.set(major_formatter=EngFormatter(cost_unit), major_locator=MaxNLocator(5))
    style.add_legend(ax, legend_entries)
    return ax


def plot_selection(candidates: pd.DataFrame, budget: int | None, *, ax: Axes | None = None) -> Axes:
    """Plot each candidate's benefit against its bytes. A star marks the selected one."""
    ax = style.prepare_axes(ax, "memory in a step", "validation loss removed in round 1")
    legend_entries = []
    for index, row in enumerate(candidates.dropna(subset="benefit").to_dict("records")):
        label = row["layers"]
        marker = MARKERS[index // len(style.COLORS) % len(MARKERS)]
        size = 8
        if row["selected"]:
            label += " (selected)"
            marker = "*"
            size = 15
        [point] = ax.plot(row["bytes"], row["benefit"], marker, color=style.get_color(index), markersize=size)
        legend_entries.append((point, textwrap.fill(label, LEGEND_WIDTH)))
    if budget is not None:
        legend_entries.append((ax.axvline(budget, color="gray", linestyle="--"), "budget"))
    ax.set_xlim(0, 1.1 * ax.get_xlim()[1])
    ax.xaxis.set(major_formatter=EngFormatter("B"), major_locator=MaxNLocator(3))
    style.add_legend(ax, legend_entries)
    return ax
