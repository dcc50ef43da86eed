"""The plot of a time series and its forecasts."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from mltoolkit.plots import style


def plot_forecast(curves: pd.DataFrame, target_name: str, title: str, *, ax: Axes | None = None) -> Axes:
    """Plot the columns "actual", "model" and "naive" against the index. The legend gives each forecast's MAE."""
    times = curves.index
    time_label = str(times.name or "time")
    if isinstance(times, pd.DatetimeIndex):
        times = times.tz_localize(None)
    elif isinstance(times, pd.TimedeltaIndex):
        times = times.total_seconds()
        time_label += " (s)"
    ax = style.prepare_axes(ax, style.wrap_label(time_label), style.wrap_label(target_name), title, (8.0, 3.6))
    (actual_line,) = ax.plot(times, curves["actual"], color="black", linewidth=1.2)
    entries = [(actual_line, "actual")]
    for name, color, line_style in ("naive", style.COLORS[4], ":"), ("model", style.COLORS[0], "-"):
        (line,) = ax.plot(times, curves[name], color=color, linestyle=line_style, linewidth=1.2)
        mean_error = (curves[name] - curves["actual"]).abs().mean()
        entries.append((line, f"{name} (MAE {mean_error:.3g})"))
    if isinstance(times, pd.DatetimeIndex):
        locator = AutoDateLocator(maxticks=8)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    style.add_legend(ax, entries)
    return ax
