import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt

slow = pytest.mark.slow
for_both_rules = pytest.mark.parametrize("carry", [True, False], ids=["carried", "dropped"])


def skip_units(*args, **keywords):
    return mt.SkipUpdates(*args, granularity="unit", **keywords)


class ChangeRecorder(mt.Callback):
    """Records the units of dense1 whose weights change in each step after the first."""

    def __init__(self):
        self.masks = []
        self.previous = None

    def on_step(self, trainer):
        weights = trainer.copy_weights()["dense1.weight"]
        is_changed = np.ones(weights.shape[1], bool)
        if self.previous is not None:
            is_changed = (weights != self.previous).any(0)
        self.masks.append(is_changed)
        self.previous = weights


def assert_same_reports(run, expected):
    pd.testing.assert_frame_equal(run.work, expected.work)
    pd.testing.assert_frame_equal(run.skips, expected.skips)
    np.testing.assert_array_equal(run.history["skipped"], expected.history["skipped"])
    np.testing.assert_equal(run.run_state.unit_updates, expected.run_state.unit_updates)


@for_both_rules
def test_counts_equal_the_changed_weights(boston, carry):
    recorder = ChangeRecorder()
    skip = skip_units(rate=0.8, carry=carry)
    model = mt.mlp(20, activation=mt.Tanh())
    run = mt.train(model, boston, skip=skip, epochs=7, batch_size=8, dtype="float64", callbacks=[recorder])
    masks = np.array(recorder.masks)
    unit_size = run.model.weights()["dense1.weight"].shape[0] + 1
    update_count = masks.sum() * unit_size + 21 * run.steps
    assert run.work.loc["weight_updates", "done"] == update_count
    assert run.work.loc["update", "done"] == update_count * mt.Adam().flops
    assert run.history["skipped"].mean() == pytest.approx(1 - update_count / run.steps / (20 * unit_size + 21))
    np.testing.assert_allclose(run.skips["dense1"], 1 - masks.reshape(7, -1).mean(1))
    assert not run.skips["dense2"].any()

    counts, bin_width, _ = run.run_state.unit_updates["dense1"]
    assert bin_width == 2
    np.testing.assert_array_equal(counts, np.add.reduceat(masks, range(0, run.steps, 2), dtype=int))
    batch_sizes = np.tile(np.diff([*range(0, len(boston.train), 8), len(boston.train)]), 7)
    unit_flops = run.model.get_leaf_layers()[-3].flops() / 20
    dropped_flops = (not carry) * unit_flops * (batch_sizes @ ~masks).sum()
    assert run.work.loc["backward", "full"] - run.work.loc["backward", "done"] == dropped_flops


@for_both_rules
def test_reports_survive_resuming(boston, tmp_path, carry):
    settings = {"skip": skip_units(rate=0.9, carry=carry), "epochs": 4, "changes": {30: {"skip": None}}}
    expected = mt.train(mt.mlp(10, 10), boston, **settings)
    for step_count in 17, 35:
        mt.train(mt.mlp(10, 10), boston, max_steps=step_count, **settings).save(tmp_path / "run")
        mt.resume(mt.load(tmp_path / "run"), boston, epochs=4).save(tmp_path / "resumed")
        assert_same_reports(mt.load(tmp_path / "resumed"), expected)


@pytest.mark.parametrize("skip", [skip_units(rate=0.9), skip_units(0.02, carry=False)], ids=repr)
def test_stacked_runs_report_their_own_counts(boston, tmp_path, skip):
    settings = {"skip": skip, "epochs": 2, "dtype": "float64", "lr": 0.01}
    result = mt.compare(mt.mlp(10), boston, seeds=2, **settings)
    assert result[1].stack_index == 1
    result.save(tmp_path / "comparison")
    for seed in range(2):
        expected = mt.train(mt.mlp(10), boston, seed=seed, **settings)
        assert_same_reports(result[seed], expected)
        assert_same_reports(mt.load(tmp_path / "comparison")[seed], expected)
        assert result.runs["skipped"][seed] == expected.history["skipped"].mean()


@slow
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train_last": 1},
        {"skip": mt.SkipUpdates(rate=0.8, carry=False)},
        {"skip": skip_units(rate=0.9, carry=False)},
        {"skip": skip_units(rate=0.9)},
    ],
    ids=repr,
)
def test_bytes_written_equal_the_swap_file_writes(boston, settings):
    model = mt.mlp(16, 16, activation=mt.Tanh())
    swapped = mt.train(model, boston, epochs=2, swap=mt.Swap("1MB"), **settings)
    shorter = mt.train(model, boston, epochs=1, swap=mt.Swap("1MB"), **settings)
    written = swapped.work.loc["bytes_written", "done"]
    assert (
        written - shorter.work.loc["bytes_written", "done"] == swapped.swap.bytes_written - shorter.swap.bytes_written
    )
    assert mt.train(model, boston, epochs=2, **settings).work.loc["bytes_written", "done"] == written


