"""Plots of a network's internals: histograms per layer, filters and saliency."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from mltoolkit.plots import style
from mltoolkit.utils.arrays import Array

BIN_COUNT = 60
MAX_LINEAR_RANGE = 100  # the ratio between layers' magnitudes above which the default axis is logarithmic
MAX_CHANNELS = 16
MAX_BARS = 25


def plot_histograms(
    layers: Sequence[tuple[str, Array]], label: str, title: str, *, log: bool | None, ax: Axes | None = None
) -> Axes:
    """Plot one histogram for each (name, values) on a shared axis, each scaled to its highest bin.

    Zeros and non-finite values are excluded, and their fractions are printed. ``log`` bins log₁₀|value|.
    """
    samples = [values[np.isfinite(values) & (values != 0)] for _, values in layers]
    if log is None:
        magnitudes = [np.abs(values).mean() for values in samples if values.size] or [1]
        log = max(magnitudes) > MAX_LINEAR_RANGE * min(magnitudes)
    if log:
        samples = [np.log10(np.abs(values)) for values in samples]
        label = f"|{label}|"
    ax = style.prepare_axes(ax, label, "", title, figure_size=(7.6, 1.6 + 0.27 * len(layers)))
    limits = [np.quantile(values, [0.002, 0.998]) for values in samples if values.size] or [np.zeros(2)]
    edges = np.histogram_bin_edges(np.concatenate(limits), BIN_COUNT)
    for row, values in enumerate(samples):
        counts, _ = np.histogram(values, edges)
        heights = 0.9 * counts / max(1, counts.max())
        ax.stairs(row - heights, edges, baseline=row, fill=True, color=style.COLORS[0])
    positions = np.arange(len(layers)) - 0.3
    ax.set_yticks(positions, [_format_tick_label(name) for name, _ in layers], fontsize="small")
    ax.set_ylim(len(layers) - 0.8, -1.1)
    ax.grid(False, axis="y")
    ax.hlines(range(len(layers)), edges[0], edges[-1], color="#C4C4C4", linewidth=0.6)
    for position, (_, values) in zip(positions, layers, strict=True):
        summary = _format_statistics(values)
        ax.text(1.01, position, summary, transform=ax.get_yaxis_transform(), va="center", fontsize="small")
    if log:
        ax.xaxis.set_major_locator(MaxNLocator(7, integer=True))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda exponent, _: f"{10.0**exponent:.2g}"))
    return ax


def _format_tick_label(name: str) -> str:
    if len(name) > style.LABEL_WIDTH:
        name = f"{name[: style.LABEL_WIDTH - 13]}...{name[-10:]}"
    return style.escape_mathtext(name)


def _format_statistics(values: Array) -> str:
    is_finite = np.isfinite(values)
    parts = []
    if is_finite.any():
        parts.append(f"std {values[is_finite].std():.2g}")
    if np.mean(values == 0) >= 0.005:
        parts.append(f"{np.mean(values == 0):.0%} zero")
    if not is_finite.all():
        parts.append(f"{np.mean(~is_finite):.0%} not finite")
    return ", ".join(parts)


def plot_filters(filters: Array, is_rgb: bool, title: str, *, ax: Axes | None = None) -> Axes:
    """Plot ``filters``, shaped (N, C, H, W). Each is scaled to its largest magnitude, and 0 is mid-gray."""
    intensities = 0.5 + 0.5 * _divide_by_peak(filters)
    filter_count, channel_count = filters.shape[:2]
    if is_rgb or channel_count == 1:
        return _plot_tiles(intensities, math.ceil(math.sqrt(2 * filter_count)), title, ax)
    shown_channels = intensities[:, :MAX_CHANNELS]
    tiles = shown_channels.swapaxes(0, 1).reshape(-1, 1, *filters.shape[2:])
    title += f" (columns), {shown_channels.shape[1]} of {channel_count} input channels (rows)"
    return _plot_tiles(tiles, filter_count, title, ax)


def plot_image_saliency(images: Array, saliency: Array, captions: Sequence[str], *, ax: Axes | None = None) -> Axes:
    """Plot each image above its saliency, the maximum of |gradient| over channels. Both are (N, C, H, W)."""
    from matplotlib import colormaps

    if images.shape[1] in (3, 4):
        images = images[:, :3]
    else:
        images = images.mean(axis=1, keepdims=True).repeat(3, axis=1)
    images = np.nan_to_num(images.astype(np.float64))
    images = _divide_by_peak(images - images.min(axis=(1, 2, 3), keepdims=True))
    heatmaps = colormaps["inferno"](_divide_by_peak(np.abs(saliency).max(axis=1)))[..., :3]
    tiles = np.concatenate([images, heatmaps.transpose(0, 3, 1, 2)])
    ax = _plot_tiles(tiles, len(images), "Inputs and |∂score/∂pixel|", ax)
    pitch = images.shape[3] + _get_tile_gap(tiles)
    labels = [style.escape_mathtext(textwrap.fill(text, 12, max_lines=3, placeholder="...")) for text in captions]
    ax.set_xticks(np.arange(len(images)) * pitch + (images.shape[3] - 1) / 2, labels, fontsize="small")
    ax.apply_aspect()
    tile_width = ax.bbox.width / len(images)
    if any(label.get_window_extent().width > tile_width for label in ax.get_xticklabels()):
        ax.tick_params(axis="x", labelrotation=90)
    return ax


def plot_sequence_saliency(saliency: Array, names: Sequence[str], *, ax: Axes | None = None) -> Axes:
    """Plot ``saliency``, shaped (features, time steps), as a heatmap."""
    ax = style.prepare_axes(ax, "time step", "feature", "Mean |∂score/∂x| of the scaled input")
    image = ax.imshow(saliency, cmap="inferno", vmin=0, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax)
    rows = range(0, len(names), math.ceil(len(names) / MAX_CHANNELS))
    ax.set_yticks(rows, [_format_tick_label(names[row]) for row in rows])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(False)
    return ax


def plot_column_saliency(saliency: Array, names: Sequence[str], label: str, *, ax: Axes | None = None) -> Axes:
    """Plot a bar for each of the ``MAX_BARS`` columns with the largest ``saliency``."""
    order = np.argsort(-saliency, kind="stable")[:MAX_BARS]
    title = "Saliency"
    if len(order) < len(names):
        title = f"Saliency: the largest {len(order)} of {len(names)} columns"
    ax = style.prepare_axes(ax, label, "", title, figure_size=(6.8, 1.4 + 0.24 * len(order)))
    ax.barh(range(len(order)), saliency[order], color=style.COLORS[0])
    ax.set_yticks(range(len(order)), [_format_tick_label(names[index]) for index in order])
    ax.set_ylim(len(order) - 0.4, -0.6)
    ax.grid(False, axis="y")
    return ax


def _divide_by_peak(arrays: Array) -> Array:
    """Divide each item along axis 0 by its largest magnitude, unless that is 0."""
    peaks = np.abs(arrays).max(axis=tuple(range(1, arrays.ndim)), keepdims=True)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(arrays / peaks)


def _get_tile_gap(tiles: Array) -> int:
    return max(1, tiles.shape[3] // 16)


def _plot_tiles(tiles: Array, column_count: int, title: str, ax: Axes | None) -> Axes:
    """Plot ``tiles``, shaped (N, 1 or 3, H, W) with values in [0, 1], as one image in row-major order."""
    tile_count, _, height, width = tiles.shape
    column_count = min(column_count, tile_count)
    row_count = math.ceil(tile_count / column_count)
    gap = _get_tile_gap(tiles)
    mosaic = np.ones((row_count * (height + gap) - gap, column_count * (width + gap) - gap, 3))
    for index, tile in enumerate(tiles):
        top = index // column_count * (height + gap)
        left = index % column_count * (width + gap)
        mosaic[top : top + height, left : left + width] = tile.transpose(1, 2, 0)
    figure_height = 0.9 + min(7.4 * mosaic.shape[0] / mosaic.shape[1], 5)
    ax = style.prepare_axes(ax, "", "", title, figure_size=(7.6, figure_height))
    ax.imshow(mosaic, interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    return ax
