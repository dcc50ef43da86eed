"""The shared style of all figures. It is applied to each Axes, so no global matplotlib setting changes."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.ticker import (
    FixedLocator,
    FuncFormatter,
    Locator,
    LogLocator,
    MaxNLocator,
    NullLocator,
    ScalarFormatter,
)
from matplotlib.transforms import Bbox

# From the Okabe-Ito palette for color-blind readers. After six curves, the colors repeat with another line style.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
LINE_STYLES = ("-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1)))
GRAY = "#666666"
DEFAULT_FIGURE_SIZE = (6.8, 3.6)
MAX_LEGEND_ROWS = 16
MAX_NAME_LENGTH = 28
LABEL_WIDTH = 36  # characters per line
LEGEND_CHARACTER_WIDTH = 0.07  # inches, on average
INNER_LEGEND_PADDING = 0.45  # inches, for the handle and the frame


class FullValueFormatter(ScalarFormatter):
    """Writes 2.5e6 at a tick, in place of 2.5 and a multiplier at the end of the axis, where the title covers it."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        if not super().get_offset():
            return super().__call__(x, pos)
        assert self.axis is not None
        if abs(x) < 1e-9 * abs(np.ptp(self.axis.get_view_interval())):  # rounding error of the locator
            return "0"
        text = np.format_float_scientific(x, precision=10, trim="-", exp_digits=1)
        return self.fix_minus(text.replace("e+", "e").replace(".e", "e"))

    def get_offset(self) -> str:
        return ""


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def get_line_style(variant_index: int, curve_index: int = 0) -> dict[str, Any]:
    """Return the color and line style of a curve. The curves of one variant differ only in line style."""
    palette_cycle = variant_index // len(COLORS)
    line_style = LINE_STYLES[(palette_cycle + curve_index) % len(LINE_STYLES)]
    return {"color": get_color(variant_index), "linestyle": line_style}


def escape_mathtext(text: object) -> str:
    """Escape dollar signs, because matplotlib parses the text between two of them as a formula."""
    return str(text).replace("$", r"\$")


def wrap_label(label: str) -> str:
    return textwrap.fill(label, LABEL_WIDTH, max_lines=3, placeholder=" ...")


