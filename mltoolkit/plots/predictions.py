"""Plots of a model's predictions and errors."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from mltoolkit.plots import style
from mltoolkit.utils.arrays import Array

MAX_SCATTER_POINTS = 2000  # per scatter plot. Splits are shuffled, so their first samples are an unbiased subset.
MAX_LABELED_CLASSES = 25
MAX_LABELED_TOKENS = 40
MAX_TICK_LABEL_LENGTH = 20
MAX_X_TICK_INTERVALS = 5  # so that labels such as −2.5e6 do not overlap in a square Axes
MAX_IMAGE_COLUMNS = 6
BOUNDARY_GRID_SIZE = 80
CLASS_MARKERS = "o^sDv"


def plot_confusion(actual: Array, predicted: Array, class_names: Sequence[str], *, ax: Axes | None = None) -> Axes:
    """Plot the count of each (actual, predicted) pair. Both arrays hold indices into ``class_names``."""
    ax = style.prepare_axes(ax, "predicted class", "actual class", figure_size=(5.2, 4.8))
    class_count = len(class_names)
    pair_indices = actual * class_count + predicted
    counts = np.bincount(pair_indices, minlength=class_count * class_count).reshape(class_count, class_count)
    ax.imshow(counts, cmap="Blues", vmin=0)
    ax.grid(False)
    if class_count <= MAX_LABELED_CLASSES:
        _set_class_ticks(ax, class_names)
        _annotate_counts(ax, counts)
    return ax


def _set_class_ticks(ax: Axes, class_names: Sequence[str]) -> None:
    ticks = range(len(class_names))
    names = style.shorten_names(class_names, MAX_TICK_LABEL_LENGTH)
    labels = [style.escape_mathtext(name) for name in names]
    max_name_length = max(len(name) for name in names)
    if max_name_length * len(class_names) > 30:  # Horizontal labels would overlap.
        ax.set_xticks(ticks, labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        ax.set_xticks(ticks, labels, rotation=0, ha="center", rotation_mode="anchor")
    ax.set_yticks(ticks, labels)


def _annotate_counts(ax: Axes, counts: Array) -> None:
    for row, column in np.argwhere(counts):
        count = counts[row, column]
        text_color = "black"
        if count > counts.max() / 2:
            text_color = "white"
        ax.text(column, row, str(count), ha="center", va="center", color=text_color, fontsize="small")


def plot_predicted_vs_actual(actual: Array, predicted: Array, units: str, *, ax: Axes | None = None) -> Axes:
    """Plot predicted against actual values, with the identity line."""
    ax = style.prepare_axes(ax, f"actual ({units})", f"predicted ({units})", figure_size=(4.6, 4.4))
    ax.plot(actual[:MAX_SCATTER_POINTS], predicted[:MAX_SCATTER_POINTS], ".", color=style.COLORS[0], alpha=0.6)
    ax.locator_params(axis="x", nbins=MAX_X_TICK_INTERVALS)
    value_range = [actual.min(), actual.max()]
    ax.plot(value_range, value_range, color=style.GRAY, linewidth=1)
    return ax


def plot_residuals(actual: Array, predicted: Array, units: str, *, ax: Axes | None = None) -> Axes:
    """Plot the residuals, actual − predicted, against the predicted values."""
    ax = style.prepare_axes(ax, f"predicted ({units})", f"actual − predicted ({units})")
    residuals = actual - predicted
    ax.plot(predicted[:MAX_SCATTER_POINTS], residuals[:MAX_SCATTER_POINTS], ".", color=style.COLORS[0], alpha=0.6)
    ax.axhline(0, color=style.GRAY, linewidth=1)
    return ax


def plot_images(images: Array, captions: Sequence[str], title: str, *, ax: Axes | None = None) -> Axes:
    """Plot ``images`` of shape (N, C, H, W) in a grid, each above its caption."""
    cell_width = 1.3  # in data coordinates, where an image is 1 × 1
    cell_height = 1.4
    column_count = min(MAX_IMAGE_COLUMNS, max(1, len(images)))
    row_count = max(1, math.ceil(len(images) / column_count))
    figure_size = (max(5, 1.4 * column_count), 0.4 + 1.5 * row_count)
    ax = style.prepare_axes(ax, "", "", title, figure_size)
    for index, (image, caption) in enumerate(zip(images.astype(float), captions, strict=True)):
        row, column = divmod(index, column_count)
        top = cell_height * row
        left = cell_width * column
        extent = (left, left + 1, top + 1, top)
        ax.imshow(_convert_to_pixels(image), cmap="gray_r", extent=extent, interpolation="nearest")
        ax.text(left + 0.5, top + 1.05, style.escape_mathtext(caption), ha="center", va="top", fontsize="small")
    ax.set(xlim=(-0.15, cell_width * column_count - 0.15), ylim=(cell_height * row_count, -0.05))
    ax.set_axis_off()
    return ax


def _convert_to_pixels(image: Array) -> Array:
    """Scale a (C, H, W) image to [0, 1]. Return (H, W, 3) for three channels, and otherwise the (H, W) channel mean."""
    value_range = np.ptp(image)
    image = image - image.min()
    if value_range != 0:
        image = image / value_range
    if len(image) == 3:
        return np.moveaxis(image, 0, -1)
    return image.mean(axis=0)


def plot_boundary(
    points: Array,
    class_indices: Array,
    predict_probabilities: Callable[[Array], Array],
    feature_names: Sequence[str],
    class_names: Sequence[str],
    *,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot ``points`` of shape (N, 2) over the decision regions of a classifier."""
    ax = style.prepare_axes(ax, feature_names[0], feature_names[1], figure_size=(5.4, 4.2))
    palette = np.array([to_rgb(style.get_color(index)) for index in range(len(class_names))])  # (classes, 3)
    _draw_decision_regions(ax, points, predict_probabilities, palette)
    visible_points = points[:MAX_SCATTER_POINTS]
    visible_class_indices = class_indices[:MAX_SCATTER_POINTS]
    legend_entries = []
    for index, class_name in enumerate(style.shorten_names(class_names)):
        x, y = visible_points[visible_class_indices == index].T
        marker = CLASS_MARKERS[index % len(CLASS_MARKERS)]
        [scatter] = ax.plot(
            x, y, marker, color=palette[index], markersize=4.5, markeredgecolor="white", markeredgewidth=0.5
        )
        legend_entries.append((scatter, class_name))
    ax.locator_params(axis="x", nbins=MAX_X_TICK_INTERVALS)
    ax.grid(False)
    if legend:
        style.add_legend(ax, legend_entries)
    return ax


