import io
import sys

import numpy as np
import pytest
from helpers import assert_same_run

import mltoolkit as mt
from mltoolkit.cli import main


def test_confusion_matrix_and_misclassified_images_match_predictions(digits):
    run = mt.train(mt.mlp(8), digits, epochs=2)
    predicted = run.predict(digits.test.x)
    expected = np.zeros((10, 10))
    np.add.at(expected, (digits.test.y, predicted), 1)
    np.testing.assert_array_equal(run.plot_confusion().images[0].get_array(), expected)
    ax = run.plot_mistakes(count=5)
    assert len(ax.images) == 5
    assert ax.get_title("left").startswith(f"{(predicted != digits.test.y).sum()} of 360")
    with pytest.raises(ValueError, match="plot_confusion"):
        run.plot_residuals()


def test_residuals_are_in_the_targets_units(boston):
    run = mt.train(mt.mlp(8), boston, epochs=2)
    np.testing.assert_allclose(run.plot_residuals().lines[0].get_ydata(), boston.test.y - run.predict(boston.test.x))


def test_the_boundary_has_the_predicted_class_at_each_corner():
    run = mt.train(mt.mlp(16), mt.load_dataset("xor"), lr=0.01)
    pixels = np.asarray(run.plot_boundary().images[0].get_array(), int)
    is_blue = pixels[..., 2] > pixels[..., 0]
    assert is_blue[10, 10]
    assert is_blue[-10, -10]
    assert not is_blue[10, -10]
    assert not is_blue[-10, 10]


def flatten_first_layer(run):
    weight, bias, *_ = run.model.weights().values()
    return np.concatenate([weight.ravel(), bias.ravel()])


def test_gradient_norms_and_update_ratios_of_one_sgd_step(boston):
    settings = {"optimizer": mt.SGD(0.1), "batch_size": None, "dtype": "float64"}
    before = mt.train(mt.mlp(4), boston, epochs=0, **settings)
    after = mt.train(mt.mlp(4), boston, epochs=1, **settings)
    initial_parameters = flatten_first_layer(before)
    update_norm = np.linalg.norm(flatten_first_layer(after) - initial_parameters)
    assert after.plot_gradients().lines[0].get_ydata() == pytest.approx([update_norm / 0.1])
    assert after.plot_updates().lines[0].get_ydata() == pytest.approx(
        [update_norm / np.linalg.norm(initial_parameters)]
    )


def test_gradient_descent_in_the_ravine_follows_its_closed_form():
    path = mt.plot_paths([mt.SGD(0.09), mt.SGD(5.0)], steps=20).lines[0].get_xydata()
    np.testing.assert_allclose(path, np.array([-4, 1]) * np.array([0.91, -0.8]) ** np.arange(21)[:, None])


def test_lr_range_test_suggests_a_learning_rate_that_converges(digits):
    result = mt.lr_range_test(mt.mlp(32), digits, optimizer=mt.SGD())
    assert result.table["lr"].is_monotonic_increasing
    assert len(result.plot().lines) == 2
    assert mt.train(mt.mlp(32), digits, optimizer=mt.SGD(result.suggested), epochs=10).evaluate()["accuracy"] > 0.93


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_bar_is_written_to_a_terminal_but_not_to_a_pipe(boston, monkeypatch, is_terminal):
    output = io.StringIO()
    output.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", output)
    monkeypatch.setattr("mltoolkit.results.progress.INITIAL_DELAY_SECONDS", 0)
    assert_same_run(mt.train(mt.mlp(4), boston, epochs=3), mt.train(mt.mlp(4), boston, epochs=3, progress=False))
    assert ("epoch 1 of 3" in output.getvalue()) == bool(output.getvalue()) == is_terminal


def test_lab_does_not_overwrite_existing_notebooks(tmp_path):
    assert main(["lab", str(tmp_path), "--copy-only"]) == 0
    first, second, *_ = sorted(tmp_path.iterdir())
    first.write_text("edited notebook")
    second.unlink()
    assert main(["lab", str(tmp_path), "--copy-only"]) == 0
    assert first.read_text() == "edited notebook"
    assert second.exists()
