import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from mltoolkit.plots import style
from mltoolkit.plots.class_curves import plot_class_curves
from mltoolkit.plots.curves import plot_mean_and_range
from mltoolkit.plots.live import LiveCurves, render_png
from mltoolkit.plots.predictions import plot_boundary, plot_confusion, plot_predicted_vs_actual

LONG_NAMES = [f"Northern European {kind} deciduous woodland" for kind in ("wet", "dry", "mixed")]


def create_fixed_axes():
    figure = Figure(figsize=(10.2, 3.8), dpi=90)
    return figure.add_axes((0.08, 0.13, 0.29, 0.78)), figure.add_axes((0.455, 0.13, 0.34, 0.78))


def is_inside(inner, outer):
    return outer.contains(inner.x0, inner.y0) and outer.contains(inner.x1, inner.y1)


def test_long_class_names_fit_and_stay_distinct():
    ax, _ = create_fixed_axes()
    plot_confusion(np.arange(3), np.arange(3), LONG_NAMES, ax=ax)
    render_png(ax.figure)
    assert is_inside(ax.get_tightbbox(), ax.figure.bbox)
    assert len({label.get_text() for label in ax.get_yticklabels()}) == 3


@pytest.mark.parametrize("values", [[0, 5e6], [-3e26, 3e26], [1e-9, 8e-9], [1e6, 1e6 + 1]])
def test_ticks_show_full_values_without_multiplier(values):
    ax, _ = create_fixed_axes()
    plot_predicted_vs_actual(np.array(values), np.array(values), "USD", ax=ax)
    render_png(ax.figure)
    assert is_inside(ax.get_tightbbox(), ax.figure.bbox)
    for axis in ax.xaxis, ax.yaxis:
        assert axis.get_offset_text().get_text() == ""
        tick_values = [float(label.get_text().replace("−", "-")) for label in axis.get_ticklabels()]
        np.testing.assert_allclose(tick_values, axis.get_ticklocs(), rtol=0, atol=1e-6 * np.ptp(values))


def test_first_live_frame_may_be_all_zero():
    curves = LiveCurves(Figure().subplots(), "loss")
    curves.update_lines({"training": (0, np.zeros(3))}, "Loss")
    assert_curves_visible(curves.ax)


def test_dates_keep_their_formatter():
    ax = style.prepare_axes(Figure().subplots(), "time", "value")
    ax.plot(np.array(["2020-01-01", "2024-01-01"], "datetime64[D]"), [0, 1])
    assert any(label.get_text().startswith("2022") for label in ax.get_xticklabels())


def test_boundary_legend_is_inside_axes_with_a_neighbor():
    ax, _ = create_fixed_axes()
    plot_boundary(np.eye(2), np.arange(2), np.abs, ["x1", "x2"], LONG_NAMES[:2], ax=ax)
    render_png(ax.figure)
    assert is_inside(ax.get_legend().get_window_extent(), ax.bbox)


@pytest.mark.parametrize("width", [6.4, 13])
def test_legends_in_a_row_of_subplots_are_visible(width):
    figure = Figure(figsize=(width, 4))
    curves = [(f"{style.shorten_name(name)} (AUC 0.912)", [0, 0.1, 1], [0, 0.9, 1]) for name in LONG_NAMES]
    for ax in figure.subplots(1, 3):
        plot_class_curves(curves, "x", "y", has_diagonal=True, ax=ax)
    figure.draw_without_rendering()
    assert all(is_inside(ax.get_legend().get_window_extent(), ax.bbox) for ax in figure.axes)


def assert_curves_visible(ax):
    lower, upper = ax.get_ylim()
    for line in ax.lines:
        assert all(lower < y < upper for y in line.get_ydata())


@pytest.mark.parametrize(("other_values", "scale"), [([0, 0], "linear"), ([2, 0.003], "symlog"), ([1, 0], "symlog")])
def test_log_scale_shows_zero_curve(other_values, scale):
    history = pd.DataFrame({"variant": list("aabb"), "epoch": [1, 2, 1, 2], "base_lr": 0.1})
    history["loss"] = [0.0, 0.0, *other_values]
    ax = plot_mean_and_range(history, "loss", "loss", ["a", "b"], log=True, ax=Figure().subplots())
    assert ax.get_yscale() == scale
    assert_curves_visible(ax)


def test_live_curves_follow_zero_and_negative_losses():
    curves = LiveCurves(Figure().subplots(), "loss")
    for losses, scale in ([1, 0], "symlog"), ([0, 0], "linear"), ([1, -5], "linear"), ([1, 0.1], "log"):
        curves.update_lines({"training": (0, np.array(losses, float))}, "Loss")
        assert curves.ax.get_yscale() == scale
        assert_curves_visible(curves.ax)
