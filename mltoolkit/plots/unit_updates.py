"""The heat map of updates by unit and step."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mltoolkit.plots import style

PANEL_HEIGHT = 2.0  # inches
MAX_PANEL_COUNT = 24

#: Layer name → counts shaped (bins, sampled units), the steps in a bin, and the stride between the sampled units.
UpdatesByLayer = Mapping[str, tuple[Any, int, int]]


def plot_unit_updates(updates: UpdatesByLayer, step_count: int, *, ax: Axes | None = None) -> Axes:
    """Plot a panel for each layer, and return the first."""
    if len(updates) > MAX_PANEL_COUNT or (ax is not None and len(updates) > 1):
        raise ValueError(
            f"{len(updates)} layers skip by unit, but ax= takes one and a figure at most {MAX_PANEL_COUNT}. "
            f"Pass layer=, such as layer={next(iter(updates))!r}."
        )
    panels: Any = [ax]
    if ax is None:
        from matplotlib import pyplot  # Imported on demand, because it initializes a backend.

        figure_size = (style.DEFAULT_FIGURE_SIZE[0], 0.8 + PANEL_HEIGHT * len(updates))
        panels = pyplot.figure(figsize=figure_size, layout="constrained").subplots(len(updates), squeeze=False)[:, 0]
    for panel, (name, layer_updates) in zip(panels, updates.items(), strict=True):
        mesh = draw_heat_map(panel, name, layer_updates, step_count)
        panel.figure.colorbar(mesh, ax=panel, label="steps with an update", format=PercentFormatter(1))
    first_panel: Axes = panels[0]
    return first_panel


def draw_heat_map(ax: Axes, layer_name: str, updates: tuple[Any, int, int], step_count: int) -> QuadMesh:
    """A cell's color is the fraction of its bin's steps in which the unit updated."""
    counts, bin_width, unit_stride = updates
    bin_count, sampled_count = counts.shape
    step_edges = np.minimum(np.arange(bin_count + 1) * bin_width, step_count)
    unit_edges = np.arange(sampled_count + 1) * unit_stride - 0.5
    fractions = counts.T / np.diff(step_edges)
    # Every unit updates in the warm-up, which would compress the color scale of a high rate.
    max_fraction = fractions[:, 1:-1].max(initial=0) or 1
    style.prepare_axes(ax, "step", "unit", style.wrap_label(layer_name))
    ax.grid(False)
    mesh = ax.pcolormesh(step_edges, unit_edges, fractions, cmap="viridis", vmin=0, vmax=max_fraction, rasterized=True)
    ax.set(xlim=(0, step_count), ylim=(unit_edges[-1], unit_edges[0]))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    return mesh
