import gzip
import re
import tracemalloc

import numpy as np
import pytest
from cases import OPTIMIZERS
from helpers import Scale, assert_same_run, assert_same_weights, measure_peak_bytes

import mltoolkit as mt
from mltoolkit.utils import resources


@pytest.fixture(scope="module")
def fashion():
    return mt.load_dataset("fashion_mnist")


@pytest.mark.parametrize("mode", ["derivative", "gradient", "random"])
@pytest.mark.parametrize("reduce", ["norm", "max"])
@pytest.mark.parametrize("rate", [0.25, 0.75])
def test_skip_rate_is_reached_in_every_layer(digits, mode, reduce, rate):
    run = mt.train(
        mt.mlp(16, batch_norm=True), digits, epochs=15, skip=mt.SkipUpdates(rate=rate, mode=mode, reduce=reduce)
    )
    np.testing.assert_allclose(run.skips.mean(), rate, atol=0.05)


@pytest.mark.parametrize("name", sorted({name for name, _ in OPTIMIZERS}))
@pytest.mark.slow
def test_default_skipping_keeps_accuracy_with_every_optimizer(digits, name):
    optimizer = getattr(mt, name)()
    result = mt.compare(
        mt.mlp(128), digits, optimizer=optimizer, lr=optimizer.lr, skip=[None, mt.SkipUpdates()], seeds=3, epochs=30
    )
    baseline_accuracy, skipping_accuracy = result.summary["test_accuracy"]
    assert skipping_accuracy > baseline_accuracy - 0.01
    assert result.summary["skipped"][1] > 0.45


@pytest.mark.parametrize("batch_size", [1, 7, 50, 300])
def test_buffered_batches_equal_accumulated_gradients(boston, batch_size):
    class UnbufferedDense(mt.Dense):
        """A subclass does not inherit the capability flags, so its gradients are computed at every step."""

    settings = {
        "skip": mt.SkipUpdates(rate=0.9, mode="random"),
        "batch_size": batch_size,
        "epochs": 3,
        "dtype": "float64",
    }
    buffered = mt.train(mt.Sequential(mt.Dense(120), mt.Tanh(), mt.Dense(1)), boston, **settings)
    accumulated = mt.train(mt.Sequential(UnbufferedDense(120), mt.Tanh(), UnbufferedDense(1)), boston, **settings)
    for actual, expected in zip(buffered.model.weights().values(), accumulated.model.weights().values(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_skipped_updates_are_not_computed_and_are_reported(boston):
    call_counts = {"gradients": 0, "updates": 0}

    class CountingScale(Scale):
        def param_grads(self, dy):
            call_counts["gradients"] += 1
            super().param_grads(dy)

    class CountingSGD(mt.Optimizer):
        def update(self, w, g, lr, t):
            call_counts["updates"] += 1
            w -= lr * g

    data = mt.Dataset(np.linspace(0, 1, 100), np.linspace(0, 2, 100), validation=0, test=0)
    run = mt.train(
        CountingScale(),
        data,
        optimizer=CountingSGD(),
        skip=mt.SkipUpdates(rate=0.75, carry=False),
        batch_size=1,
        epochs=4,
    )
    assert call_counts["gradients"] == call_counts["updates"] == round(400 * (1 - run.history["skipped"].mean()))
    saved = 1 - call_counts["updates"] / 400
    np.testing.assert_allclose(run.work["saved"][:3], [0, saved, saved])
    assert not mt.train(mt.mlp(4), boston, epochs=2).work["saved"].any()


@pytest.mark.parametrize("mode", ["derivative", "gradient"])
def test_excessive_threshold_warns_and_suggests_a_lower_one(digits, mode):
    with pytest.warns(UserWarning, match="skipped nearly everything") as caught:
        mt.train(mt.mlp(32), digits, epochs=6, skip=mt.SkipUpdates(threshold=1, mode=mode, carry=False))
    suggested_threshold = float(re.search(r"Try threshold=([^,]+),", str(caught[0].message))[1])
    run = mt.train(
        mt.mlp(32), digits, epochs=6, skip=mt.SkipUpdates(threshold=suggested_threshold, mode=mode, carry=False)
    )
    assert run.history["skipped"].mean() < 0.75


def test_frozen_prefix_is_cached_across_epochs_and_runs_within_the_budget(digits):
    batch_sizes = []

    class RecordingReLU(mt.ReLU):
        def forward(self, x):
            if len(x) > 2:  # building and planning pass two samples
                batch_sizes.append(len(x))
            return super().forward(x)

    trained = mt.train(mt.mlp(32, activation=RecordingReLU()), digits, epochs=1, dtype="float64").model
    batch_sizes.clear()
    result = mt.compare(trained, digits, train_last=1, optimizer=[mt.SGD(), mt.Adam()], seeds=2, epochs=3, lr=1e-3)
    assert sum(batch_sizes) == len(digits.train) + len(digits.validation)

    plan = mt.plan(trained, digits, train_last=1)
    tight_settings = {"train_last": 1, "budget": plan.total + plan.cache - 1}
    assert plan.cached
    assert not mt.plan(trained, digits, **tight_settings).cached
    batch_sizes.clear()
    uncached = mt.train(trained, digits, epochs=3, **tight_settings)
    assert sum(batch_sizes) == 3 * (len(digits.train) + len(digits.validation))
    assert_same_run(uncached, result[2], 1e-9)
    assert uncached.work.loc["forward", "saved"] == 0
    assert result[2].work.loc["forward", "saved"] > 0.5


def test_plan_matches_manual_counts(boston):
    table = mt.plan(mt.mlp(8, 4), boston, train_last=2, batch_size=10).table.set_index("layer")
    assert table.loc["dense1", "parameters":].tolist() == [104, 0, 10 * (2 * 96 + 8), 0, 0, 416, 0, 0, 0]
    assert table.loc["dense2", "parameters":].tolist() == [36, 36, 680, 680, 360, 144, 144, 288, 320]
    assert table.loc["dense3", "backward_flops"] == 2 * table.loc["dense3", "forward_flops"]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (mt.mlp(512, 128), {"batch_size": 1}),
        (mt.mlp(256, 128), {"batch_size": 128}),
        (mt.mlp(256, 128), {"batch_size": 128, "train_last": 1}),
        (mt.mlp(512, 512), {"batch_size": 2048, "optimizer": mt.SGD()}),
        (mt.mlp(512, 512), {"batch_size": 1024, "train_last": 2, "dtype": "float64"}),
        (mt.mlp(400, 400, dropout=0.1, batch_norm=True, activation=mt.GELU()), {"batch_size": 512}),
        (mt.mlp(512), {"batch_size": 32, "train_only": "bias"}),
        (mt.mlp(512), {"batch_size": 32, "train_only": {"dense1": 0.25}}),
        (mt.mlp(512), {"batch_size": 32, "skip": mt.SkipUpdates(rate=0.9), "steps": 60}),
    ],
    ids=str,
)
def test_the_plan_is_within_15_percent_of_a_traced_step(fashion, model, settings):
    plan_settings = {name: value for name, value in settings.items() if name != "steps"}
    planned_bytes = mt.plan(model, fashion, **plan_settings).total
    assert planned_bytes == pytest.approx(measure_peak_bytes(model, fashion, **settings), rel=0.15)


