"""A grid of images and their augmented versions."""

import numpy as np
from matplotlib.axes import Axes

from mltoolkit.plots import style
from mltoolkit.utils.arrays import Array


def plot_image_versions(images: Array, *, ax: Axes | None = None) -> Axes:
    """``images`` is shaped (versions, samples, C, H, W), in [0, 1]. Version 0 is the original."""
    row_count, column_count, channel_count, height, width = images.shape
    if channel_count != 3:
        images = images.mean(axis=2, keepdims=True).repeat(3, axis=2)
    gap = max(1, width // 16)
    padded = np.pad(images.clip(0, 1), ((0, 0), (0, 0), (0, 0), (0, gap), (0, gap)), constant_values=1)
    grid = padded.transpose(0, 3, 1, 4, 2).reshape(row_count * (height + gap), column_count * (width + gap), 3)
    ax = style.prepare_axes(ax, "", "", "Augmented training samples", (1.2 + column_count, 0.5 + row_count))
    ax.imshow(grid[:-gap, :-gap], interpolation="nearest")
    labels = ["original", *(f"epoch {epoch}" for epoch in range(1, row_count))]
    ax.set_yticks(np.arange(row_count) * (height + gap) + (height - 1) / 2, labels)
    ax.set_xticks([])
    ax.tick_params(length=0)
    ax.grid(False)
    ax.spines[:].set_visible(False)
    return ax
