import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt

SETTINGS = {"train_only": "auto", "epochs": 4, "batch_size": 16, "lr": 0.01}


def create_dataset(seed, class_count=2, sign=1, **options):
    x = np.random.RandomState(seed).normal(size=(160, 6))
    return mt.Dataset(sign * x, x[:, :class_count].argmax(axis=1), **options)


@pytest.fixture(scope="module")
def model():
    return mt.train(mt.mlp(32, 32), create_dataset(0), epochs=5, lr=0.01).model


@pytest.fixture(scope="module")
def data():
    return create_dataset(1, sign=-1)


@pytest.fixture(scope="module")
def run(model, data):
    return mt.train(model, data, **SETTINGS)


def assert_equal_weights(first, second):
    np.testing.assert_equal(first.model.weights(), second.model.weights())


def test_run_equals_a_run_with_the_concrete_selection(model, data, run):
    explicit = mt.train(model, data, **SETTINGS | {"train_only": dict(run.settings.train_only)})
    assert_equal_weights(run, explicit)
    assert explicit.selection is None
    assert run.selection.query("selected")["bytes"].item() == explicit.memory


def test_selection_costs_at_most_two_full_runs(model, data, run):
    full_flops = mt.train(model, data, **SETTINGS | {"train_only": None}).work.loc["total", "done"]
    assert full_flops <= run.selection.attrs["full_run_flops"] < 1.2 * full_flops
    assert full_flops < run.selection.attrs["flops"] <= 2 * run.selection.attrs["full_run_flops"]


def test_selection_is_independent_of_test_samples(model, run):
    data = create_dataset(1, sign=-1)
    data.test.y[:] = 1 - data.test.y
    data.source[data.test.rows] = 0
    pd.testing.assert_frame_equal(mt.train(model, data, **SETTINGS).selection, run.selection)


def test_budget_holds_and_a_new_head_trains(model):
    data = create_dataset(2, class_count=3)
    budget = mt.plan(model, data, batch_size=16, train_only={"dense2": 0.5, "dense3": 1}).total
    run = mt.train(model, data, budget=budget, **SETTINGS)
    assert run.selection["bytes"].max() <= budget
    assert run.selection["layers"].str.contains("of the units").any()
    assert run.settings.train_only["dense3"] == 1
    assert len(run.plot_selection().lines) == len(run.selection) + 1


def test_saved_run_keeps_its_table_and_resumes(model, data, run, tmp_path):
    run.save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), data, epochs=6)
    pd.testing.assert_frame_equal(resumed.selection, run.selection)
    expected = mt.train(model, data, **SETTINGS | {"train_only": run.settings.train_only, "epochs": 6})
    assert_equal_weights(resumed, expected)


def test_comparison_varies_auto(model, data, run, tmp_path):
    result = mt.compare(model, data, seeds=1, **SETTINGS | {"train_only": ["auto", None]})
    result.save(tmp_path / "result.safetensors")
    loaded = mt.load(tmp_path / "result.safetensors")
    pd.testing.assert_frame_equal(loaded[0].selection, run.selection)
    assert loaded[1].selection is None


@pytest.mark.parametrize(
    "keywords",
    [{"epochs": 0}, {"max_steps": 1}, {"ensemble": 2}, {"dtype": "bfloat16"}, {"ema_decay": 0.9}, {"patience": 1}],
    ids=str,
)
def test_other_settings_keep_the_cost_limit(model, data, keywords):
    table = mt.train(model, data, **SETTINGS | keywords).selection
    assert table["selected"].sum() == 1
    assert table.attrs["flops"] <= 2 * table.attrs["full_run_flops"]


def test_untrained_network_trains_every_layer(data):
    assert list(mt.train(mt.mlp(8), data, **SETTINGS).settings.train_only) == ["dense1", "dense2"]


@pytest.mark.parametrize(("keywords", "message"), [({"budget": 100}, "smallest"), ({"train_last": 1}, "train_last")])
def test_conflicting_settings_are_refused(model, data, keywords, message):
    with pytest.raises(ValueError, match=message):
        mt.train(model, data, **SETTINGS, **keywords)


def test_validation_split_is_required(model):
    with pytest.raises(ValueError, match="validation"):
        mt.train(model, create_dataset(1, validation=0), **SETTINGS)


def test_plan_trainer_and_changes_refuse_auto(model, data):
    for function in mt.plan, mt.Trainer:
        with pytest.raises(ValueError, match="only train and compare"):
            function(model, data, train_only="auto")
    with pytest.raises(ValueError, match="only train and compare"):
        mt.train(model, data, changes={1: {"train_only": "auto"}})