def test_training_the_last_layer_needs_under_a_third_of_the_memory(fashion):
    last_layer_bytes = measure_peak_bytes(mt.mlp(256, 128), fashion, batch_size=128, train_last=1)
    all_layers_bytes = measure_peak_bytes(mt.mlp(256, 128), fashion, batch_size=128, train_last=None)
    assert last_layer_bytes < all_layers_bytes / 3


def test_budget_reports_the_largest_train_last(digits):
    model = mt.mlp(128, 64)
    totals = [mt.plan(model, digits, train_last=last).total for last in (1, 2, 3)]
    plans = [mt.plan(model, digits, budget=budget) for budget in (totals[0] - 1, *totals)]
    assert [plan.largest_train_last for plan in plans] == [None, 1, 2, 3]
    assert not mt.plan(model, digits, budget="256KB").fits
    assert mt.plan(model, digits, budget="0.5 MiB").fits
    assert "No train_last fits" in repr(mt.plan(model, digits, budget="1kb"))
    with pytest.raises(ValueError, match="largest that fits is train_last=2"):
        mt.train(model, digits, budget=totals[1])
    with pytest.raises(ValueError, match="256KB"):
        mt.plan(model, digits, budget="plenty")


def test_planning_and_budgets_change_no_result(boston):
    model = mt.mlp(8, dropout=0.2, batch_norm=True)
    assert_same_weights(mt.train(model, boston, epochs=2, budget="1GB"), mt.train(model, boston, epochs=2))


def test_cost_plots_match_their_tables(digits):
    result = mt.compare(mt.mlp(16), digits, train_last=[1, None], skip=mt.SkipUpdates(), lr=0.01, seeds=2, epochs=3)
    np.testing.assert_array_equal(result[2].plot_skips().images[0].get_array(), result[2].skips.T)
    plotted_points = [line.get_xydata()[0] for line in result.plot_tradeoff("memory").lines]
    np.testing.assert_allclose(plotted_points, result.summary[["memory", "test_accuracy"]])
    plan = mt.plan(mt.mlp(16), digits)
    assert sum(bar.get_width() for bar in plan.plot().patches) == plan.table.filter(like="bytes").to_numpy().sum()


def test_fashion_subset_is_balanced_and_converted_to_float_in_batches(fashion):
    assert np.bincount(fashion.train.y).tolist() == [650] * 10
    assert fashion.train.x.dtype == np.uint8
    large_dataset = mt.Dataset(np.tile(fashion.train.x, (4, 1, 1, 1)), np.tile(fashion.train.y, 4))
    tracemalloc.start()
    mt.train(mt.mlp(8), large_dataset, epochs=1, batch_size=256).predict(large_dataset.source)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < large_dataset.source.size / 2


def test_read_idx_keeps_the_published_test_split_and_rejects_corrupt_files(tmp_path):
    with pytest.raises(FileNotFoundError, match="train-images"):
        mt.read_idx(tmp_path)
    for path in (resources.get_resource_directory("datasets") / "fashion_mnist").glob("*.gz"):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(
        bytes([0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 28, 0, 0, 0, 28]) + b"\7" * 1568
    )
    (tmp_path / "t10k-labels.idx1-ubyte").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 2, 9, 4]))
    data = mt.read_idx(tmp_path, validation=0)
    assert len(data.train) == 10_000
    assert data.test.y.tolist() == [9, 4]
    assert (data.test.x == 7).all()
    for corrupt_content in gzip.compress(bytes([0, 0, 8, 1, 9, 9, 9, 9])), b"not gzip":
        (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(corrupt_content)
        with pytest.raises(ValueError, match="train-labels"):
            mt.read_idx(tmp_path)
