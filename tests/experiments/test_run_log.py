"""Overlays and the run log."""

import pytest

import mltoolkit as mt
from mltoolkit.experiments.run_log import list_runs, prepare_log_directory, save_to_log
from mltoolkit.results.run_plots import plot_runs


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("metric", ["loss", "accuracy"])
def test_overlay_covers_both_runs(iris, metric):
    first = mt.train(mt.mlp(8), iris, epochs=20, lr=0.1)
    second = mt.train(mt.mlp(8), iris, epochs=3, lr=0.001)
    ax = second.plot(metric, ax=first.plot(metric))
    for line in ax.get_lines():
        assert ax.get_ylim()[0] <= min(line.get_ydata()) <= max(line.get_ydata()) <= ax.get_ylim()[1]
    assert ax.get_xlim()[1] >= 20
    colors = [line.get_color() for line in ax.get_lines()]
    assert colors[0] == colors[1] != colors[2] == colors[3]
    assert get_legend_labels(ax)[::2] == ["lr=0.1, epochs=20: training", "lr=0.001, epochs=3: training"]


def test_logged_results_are_listed_and_plotted(iris, tmp_path):
    runs = [mt.train(mt.mlp(4), iris, epochs=2, log_directory=tmp_path, note="é\n$x$") for _ in range(2)]
    comparison = mt.compare(mt.mlp(4), iris, lr=[0.01, 0.1], seeds=1, epochs=2)
    save_to_log(comparison, prepare_log_directory(tmp_path, None), None)
    table = list_runs(tmp_path)
    assert list(table["path"]) == [str(result.log_path) for result in [*runs, comparison]]
    assert list(table["note"]) == ["é\n$x$", "é\n$x$", ""]
    assert list(table["kind"]) == ["run", "run", "comparison"]
    assert table["test_loss"][0] == runs[0].evaluate()["loss"]
    assert table["val_loss"][2] == pytest.approx(comparison.best.evaluate("validation")["loss"], rel=1e-4)
    for source in table, table["path"], runs, {"a": runs[0], "b": runs[1].log_path}:
        assert len(set(get_legend_labels(plot_runs(source)))) == 2 * len(source)
    assert len(plot_runs(table.iloc[0]).get_lines()) == 2
    (tmp_path / "damaged.safetensors").write_bytes(b"123")
    assert list(list_runs(tmp_path)["status"]).count("unreadable") == 1


def test_invalid_arguments_are_refused_before_training(iris, tmp_path):
    (tmp_path / "file").touch()
    epoch_rows = []
    with pytest.raises(OSError, match="log_directory"):
        mt.train(mt.mlp(), iris, log_directory=tmp_path / "file", callbacks=epoch_rows.append)
    with pytest.raises(ValueError, match="log_directory"):
        mt.train(mt.mlp(), iris, note="text", callbacks=epoch_rows.append)
    assert not epoch_rows
    assert list_runs(tmp_path).empty


def test_failed_save_returns_the_run(iris, tmp_path):
    directory = tmp_path / "runs"
    with pytest.warns(UserWarning, match="log_directory"):
        run = mt.train(mt.mlp(), iris, epochs=1, log_directory=directory, callbacks=lambda row: directory.rmdir())
    assert run.status == "finished"
    assert run.log_path is None
