import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import mltoolkit as mt
from mltoolkit.cli import main


@pytest.fixture(scope="module")
def comparison(boston):
    return mt.compare(
        mt.mlp(4),
        boston,
        optimizer=[mt.SGD(), mt.Adam()],
        batch_size=[8, 16, 32, 64, 99, 200],
        lr=[0.01, 30],
        seeds=2,
        epochs=3,
    )


def get_legend_styles(ax):
    return [(line.get_color(), line.get_linestyle()) for line in ax.get_legend().get_lines()]


def test_run_plots_history_on_provided_axes(boston):
    original_rc_params = dict(matplotlib.rcParams)
    run = mt.train(mt.mlp(4), boston, epochs=4)
    _, ax = pyplot.subplots()
    assert run.plot("mae", ax=ax) is ax
    assert ax.get_ylabel() == r"MAE (\$1000s)"
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), run.history["val_mae"])
    assert dict(matplotlib.rcParams) == original_rc_params


def test_twelve_variants_have_distinct_styles_that_match_across_plots(comparison):
    curve_styles = get_legend_styles(comparison.plot())[:12]
    sensitivity_styles = get_legend_styles(comparison.plot_sensitivity())[:12]
    assert curve_styles == sensitivity_styles
    assert len(set(curve_styles)) == 12


def test_legends_do_not_overlap_axes(comparison):
    figure = comparison.figure()
    figure.draw_without_rendering()
    for ax in figure.axes:
        assert not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())
    assert not pyplot.get_fignums()


def test_user_text_is_escaped_in_plots_and_html():
    name = r"_<b>$\bad{$"
    features = pd.DataFrame({name: np.linspace(0, 1, 30)})
    targets = pd.Series(np.linspace(0, 2, 30), name=name)
    data = mt.Dataset(features, targets)
    comparison = mt.compare({name: mt.mlp()}, data, seeds=1, epochs=2)
    ax = comparison.plot("val_mae")
    ax.figure.draw_without_rendering()
    assert ax.get_legend().get_texts()[0].get_text().startswith(r"_<b>\$\bad{\$")
    for html in data._repr_html_(), comparison._repr_html_():
        assert "_&lt;b&gt;" in html
        assert "_<b>" not in html


def test_compare_command_prints_table_and_does_not_overwrite_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        assert main(["compare", "boston", "--epochs", "2", "--seeds", "2"]) == 0
    captured = capsys.readouterr()
    assert "RMSprop" in captured.out
    assert "linear (ridge)" in captured.out
    assert not captured.err
    assert {path.name for path in tmp_path.iterdir()} == {"boston-comparison.png", "boston-comparison-2.png"}
    assert main(["compare", "bostn"]) == 1
    assert "Did you mean 'boston'" in capsys.readouterr().err