def shorten_name(name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Remove the middle of a long name, since related names often differ only at one end."""
    if len(name) <= max_length:
        return name
    half_length = max_length // 2
    return f"{name[:half_length]}…{name[-half_length:]}"


def shorten_names(names: Sequence[str], max_length: int = MAX_NAME_LENGTH) -> list[str]:
    """Shorten ``names``, and keep them distinct: remove their common prefix, or failing that append their index."""
    short_names = [shorten_name(name, max_length) for name in names]
    if len(set(short_names)) == len(set(names)):
        return short_names
    first_name = names[0]
    common_length = sum(all(name.startswith(first_name[: end + 1]) for name in names) for end in range(len(first_name)))
    prefix_length = first_name.rfind(" ", 0, common_length) + 1
    suffixes = [shorten_name(f"…{name[prefix_length:]}", max_length) for name in names]
    if prefix_length and len(set(suffixes)) == len(set(names)):
        return suffixes
    return [f"{shorten_name(name, max_length - 4)} ({index})" for index, name in enumerate(names)]


def merge_axis_labels(escaped_label: str, new_label: str) -> str:
    """Return an unescaped label for an axis that has ``escaped_label`` and also shows ``new_label``."""
    labels = escaped_label.replace(r"\$", "$").split("\n")
    return "\n".join(dict.fromkeys([*labels, new_label]))


def prepare_axes(
    ax: Axes | None,
    x_label: str,
    y_label: str,
    title: str = "",
    figure_size: tuple[float, float] = DEFAULT_FIGURE_SIZE,
) -> Axes:
    """Label and style ``ax``. If it is None, create the Axes in a new pyplot figure of ``figure_size``."""
    if ax is None:
        from matplotlib import pyplot  # Imported on demand, because it initializes a backend.

        ax = pyplot.figure(figsize=figure_size, layout="constrained").subplots()
    ax.set(xlabel=escape_mathtext(x_label), ylabel=escape_mathtext(y_label))
    set_title(ax, title)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E6E6E6", linewidth=0.8)
    ax.set_axisbelow(True)
    _set_full_value_ticks(ax.xaxis)
    _set_full_value_ticks(ax.yaxis)
    return ax


def _set_full_value_ticks(axis: Axis) -> None:
    if axis.isDefault_majfmt and type(axis.get_major_formatter()) is ScalarFormatter:
        axis.set_major_formatter(FullValueFormatter(useOffset=False))
        axis.isDefault_majfmt = True  # so that dates and categories still get their own formatter


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(escape_mathtext(title), loc="left", y=1, fontsize="medium", fontweight="bold")


def set_linear_y_scale(ax: Axes) -> None:
    ax.set_yscale("linear")
    _set_full_value_ticks(ax.yaxis)
    ax.autoscale(axis="y")


def set_symlog_y_scale(ax: Axes, lower: float, upper: float) -> None:
    """Use a scale that is logarithmic from ``lower`` to ``upper``, and linear from there down to zero."""
    threshold = 10.0 ** math.floor(math.log10(lower))
    decade_count = math.log10(upper) - math.log10(threshold)
    ax.set_yscale("symlog", linthresh=threshold, linscale=max(0.5, decade_count / 6))
    ax.set_ylim(-0.2 * threshold, upper)
    stride = math.ceil(decade_count / 6)
    ticks = threshold * 10.0 ** np.arange(0, decade_count, stride)
    ax.yaxis.set_major_locator(FixedLocator([0, *ticks]))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.yaxis.set_minor_locator(NullLocator())


def set_log_x_scale(ax: Axes) -> None:
    ax.set_xscale("log")
    set_log_ticks(ax.xaxis)


def set_log_y_scale(ax: Axes) -> None:
    ax.set_yscale("log")
    set_log_ticks(ax.yaxis)


def set_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with decimal numbers, which are easier to read and faster to draw than powers."""
    lower, upper = sorted(axis.get_view_interval())
    axis.set_major_locator(_create_log_locator(lower, upper))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def _create_log_locator(lower: float, upper: float) -> Locator:
    """Return a tick locator for the interval. A wider interval gets fewer ticks per decade."""
    if upper > 300 * lower:
        return LogLocator(subs=(1,), numticks=8)
    if upper > 30 * lower:
        return LogLocator(subs=(1, 3), numticks=8)
    if upper > 6 * lower:
        return LogLocator(subs=(1, 2, 5), numticks=8)
    return MaxNLocator(5, steps=(1, 2, 5, 10))


def add_legend(ax: Axes, entries: Sequence[tuple[Any, object]]) -> None:
    """Add a legend of (handle, label) ``entries`` to the right of ``ax``, or inside it if that space is in use."""
    if not entries:
        return
    handles = [handle for handle, _ in entries]
    if _requires_inner_legend(ax):
        text_width = ax.bbox.width / ax.figure.dpi - INNER_LEGEND_PADDING
        line_length = max(8, int(text_width / LEGEND_CHARACTER_WIDTH))
        labels = [escape_mathtext(textwrap.fill(str(label), line_length)) for _, label in entries]
        ax.legend(handles, labels, loc="best", fontsize="small", handlelength=1.4, handletextpad=0.4, labelspacing=0.3)
        return
    labels = [escape_mathtext(label) for _, label in entries]
    ax.legend(
        handles,
        labels,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        ncols=math.ceil(len(entries) / MAX_LEGEND_ROWS),
    )


def _requires_inner_legend(ax: Axes) -> bool:
    """Whether ``ax`` is one of several side by side, in a figure with no layout engine to make space for a legend."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    if isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine | TightLayoutEngine):
        return False
    grid = ax.get_gridspec()
    if grid is not None and grid.ncols > 1:
        return True
    right_margin = Bbox.from_extents(ax.bbox.x1 + 1, ax.bbox.y0, figure.bbox.x1, ax.bbox.y1)
    return any(other.bbox.fully_overlaps(right_margin) for other in figure.axes if other is not ax)


def create_axes_row(axes_count: int, width: float = 5.2, height: float = 3.3) -> tuple[Figure, list[Axes]]:
    """Create a row of Axes. The figure is not registered with pyplot, so a notebook does not display it implicitly."""
    figure = Figure(figsize=(width * axes_count, height), layout="constrained")
    axes_grid = figure.subplots(1, axes_count, squeeze=False)
    return figure, list(axes_grid[0])


def create_axes_column(axes_count: int) -> tuple[Figure, list[Axes]]:
    """Create a column of Axes, wide enough for long legends. The figure is not registered with pyplot."""
    figure = Figure(figsize=(8.4, 3.2 * axes_count), layout="constrained")
    axes_grid = figure.subplots(axes_count, 1, squeeze=False)
    return figure, list(axes_grid[:, 0])


def encode_png(figure: Figure) -> bytes:
    """Encode ``figure`` as a PNG image."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90, metadata={"Software": None})
    return buffer.getvalue()
