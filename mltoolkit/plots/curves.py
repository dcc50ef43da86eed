"""Learning curves."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mltoolkit.plots import overlay, style
from mltoolkit.utils.arrays import Array

MAX_POINTS_WITH_MARKERS = 5
MAX_LOSS_GROWTH = 1000


def compute_loss_limits(curves: Sequence[Array]) -> tuple[float, float]:
    """Return the limits of a logarithmic axis for ``curves``.

    Losses above ``MAX_LOSS_GROWTH`` times the lowest initial loss are clipped, so that a diverged run does not
    compress the other curves.
    """
    losses = np.concatenate([np.empty(0), *curves])
    losses = losses[np.isfinite(losses) & (losses > 0)]
    if len(losses) == 0:
        return 0.1, 1.0
    initial_losses = [curve[0] for curve in curves if len(curve) > 0 and curve[0] > 0]
    max_visible_loss = MAX_LOSS_GROWTH * min(initial_losses, default=np.inf)
    return losses.min() / 1.2, min(losses.max(), max_visible_loss) * 1.2


def set_loss_scale(ax: Axes, lower: float, upper: float) -> None:
    """Use a logarithmic y-axis from ``lower`` to ``upper``, unless it would hide zeros or negative values."""
    values = np.concatenate([np.empty(0), *(np.asarray(line.get_ydata(), float) for line in ax.lines)])
    values = values[np.isfinite(values)]
    is_all_zero = len(values) > 0 and not values.any()
    if is_all_zero or (values < 0).any():  # A log-likelihood can be negative.
        style.set_linear_y_scale(ax)
    elif (values == 0).any():
        style.set_symlog_y_scale(ax, lower, upper)
    else:
        ax.set_ylim(lower, upper)
        style.set_log_y_scale(ax)


def _select_marker(point_count: int) -> str:
    if point_count <= MAX_POINTS_WITH_MARKERS:
        return "o"
    return ""


def _configure_scales(ax: Axes, log: bool) -> None:
    """Set limits that cover every run and comparison in ``ax``."""
    if log or ax.get_yscale() in ("log", "symlog"):
        limits: list[float] = []
        for curves in overlay.get_curves_by_group(ax).values():
            limits += compute_loss_limits([np.asarray(curve.get_ydata()) for curve in curves])
        limits = limits or list(compute_loss_limits([]))
        set_loss_scale(ax, min(limits), max(limits))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=(1, 2, 5, 10)))


def plot_history(
    history: pd.DataFrame,
    metric: str,
    label: str,
    *,
    log: bool,
    ax: Axes | None = None,
    run_name: str | None = None,
    settings: Mapping[str, str] | None = None,
) -> Axes:
    """Plot the training and validation curves of one run. ``run_name`` or ``settings`` identify it in an overlay."""
    if ax is not None and overlay.get_curves_by_group(ax):
        label = style.merge_axis_labels(ax.get_ylabel(), label)
    ax = style.prepare_axes(ax, "epoch", label)
    group = overlay.create_group(ax, run_name, {**(settings or {}), "metric": metric}, color_count=1)
    columns_by_split = {"training": metric, "validation": f"val_{metric}"}
    marker = _select_marker(len(history))
    for index, (split, column) in enumerate(columns_by_split.items()):
        if column not in history or history[column].isna().all():
            continue
        epochs = history["epoch"].to_numpy()
        values = history[column].to_numpy()
        curve = overlay.add_curve(ax, group, split, epochs, values, marker=marker, **style.get_line_style(index))
        palette_cycle = group.color_offset // len(style.COLORS)
        curve.overlay_style = style.get_line_style(group.color_offset, palette_cycle + index)
    _configure_scales(ax, log)
    overlay.update_legend(ax)
    return ax


def plot_mean_and_range(
    history: pd.DataFrame,
    metric: str,
    label: str,
    variants: Sequence[str],
    *,
    x: str = "epoch",
    log: bool,
    show_each_seed: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean of ``metric`` over seeds, for each variant and learning rate.

    A band spans the range over seeds; with ``show_each_seed``, one thin line per seed replaces it.
    A variant's index in ``variants`` determines its color, so the color is the same in every figure.
    """
    ax = style.prepare_axes(ax, x, label)
    group = overlay.create_group(ax, None, {}, color_count=len(variants))
    for variant_index, variant in enumerate(variants):
        variant_history = history[history["variant"] == variant]
        for lr_index, (learning_rate, lr_history) in enumerate(variant_history.groupby("base_lr")):
            line_style = style.get_line_style(group.color_offset + variant_index, lr_index)
            by_epoch = lr_history.groupby("epoch")
            x_values = by_epoch[x].mean()
            mean_curve = by_epoch[metric].mean()
            if show_each_seed:
                for _, run_history in lr_history.groupby("run"):
                    ax.plot(run_history[x], run_history[metric], linewidth=0.6, alpha=0.5, **line_style)
            else:
                min_curve = by_epoch[metric].min()
                max_curve = by_epoch[metric].max()
                ax.fill_between(x_values, min_curve, max_curve, color=line_style["color"], alpha=0.15, linewidth=0)
            name = f"{variant}, lr {learning_rate:g}"
            marker = _select_marker(len(mean_curve))
            overlay.add_curve(ax, group, name, x_values.to_numpy(), mean_curve.to_numpy(), marker=marker, **line_style)
    _configure_scales(ax, log)
    overlay.update_legend(ax)
    return ax


def plot_sensitivity(
    runs: pd.DataFrame, metric: str, label: str, variants: Sequence[str], *, ax: Axes | None = None
) -> Axes:
    """Plot the final ``metric`` against the learning rate. A cross at the top marks a rate at which a run diverged."""
    ax = style.prepare_axes(ax, "learning rate", label)
    legend_entries = []
    divergence_markers = None
    for index, variant in enumerate(variants):
        variant_runs = runs[runs["variant"] == variant]
        if variant_runs.empty:
            continue
        color = style.get_color(index)
        diverged_lrs = variant_runs.loc[variant_runs["status"] == "diverged", "lr"].unique()
        metric_values = variant_runs[metric].mask(variant_runs["lr"].isin(diverged_lrs))
        by_lr = metric_values.groupby(variant_runs["lr"])
        mean_curve = by_lr.mean()
        ax.fill_between(mean_curve.index, by_lr.min(), by_lr.max(), color=color, alpha=0.15, linewidth=0)
        [line] = ax.plot(mean_curve.index, mean_curve, marker="o", markersize=4, **style.get_line_style(index))
        legend_entries.append((line, variant))
        if len(diverged_lrs) > 0:
            heights = np.full(len(diverged_lrs), 0.97 - 0.04 * index)  # fractions of the Axes height
            [divergence_markers] = ax.plot(diverged_lrs, heights, "x", color=color, transform=ax.get_xaxis_transform())
    if len(runs) > 0:
        ax.set_xscale("log")
        ax.set_xlim(runs["lr"].min() / 1.5, runs["lr"].max() * 1.5)
        style.set_log_ticks(ax.xaxis)
    if divergence_markers is not None:
        legend_entries.append((divergence_markers, "diverged"))
    style.add_legend(ax, legend_entries)
    return ax