def _draw_decision_regions(
    ax: Axes, points: Array, predict_probabilities: Callable[[Array], Array], palette: Array
) -> None:
    """Color the area around ``points`` by predicted class.

    The opacity is 0.45 · √(p₁ − p₂), where p₁ and p₂ are the two highest class probabilities.
    """
    data_min = np.nanmin(points, axis=0)
    data_max = np.nanmax(points, axis=0)
    padding = 0.08 * (data_max - data_min)
    lower = data_min - padding - 1e-9
    upper = data_max + padding + 1e-9
    x_values, y_values = np.linspace(lower, upper, BOUNDARY_GRID_SIZE).T
    grid = np.stack(np.meshgrid(x_values, y_values), axis=-1)  # (size, size, 2)
    probabilities = np.nan_to_num(predict_probabilities(grid.reshape(-1, 2)))
    probabilities = probabilities.reshape(BOUNDARY_GRID_SIZE, BOUNDARY_GRID_SIZE, -1)  # (size, size, classes)

    sorted_probabilities = np.sort(probabilities, axis=-1)
    margin = sorted_probabilities[..., -1:] - sorted_probabilities[..., -2:-1]  # (size, size, 1)
    opacity = 0.45 * np.sqrt(margin)
    class_colors = palette[probabilities.argmax(axis=-1)]  # (size, size, 3)
    blended_colors = 1 - opacity * (1 - class_colors)  # over a white background
    pixels = (255 * blended_colors).astype(np.uint8)
    extent = (lower[0], upper[0], lower[1], upper[1])
    ax.imshow(pixels, extent=extent, origin="lower", aspect="auto", interpolation="bilinear")


def plot_attention(weights: Array, tokens: Sequence[str], title: str, *, ax: Axes | None = None) -> Axes:
    """Plot the attention ``weights``, with a row for each query token and a column for each key token."""
    ax = style.prepare_axes(ax, "token attended to", "token", title, figure_size=(6, 5))
    image = ax.imshow(weights, cmap="Blues", vmin=0, vmax=1)
    if len(tokens) <= MAX_LABELED_TOKENS:
        labels = [style.escape_mathtext(token.replace("\n", "\\n")) for token in tokens]
        rotation = 0
        if any(len(label) > 2 for label in labels):
            rotation = 90
        ax.set_xticks(range(len(tokens)), labels, rotation=rotation)
        ax.set_yticks(range(len(tokens)), labels)
    ax.grid(False)
    ax.figure.colorbar(image, ax=ax, label="attention")
    return ax
