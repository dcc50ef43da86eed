import numpy as np
import pytest
from helpers import assert_same_run, get_changed_tensors

import mltoolkit as mt

MODEL = mt.mlp(8, 6, dropout=0.3, batch_norm=True)
MOMENTUM_DECAY_SETTINGS = {"optimizer": mt.SGD(0.01, 0.9, weight_decay=0.1), "epochs": 3}


@pytest.fixture(scope="module")
def trained(boston):
    return mt.train(MODEL, boston, epochs=3).model


def get_changed_layers(before, run):
    return list(dict.fromkeys(name.split(".")[0] for name in get_changed_tensors(before, run.model)))


@pytest.mark.parametrize("train_last", [0, 1, 2, 3, 4, 5, None])
def test_only_the_last_layers_with_parameters_change(trained, boston, train_last):
    names = ["dense1", "batchnorm1", "dense2", "batchnorm2", "dense3"]
    run = mt.train(trained, boston, train_last=train_last, **MOMENTUM_DECAY_SETTINGS)
    assert get_changed_layers(trained, run) == names[-(train_last or 5) :]


def test_head_trains_as_a_linear_model_on_the_inference_output_of_the_frozen_prefix(trained, boston):
    """The frozen prefix applies no dropout, uses no batch statistics, and does not contribute to the clipping norm."""
    trained = trained.with_weights(trained.weights())
    trained.get_leaf_layers()[-2].rate = 0  # the last Dropout belongs to the head, and would be active
    trainer = mt.Trainer(trained, boston, train_last=1, watch="relu2", dtype="float64")
    trainer.step(boston.train.x, boston.train.y)
    x = trainer.outputs["relu2"]
    y = (boston.train.y - boston.train.y.mean()) / boston.train.y.std()
    w = np.r_[trained.weights()["dense3.weight"][:, 0], trained.weights()["dense3.bias"]].astype(float)
    x = np.c_[x, np.ones(len(x))]
    for _ in range(5):
        g = 2 * x.T @ (x @ w - y) / len(y)
        w -= 0.1 * g * min(1, 0.05 / (np.linalg.norm(g) + 1e-6))
    settings = {"optimizer": mt.SGD(0.1), "clip": 0.05, "batch_size": None, "epochs": 5, "dtype": "float64"}
    run = mt.train(trained, boston, train_last=1, **settings)
    np.testing.assert_allclose(
        run.predict(boston.train.x), x @ w * boston.train.y.std() + boston.train.y.mean(), atol=1e-9
    )


def test_frozen_prefix_has_no_gradients_or_saved_tensors(boston):
    class ForwardOnly(mt.Layer):
        def forward(self, x):
            self.x = x
            return x

    trainer = mt.Trainer(mt.Sequential(mt.Dense(8), ForwardOnly(), mt.Dense()), boston, train_last=1)
    trainer.step(boston.train.x, boston.train.y)
    assert [flat.size for flat in trainer.factory.buffer.arrays] == [9] * 4
    assert not any(hasattr(layer, "x") or layer.grads for layer, _ in trainer.factory.partition.prefix)


def test_input_dropout_stays_on_when_nothing_is_frozen(boston):
    with_dropout = mt.train(mt.Sequential(mt.Dropout(0.5), mt.Dense()), boston, epochs=1, train_last=1)
    assert get_changed_tensors(with_dropout.model, mt.train(mt.mlp(), boston, epochs=1).model)


def test_summary_reports_untrained_frozen_layers(trained, boston):
    assert "still random: dense1" in repr(mt.train(MODEL, boston, train_last=1, epochs=1))
    assert "still random" not in repr(mt.train(trained, boston, train_last=1, epochs=1))


def test_train_only_selects_layers_biases_and_unit_fractions(trained, boston):
    run = mt.train(trained, boston, train_only=["dense1", "dense3"], **MOMENTUM_DECAY_SETTINGS)
    assert get_changed_layers(trained, run) == ["dense1", "dense3"]
    changed_names = get_changed_tensors(
        trained, mt.train(trained, boston, train_only="bias", train_last=3, **MOMENTUM_DECAY_SETTINGS).model
    )
    assert changed_names == ["dense2.bias", "batchnorm2.bias", "dense3.bias"]

    one_step_settings = {"optimizer": mt.SGD(0.1), "epochs": 1, "batch_size": None, "dtype": "float64"}
    half_weights = mt.train(trained, boston, train_only={"dense2": 0.5}, **one_step_settings).model.weights()
    full_weights = mt.train(trained, boston, train_only={"dense2": 1}, **one_step_settings).model.weights()
    for name in "dense2.weight", "dense2.bias":
        np.testing.assert_allclose(half_weights[name][..., :3], full_weights[name][..., :3], atol=1e-12)
        np.testing.assert_array_equal(half_weights[name][..., 3:], trained.weights()[name][..., 3:])
    with pytest.raises(ValueError, match="Did you mean 'dense2'"):
        mt.train(trained, boston, train_only="Dense2")


def test_unfrozen_layer_has_a_separate_step_count(boston):
    settings = {"batch_size": None, "train_last": 1, "unfreeze_at": 30, "lr": 0.01, "dtype": "float64"}
    before = mt.train(mt.mlp(8), boston, epochs=30, **settings)
    after = mt.train(mt.mlp(8), boston, epochs=31, **settings)
    assert_same_run(before, mt.train(mt.mlp(8), boston, epochs=30, **settings | {"unfreeze_at": None}))
    step_sizes = {name: abs(w - before.model.weights()[name]) for name, w in after.model.weights().items()}
    # Adam's first step equals the learning rate.
    np.testing.assert_allclose(step_sizes["dense1.weight"], 0.01, rtol=1e-2)
    assert abs(step_sizes["dense2.weight"] - 0.01).max() > 1e-3  # the head kept its moments


def test_fine_tuning_keeps_the_input_scaling_and_replaces_the_head_for_new_targets(digits):
    x = digits.train.x
    y = digits.train.y
    base = mt.train(mt.mlp(32), mt.Dataset(x[y < 6], y[y < 6]), epochs=10).model
    tuned = mt.train(base, mt.Dataset(x[y >= 6], y[y >= 6]), train_last=1, lr=0.01, epochs=20)
    assert set(tuned.predict(x)) == {6, 7, 8, 9}
    assert tuned.evaluate()["accuracy"] > 0.9
    np.testing.assert_array_equal(tuned.model.weights()["dense1.weight"], base.weights()["dense1.weight"])

    shifted = mt.train(base, mt.Dataset(x[y < 6] + 50, y[y < 6]), epochs=0)
    np.testing.assert_array_equal(shifted.predict_proba(x), base.predict_proba(x))
    assert mt.train(base, mt.Dataset(x, y * 1.5), epochs=1).predict(x).shape == (len(x),)
