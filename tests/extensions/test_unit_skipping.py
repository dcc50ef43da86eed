import tracemalloc

import numpy as np
import pytest
from helpers import assert_same_run

import mltoolkit as mt

slow = pytest.mark.slow


def skip_units(*args, **keywords):
    return mt.SkipUpdates(*args, granularity="unit", **keywords)


def assert_close_weights(run, expected_run, tolerance=1e-9):
    for name, expected in expected_run.model.weights().items():
        np.testing.assert_allclose(run.model.weights()[name], expected, atol=tolerance, err_msg=name)


def create_branching_network():
    inputs = mt.Input()
    shared = mt.Dense(6)
    hidden = mt.Tanh()(mt.Dense(6)(mt.Flatten()(inputs)))
    return mt.Graph(inputs, mt.Dense()(mt.Add()(hidden, shared(mt.Tanh()(shared(hidden))))))


IMAGES = np.random.default_rng(0).normal(size=(60, 2, 6, 6))
TOKENS = np.random.default_rng(0).integers(0, 12, (60, 7))
CASES = {
    "dense": (mt.mlp(12, 8, batch_norm=True), IMAGES),
    "graph": (create_branching_network(), IMAGES),
    "convolutions": (
        mt.Sequential(
            mt.Conv2d(6, (3, 2), bias=False), mt.DepthwiseConv2d(2), mt.PointwiseConv2d(5), mt.Flatten(), mt.Dense()
        ),
        IMAGES,
    ),
    "tokens": (
        mt.Sequential(mt.Embedding(14, 4), mt.Dense(5), mt.Conv1d(6, 3), mt.GlobalMaxPool(), mt.Dense()),
        TOKENS,
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    model, x = CASES[request.param]
    return model, mt.Dataset(x, np.arange(60) % 3, task="classification", split="random")


for_both_rules = pytest.mark.parametrize("carry", [True, False], ids=["carried", "dropped"])
SETTINGS = {"epochs": 2, "batch_size": 5, "dtype": "float64"}


@for_both_rules
def test_rate_zero_equals_plain_training(case, carry):
    settings = SETTINGS | {"optimizer": mt.AdamW(0.01).with_groups({"bias": {"lr_scale": 0.5}}), "clip": 0.5}
    assert_close_weights(mt.train(*case, skip=skip_units(rate=0, carry=carry), **settings), mt.train(*case, **settings))


@pytest.mark.parametrize("carry", [True, False])
@pytest.mark.parametrize(
    "optimizer",
    [
        mt.SGD(0.05, 0.9),
        mt.Adagrad(),
        mt.Adadelta(),
        mt.RMSprop(),
        mt.Adam(0.01, amsgrad=True),
        mt.AdamW(0.01),
        mt.Adamax(),
        mt.NAdam(),
        mt.RAdam(),
        mt.Lion(),
    ],
    ids=repr,
)
def test_threshold_rule_equals_an_optimizer_for_each_unit(optimizer, carry):
    """The reference is a linear model in which each unit has its own state and update count."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3))
    y = rng.normal(size=(40, 4)) * [0.2, 0.5, 1, 2]
    data = mt.Dataset(x, y, validation=0, test=0, scale=False)
    settings = {"optimizer": optimizer, "batch_size": 2, "shuffle": False, "dtype": "float64"}
    initial = mt.train(mt.Dense(), data, epochs=0, **settings).model.weights()
    run = mt.train(mt.Dense(), data, epochs=1, skip=skip_units(0.6, carry=carry, warmup=0), **settings)

    update_counts = []
    for unit in range(4):
        w = np.append(initial["dense1.weight"][:, unit], 0)
        slots = [np.zeros(4) for _ in optimizer.slots]
        gradient_sum = np.zeros(4)
        score = waited_steps = t = 0
        for batch_x, batch_y in zip(np.split(np.c_[x, np.ones(40)], 20), np.split(y[:, unit], 20), strict=True):
            dy = 2 * (batch_x @ w - batch_y) / 8
            gradient_sum += dy @ batch_x
            score += dy @ dy
            waited_steps += 1
            should_update = score**0.5 >= 0.6
            if should_update:
                t += 1
                optimizer.update(w, gradient_sum / waited_steps**0.25, optimizer.lr * waited_steps**0.25, t, *slots)
            if should_update or not carry:
                gradient_sum[:] = score = waited_steps = 0
        weights = run.model.weights()
        np.testing.assert_allclose(np.append(weights["dense1.weight"][:, unit], weights["dense1.bias"][unit]), w, 1e-9)
        update_counts.append(t)
    assert len(set(update_counts)) > 2


def test_dropped_step_changes_only_the_units_with_the_largest_output_gradient(digits):
    trainer = mt.Trainer(mt.mlp(40, activation="tanh"), digits, skip=skip_units(rate=0.9, carry=False, warmup=0))
    before = trainer.snapshot()
    x = digits.train.x[:8]
    y = digits.train.y[:8]
    hidden = trainer.model.compute_layer_output(x, "tanh1")
    dy = (trainer.model.predict_proba(x) - np.eye(10)[y]) @ before["dense2.weight"].T * (1 - hidden**2)
    trainer.step(x, y)
    after = trainer.snapshot()
    expected = sorted(np.argsort(-np.square(dy).sum(axis=0))[:4])
    assert np.flatnonzero((after["dense1.weight"] != before["dense1.weight"]).any(axis=0)).tolist() == expected
    assert np.flatnonzero(after["dense1.bias"]).tolist() == expected
    assert (after["dense2.weight"] != before["dense2.weight"]).all()  # a small output layer always updates


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        (skip_units(rate=0.9), {"dtype": "float32"}),
        (skip_units(rate=0.7, carry=False, mode="random"), {"dtype": "float16"}),
        (skip_units(0.05), {"train_last": 2, "unfreeze_at": 1}),
        (None, {"changes": {3: {"skip": skip_units(rate=0.8)}, 14: {"skip": None}}}),
    ],
)
def test_resumed_run_is_bitwise_identical(case, rule, settings, tmp_path):
    settings = SETTINGS | settings | {"skip": rule}
    mt.train(*case, max_steps=11, **settings).save(tmp_path / "run")
    assert_same_run(mt.resume(mt.load(tmp_path / "run"), case[1], epochs=2), mt.train(*case, **settings))


def test_changing_the_layout_keeps_the_optimizer_state(case):
    changes = {3: {"skip": skip_units(rate=0)}, 9: {"skip": None}}
    assert_close_weights(mt.train(*case, changes=changes, **SETTINGS), mt.train(*case, **SETTINGS))


@pytest.mark.parametrize("rule", [skip_units(rate=0.8), skip_units(rate=0.6, carry=False, mode="random")], ids=repr)
def test_stacked_runs_equal_single_runs(case, rule):
    result = mt.compare(*case, skip=rule, seeds=2, lr=[0.003, 0.01], **SETTINGS)
    assert max(run.stack_index for run in result) > 0
    for run in result[0], result[3]:
        assert_close_weights(run, mt.train(*case, skip=rule, seed=run.settings.seed, lr=run.settings.lr, **SETTINGS))


@for_both_rules
def test_swapped_run_equals_the_run_in_memory(case, carry, tmp_path):
    settings = SETTINGS | {"skip": skip_units(rate=0.8, carry=carry)}
    mt.train(*case, swap=mt.Swap("6KB"), max_steps=11, **settings).save(tmp_path / "run")
    run = mt.resume(mt.load(tmp_path / "run", swap=mt.Swap("6KB")), case[1], epochs=2)
    assert_close_weights(run, mt.train(*case, **settings), 1e-7)


@slow
@for_both_rules
def test_two_workers_equal_one_process_and_resume(case, carry):
    pytest.importorskip("mpi4py")
    settings = SETTINGS | {"skip": skip_units(rate=0.8, carry=carry), "optimizer": mt.SGD(0.05, 0.9)}
    model, data = case
    if any(layer.buffer_shapes for layer in mt.train(model, data, epochs=0).model.get_leaf_layers()):
        model = mt.mlp(12, 8)  # BatchNorm normalizes each shard separately
    partial_run = mt.train(model, data, workers=2, distribute_after=10, max_steps=11, **settings)
    expected = mt.train(model, data, **settings)
    assert_close_weights(mt.resume(partial_run, data, epochs=2), expected)
    assert_close_weights(mt.resume(partial_run, data, epochs=2, workers=1), expected)


@pytest.mark.parametrize("settings", [{"ema_decay": 0.9}, {"optimizer": mt.ScheduleFreeAdamW()}], ids=str)
def test_averaged_weights_of_a_unit_that_never_updates_are_its_initial_weights(iris, settings):
    run = mt.train(mt.mlp(40), iris, skip=skip_units(rate=0.99, warmup=0, carry=False), max_steps=8, **settings)
    initial = mt.train(mt.mlp(40), iris, epochs=0).model.weights()["dense1.weight"]
    assert (run.model.weights()["dense1.weight"] == initial).all(axis=0).sum() >= 37


def test_dropping_allocates_no_gradient_array():
    data = mt.Dataset(np.random.default_rng(0).normal(size=(8, 1000)), np.arange(8.0) / 3, validation=0, test=0)
    sizes = []
    for rule in None, skip_units(rate=0.9, carry=False):
        tracemalloc.start()
        trainer = mt.Trainer(mt.mlp(500), data, optimizer=mt.SGD(1e-4), skip=rule)
        tracemalloc.reset_peak()
        trainer.step(data.train.x, data.train.y)
        sizes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert sizes[0] - sizes[1] > 0.75 * 4 * 1000 * 500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": mt.Muon()}, "elementwise"),
        ({"train_only": "bias"}, "entire weight"),
        ({"workers": 2, "exchange": mt.OneBit()}, "OneBit"),
    ],
)
def test_unsupported_settings_are_refused(iris, settings, message):
    with pytest.raises(ValueError, match=message):
        mt.train(mt.mlp(8), iris, skip=skip_units(), **settings)