@for_both_rules
def test_warning_suggests_a_usable_threshold(iris, carry):
    settings = {"epochs": 15, "lr": 0.01}
    with pytest.warns(UserWarning, match="skipped nearly everything"):
        run = mt.train(mt.mlp(16), iris, skip=skip_units(100.0, carry=carry), **settings)
    [warning] = run.warnings
    assert warning in run.diagnose()
    threshold = float(re.search(r"Try threshold=([^,]+)", warning)[1])
    retrained = mt.train(mt.mlp(16), iris, skip=skip_units(threshold, carry=carry), **settings)
    assert not retrained.warnings
    plain_loss = mt.train(mt.mlp(16), iris, **settings).evaluate("train")["loss"]
    assert retrained.evaluate("train")["loss"] < 1.2 * plain_loss < run.evaluate("train")["loss"]
    assert retrained.skips["dense1"].mean() > 0


def test_high_rate_is_not_diagnosed(boston):
    run = mt.train(mt.mlp(32, 32), boston, skip=skip_units(rate=0.99), epochs=10)
    assert run.history["skipped"].mean() > 0.9
    assert not any("skipped" in finding for finding in run.diagnose())


@slow
def test_heat_map_has_a_bounded_size(iris):
    run = mt.train(mt.mlp(1100, 20), iris, skip=skip_units(rate=0.9), epochs=6, batch_size=1)
    counts, bin_width, unit_stride = run.run_state.unit_updates["dense1"]
    assert (bin_width, unit_stride) == (4, 3)
    assert counts.shape == (np.ceil(run.steps / 4), 367)
    assert len(run.plot_unit_updates().figure.axes) == 4  # two panels and their color bars
    assert run.plot_unit_updates("dense2").collections[0].get_array().shape == (20, len(counts))
    with pytest.raises(ValueError, match="layer"):
        run.plot_unit_updates("dense3")
    with pytest.raises(ValueError, match="granularity"):
        mt.train(mt.mlp(4), iris, epochs=1).plot_unit_updates()


@slow
@pytest.mark.parametrize(
    "skip",
    [
        None,
        mt.SkipUpdates(rate=0.8, mode="random"),
        mt.SkipUpdates(rate=0.8, mode="random", carry=False),
        skip_units(rate=0.95),
        skip_units(rate=0.9, carry=False),
    ],
    ids=repr,
)
def test_plan_predicts_the_work(boston, skip):
    model = mt.mlp(40, 20, activation=mt.Tanh())
    run = mt.train(model, boston, skip=skip, batch_size=2, epochs=15)
    expected = mt.plan(model, boston, skip=skip, batch_size=2).work
    pd.testing.assert_frame_equal(run.work[["done", "full"]] / run.steps, expected.iloc[:, :2] * 1.0, rtol=0.06)


@slow
@pytest.mark.parametrize("skip", [None, skip_units(rate=0.9), skip_units(rate=0.9, carry=False)], ids=repr)
def test_plan_predicts_the_bytes_sent(boston, skip):
    pytest.importorskip("mpi4py")
    model = mt.mlp(40, 20, activation=mt.Tanh())
    run = mt.train(model, boston, skip=skip, batch_size=8, epochs=10, workers=2)
    expected = mt.plan(model, boston, skip=skip, batch_size=8, workers=2).work
    assert run.work.loc["bytes_sent", "done"] == run.bytes_sent
    assert run.bytes_sent / run.steps == pytest.approx(expected.loc["bytes_sent", "done"], rel=0.03)
    assert (run.work.loc["bytes_sent", "saved"] == 0) == (skip is None)


@slow
@for_both_rules
def test_plan_predicts_the_peak_memory(boston, carry):
    model = mt.mlp(700, 700)
    settings = {"skip": skip_units(rate=0.99, carry=carry), "batch_size": 8}
    trainer = mt.Trainer(model, boston, **settings)  # imports and caches are excluded from the measurement
    tracemalloc.start()
    trainer = mt.Trainer(model, boston, **settings)
    tracemalloc.reset_peak()
    trainer.factory.monitor.start_epoch(0)
    for _ in range(110):
        trainer.step(boston.train.x[:8], boston.train.y[:8])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert mt.plan(model, boston, **settings).total == pytest.approx(peak, rel=0.08)


@slow
def test_command_line_selects_the_granularity(tmp_path):
    from mltoolkit.cli import main

    path = tmp_path / "run.safetensors"
    main(["train", "iris", "--epochs", "2", "--skip", "0.9", "--granularity", "unit", "--out", str(path)])
    assert repr(mt.load(path).settings.skip) == "SkipUpdates(rate=0.9, granularity='unit')"


@slow
def test_playground_switches_to_units():
    playground = mt.playground("moons", threshold=0.01)
    playground.step()
    assert not playground.heat_map.value
    playground.controls["granularity"].value = "unit"
    playground.step()
    playground.step()
    assert bytes(playground.heat_map.value).startswith(b"\x89PNG")
    assert f"{playground.run.skips['dense2'].iloc[-1]:.0%} of units" in playground.layer_badges.value
    namespace = {}
    exec(playground.code, namespace)
    assert_same_reports(namespace["run"], playground.run)
    playground.controls["granularity"].value = "layer"
    assert not playground.heat_map.value
