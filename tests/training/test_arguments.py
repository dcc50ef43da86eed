"""Every argument of a layer, a loss or a Trainer is either used or rejected."""

import numpy as np
import pytest
from helpers import LogCosh, Scale, assert_same_run, assert_same_weights

import mltoolkit as mt

COMPONENTS = [
    value
    for value in vars(mt).values()
    if isinstance(value, type) and issubclass(value, mt.Layer | mt.Loss | mt.Optimizer | mt.Schedule)
]


def run_steps(trainer, data, step_count):
    return [trainer.step(data.train.x, data.train.y) for _ in range(step_count)]


@pytest.mark.parametrize("component", [*COMPONENTS, mt.AllReduce, mt.OneBit, Scale, LogCosh])
def test_unknown_keyword_is_rejected_by_name(component):
    with pytest.raises(TypeError, match="reduction"):
        component(reduction="sum")


def test_positional_argument_of_a_class_without_parameters_is_rejected():
    with pytest.raises(TypeError, match=r"Softmax\(\) takes no arguments; got 0"):
        mt.Softmax(0)


@pytest.mark.parametrize("settings", [{}, {"dtype": "float16"}, {"skip": mt.SkipUpdates()}], ids=str)
def test_float64_results_of_user_classes_are_cast(boston, settings):
    class Float64Identity(mt.Layer):
        def forward(self, x):
            return x.astype(np.float64)

        def input_grad(self, dy):
            return dy.astype(np.float64)

    class Float64MSE(mt.MSE):
        def grad(self, output, target):
            return super().grad(output, target).astype(np.float64)

    model = mt.Sequential(mt.Dense(4), Float64Identity(), mt.Dense())
    run = mt.train(model, boston, loss=Float64MSE(), epochs=2, **settings)
    assert_same_weights(run, mt.train(mt.Sequential(mt.Dense(4), mt.Dense()), boston, epochs=2, **settings))


def test_trainer_applies_max_steps_and_changes(iris):
    settings = {"changes": {1: {"lr": 0.1}, 2: {"train_last": 1}}, "max_steps": 4, "batch_size": None}
    trainer = mt.Trainer(mt.mlp(4), iris, **settings)
    assert run_steps(trainer, iris, 5) == [True] * 4 + [False]
    assert_same_weights(trainer, mt.train(mt.mlp(4), iris, shuffle=False, **settings), 1e-6)


def test_trainer_calls_step_callbacks(iris):
    class StopAtThree(mt.Callback):
        def on_step(self, trainer):
            return trainer.steps == 3

    assert run_steps(mt.Trainer(mt.mlp(), iris, callbacks=[StopAtThree()]), iris, 4) == [True] * 3 + [False]


@pytest.mark.parametrize("kwargs", [{"patience": 3}, {"min_delta": 0.1}, {"shuffle": True}, {"callbacks": [print]}])
def test_trainer_rejects_settings_that_need_epochs(iris, kwargs):
    with pytest.raises(TypeError, match=next(iter(kwargs))):
        mt.Trainer(mt.mlp(), iris, **kwargs)


def test_invalid_change_is_rejected_before_training(iris):
    records = []
    with pytest.raises(ValueError, match="dense9"):
        mt.train(mt.mlp(4), iris, changes={20: {"train_only": "dense9"}}, callbacks=[records.append])
    assert records == []


@pytest.mark.parametrize(
    ("first", "second"), [({"train_last": 1}, {"train_only": "dense1"}), ({"train_only": "dense1"}, {"train_last": 1})]
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_run_that_changes_its_trainable_layers_saves_and_resumes_bitwise(iris, tmp_path, first, second, dtype):
    settings = {"changes": {3: second}, "dtype": dtype, **first}
    mt.train(mt.mlp(6), iris, epochs=2, **settings).save(tmp_path / "run")
    resumed = mt.resume(mt.load(tmp_path / "run"), iris, epochs=4)
    assert_same_run(resumed, mt.train(mt.mlp(6), iris, epochs=4, **settings))


def test_dropout_is_active_before_the_head_and_inactive_in_the_frozen_prefix(iris):
    model = mt.Sequential(mt.Dense(50), mt.Dropout(0.5), mt.Dense(50), mt.Tanh(), mt.Dropout(0.5), mt.Dense())
    trainer = mt.Trainer(model, iris, train_last=1, watch=["dropout1", "dropout2"])
    trainer.step(iris.train.x, iris.train.y)
    assert (trainer.outputs["dropout1"] == 0).mean() == 0
    assert (trainer.outputs["dropout2"] == 0).mean() == pytest.approx(0.5, abs=0.05)


def test_custom_noise_layer_before_the_head_is_active(iris):
    class AddNoise(mt.Layer):
        def forward(self, x):
            if self.training:
                return x + self.noise.uniform(x.shape)
            return x

    trainer = mt.Trainer(
        mt.Sequential(mt.Dense(4), AddNoise(), mt.Dense()), iris, train_last=1, watch=["dense1", "addnoise1"]
    )
    trainer.step(iris.train.x, iris.train.y)
    assert (trainer.outputs["addnoise1"] - trainer.outputs["dense1"]).mean() == pytest.approx(0.5, abs=0.05)


def test_variants_with_different_target_scaling_equal_single_runs():
    x = np.random.RandomState(0).randn(400, 3)
    y = 50 + 10 * x[:, 0]
    y[3] = 123456
    data = mt.Dataset(x, y)
    result = mt.compare(mt.mlp(), data, loss=[mt.MSE(), mt.Huber()], lr=0.02, seeds=1, epochs=5)
    assert_same_weights(result[1], mt.train(mt.mlp(), data, loss=mt.Huber(), lr=0.02, epochs=5))


def test_evaluate_excludes_targets_in_na_values():
    x = np.random.RandomState(0).randn(100, 2)
    y = x[:, 0].copy()
    y[::10] = -200
    model = mt.train(mt.mlp(), mt.Dataset(x, y, na_values=-200), epochs=1).model
    assert model.evaluate(x, y) == model.evaluate(x[y != -200], y[y != -200])


@pytest.mark.parametrize("kwargs", [{"min_delta": 0.1}, {"master": False}, {"checkpoint_every": 2}], ids=str)
def test_setting_without_its_feature_is_rejected(iris, kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        mt.train(mt.mlp(), iris, **kwargs)
