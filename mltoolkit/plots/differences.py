"""Plots of how variants differ: intervals for pairs, and a performance profile over datasets."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from mltoolkit.plots import style


def plot_intervals(pairwise: pd.DataFrame, label: str, *, ax: Axes | None = None) -> Axes:
    """Plot each pair's difference as a point, and its interval as a line. An interval that includes 0 is gray."""
    ax = style.prepare_axes(ax, label, "", "Differences with 95% intervals")
    pair_labels = []
    for index, row in enumerate(pairwise.to_dict("records")):
        color = style.GRAY
        if row["ci_low"] > 0 or row["ci_high"] < 0:
            color = style.get_color(0)
        ax.plot([row["ci_low"], row["ci_high"]], [index, index], color=color, linewidth=2)
        ax.plot(row["difference"], index, "o", color=color)
        pair_labels.append(style.escape_mathtext(f"{row['first']} − {row['second']}"))
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_yticks(range(len(pair_labels)), pair_labels, fontsize="small")
    ax.locator_params(axis="x", nbins=4)
    ax.yaxis.tick_right()  # long labels then use the margin of the legends in a column of plots
    ax.set_ylim(max(1, len(pair_labels)) - 0.5, -0.5)
    return ax


def plot_profile(ratios: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """For each variant (column), plot the fraction of datasets (rows) whose ratio is at most τ, against τ."""
    ax = style.prepare_axes(ax, "τ, the ratio to the lowest test error", "datasets within τ", "Performance profile")
    values = ratios.to_numpy(float)
    thresholds = np.unique([1.0, *values[np.isfinite(values)]])
    thresholds = np.append(thresholds, 1.05 * thresholds[-1])
    legend_entries = []
    for index, variant in enumerate(ratios):
        fractions = (values[:, index, None] <= thresholds).mean(axis=0)
        lines = ax.step(thresholds, fractions, where="post", **style.get_line_style(index))
        legend_entries.append((lines[0], variant))
    ax.set_ylim(-0.03, 1.03)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.add_legend(ax, legend_entries)
    return ax
