import copy

import numpy as np
import pytest
from helpers import Scale, assert_same_weights, get_changed_tensors

import mltoolkit as mt
from mltoolkit.utils.rng import create_rng

RNG = np.random.RandomState(0)
X = RNG.standard_normal((40, 3))
Y = RNG.standard_normal((40, 2))
DATA = mt.Dataset(X, Y, validation=0, test=0, scale=False)
REDUCTIONS = {"max": lambda t: abs(t).max(), "norm": lambda t: np.linalg.norm(t) / np.sqrt(t.size)}


@pytest.mark.parametrize("carry", [False, True])
@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize(("mode", "threshold"), [("gradient", 0.1), ("derivative", 0.05)])
def test_skip_rule_matches_a_reference_implementation(mode, threshold, reduce, carry):
    """The reference is a linear model trained by SGD with momentum, with the same random stream."""
    initial_model = mt.train(mt.mlp(), DATA, epochs=0, dtype="float64").model
    tensors = [w.copy() for w in initial_model.weights().values()]
    velocities = [np.zeros_like(w) for w in tensors]
    accumulated_grads = [0, 0]
    magnitude = REDUCTIONS[reduce]
    rng = create_rng(0, "skip")
    update_count = 0
    for step in range(50):
        start = step % 10 * 4
        x = X[start : start + 4]
        y = Y[start : start + 4]
        dy = (x @ tensors[0] + tensors[1] - y) / 4
        grads = [x.T @ dy + accumulated_grads[0], dy.sum(axis=0) + accumulated_grads[1]]

        should_update = True
        if step >= 2:  # after the warmup
            for g, w in zip(grads, tensors, strict=True):
                ratio = magnitude(g / w)
                if mode == "derivative":
                    ratio = magnitude(dy) * magnitude(x) / magnitude(w)
                if rng.random_sample() >= ratio * 0.02 / threshold:
                    should_update = False

        if should_update:
            update_count += 1
            accumulated_grads = [0, 0]
            for w, v, g in zip(tensors, velocities, grads, strict=True):
                v[...] = 0.5 * v + g
                w -= 0.02 * v
        elif carry:
            accumulated_grads = grads

    skip = mt.SkipUpdates(threshold=threshold, mode=mode, reduce=reduce, warmup=2, carry=carry)
    run = mt.train(initial_model, DATA, optimizer=mt.SGD(0.02, 0.5), skip=skip, epochs=5, batch_size=4, shuffle=False)
    assert 5 < update_count < 48
    assert run.history["skipped"].mean() == pytest.approx(1 - update_count / 50)
    for actual, expected in zip(run.model.weights().values(), tensors, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_skipped_layer_keeps_its_state_and_backpropagates(boston):
    trainer = mt.Trainer(mt.mlp(4), boston, skip=mt.SkipUpdates(rate=0.5, carry=False))
    update_patterns = set()
    for _ in range(40):
        before = copy.deepcopy(trainer.model)
        old_buffers = copy.deepcopy(trainer.factory.buffer.arrays)
        step_counts = [parameters.update_count for parameters in trainer.factory.buffer.layers]
        trainer.step(boston.train.x[:16], boston.train.y[:16])
        is_updated = tuple(
            f"{name}.weight" in get_changed_tensors(before, trainer.model) for name in ("dense1", "dense2")
        )
        update_patterns.add(is_updated)
        for parameters, step_count, was_updated in zip(
            trainer.factory.buffer.layers, step_counts, is_updated, strict=True
        ):
            span = slice(parameters.start, parameters.stop)
            assert parameters.update_count == step_count + was_updated
            assert np.array_equal(old_buffers[2][span], trainer.factory.buffer.arrays[2][span]) != was_updated
    assert len(update_patterns) == 4


@pytest.mark.parametrize("mode", ["gradient", "derivative"])
@pytest.mark.parametrize("warmup", [0, 1])
def test_zero_over_zero_ratio_does_not_block_updates(digits, mode, warmup):
    data = mt.Dataset(digits.train.x.reshape(-1, 64), digits.train.y)  # with columns that are always 0
    run = mt.train(
        mt.mlp(32), data, epochs=2, skip=mt.SkipUpdates(threshold=1e-14, mode=mode, warmup=warmup, carry=False)
    )
    assert_same_weights(run, mt.train(mt.mlp(32), data, epochs=2))


def test_skipped_fractions_are_recorded_by_layer_and_epoch(boston):
    run = mt.train(mt.Sequential(Scale(), mt.Dense(4), mt.Dense()), boston, epochs=3, skip=mt.SkipUpdates())
    assert list(run.skips) == ["scale1", "dense1", "dense2"]
    np.testing.assert_allclose(run.skips.mean(axis=1), run.history["skipped"])


@pytest.mark.parametrize(
    "kwargs",
    [
        {"threshold": 0},
        {"threshold": -1},
        {"rate": 1},
        {"threshold": 1, "rate": 0.5},
        {"mode": "grad"},
        {"reduce": "sum"},
    ],
    ids=str,
)
def test_invalid_arguments_raise(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        mt.SkipUpdates(**kwargs)
