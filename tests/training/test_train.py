import copy
import math
import signal
import subprocess
import sys

import numpy as np
import pytest
from cases import LOSSES, OPTIMIZERS
from helpers import LogCosh, NormalizedSGD, Scale, assert_same_run, assert_same_weights, get_changed_tensors

import mltoolkit as mt

MLP_WITH_DROPOUT_AND_NORM = mt.mlp(8, activation=mt.GELU(), dropout=0.2, batch_norm=True)


def test_boston_error_over_ten_splits():
    runs = [mt.train(mt.mlp(64, 64), mt.load_dataset("boston", seed=seed), epochs=100) for seed in range(10)]
    assert np.mean([run.evaluate()["mae"] for run in runs]) <= 2.5


def test_boston_beats_the_mean_baseline_with_onert_micro_settings():
    data = mt.load_dataset("boston", validation=0)
    assert (len(data.train), len(data.test)) == (404, 102)
    mae = mt.train(mt.mlp(64, 64), data, optimizer=mt.Adam(0.1), epochs=30).evaluate()["mae"]
    mean_baseline_mae = np.abs(data.test.y - data.train.y.mean()).mean()  # about 6.5; onert-micro accepts 10
    assert mae < 0.7 * mean_baseline_mae


def test_digits_accuracy():
    runs = [mt.train(mt.mlp(128), mt.load_dataset("digits", seed=seed), epochs=30, seed=seed) for seed in range(5)]
    assert np.mean([run.evaluate()["accuracy"] for run in runs]) >= 0.965


def test_a_linear_model_finds_the_least_squares_solution(boston):
    run = mt.train(mt.mlp(), boston, optimizer=mt.SGD(0.1, 0.9), batch_size=None, epochs=500, dtype="float64")
    x = np.c_[boston.train.x, np.ones(len(boston.train))]
    np.testing.assert_allclose(run.predict(boston.train.x), x @ np.linalg.lstsq(x, boston.train.y)[0], atol=1e-6)


def test_seeded_run_is_bitwise_identical_in_a_new_process():
    code = (
        "import mltoolkit as mt; "
        "run = mt.train(mt.mlp(8, dropout=0.2), mt.load_dataset('penguins'), epochs=3, skip=mt.SkipUpdates(), seed=4); "
        "weights_hex = b''.join(w.tobytes() for w in run.model.weights().values()).hex()"
    )
    namespace = {}
    exec(code, namespace)
    assert (
        subprocess.check_output([sys.executable, "-c", f"{code}; print(weights_hex)"], text=True).strip()
        == namespace["weights_hex"]
    )


def test_train_does_not_mutate_its_arguments(boston):
    settings = {"optimizer": mt.Adam(), "skip": mt.SkipUpdates(rate=0.3), "schedule": mt.CosineDecay(), "epochs": 3}
    before = repr(settings), repr(MLP_WITH_DROPOUT_AND_NORM)
    first = mt.train(MLP_WITH_DROPOUT_AND_NORM, boston, **settings)
    assert_same_run(first, mt.train(MLP_WITH_DROPOUT_AND_NORM, boston, **settings))
    assert before == (repr(settings), repr(MLP_WITH_DROPOUT_AND_NORM))
    assert MLP_WITH_DROPOUT_AND_NORM.weights() == {}

    original_model = copy.deepcopy(first.model)
    assert get_changed_tensors(first.model, mt.train(first.model, boston, epochs=1).model)
    assert not get_changed_tensors(original_model, first.model)
    assert get_changed_tensors(first.model, mt.train(MLP_WITH_DROPOUT_AND_NORM, boston, seed=1, **settings).model)


def test_dropout_and_skipping_do_not_affect_initialization_or_shuffling(boston):
    baseline = mt.train(mt.mlp(8), boston, epochs=2)
    assert_same_run(baseline, mt.train(mt.mlp(8, dropout=1e-9), boston, epochs=2, skip=mt.SkipUpdates(rate=0)), 1e-6)


@pytest.mark.parametrize(("name", "kwargs"), OPTIMIZERS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_optimizer_learns_and_keeps_the_dtype(iris, name, kwargs, dtype):
    run = mt.train(
        MLP_WITH_DROPOUT_AND_NORM, iris, optimizer=getattr(mt, name)(**kwargs), dtype=dtype, epochs=15, clip=5
    )
    # At this learning rate, only BatchNorm's statistics change.
    untrained = mt.train(MLP_WITH_DROPOUT_AND_NORM, iris, lr=1e-30, dtype=dtype, epochs=15)
    assert run.evaluate("train")["loss"] < 0.8 * untrained.evaluate("train")["loss"]
    assert {str(w.dtype) for w in run.model.weights().values()} == {dtype}


@pytest.mark.parametrize(
    "loss", [loss for loss, _ in LOSSES if not isinstance(loss, mt.Quantile | mt.GaussianNLL)], ids=repr
)
def test_every_loss_learns_classes(iris, loss):
    run = mt.train(mt.mlp(16), iris, loss=loss, lr=0.02)
    assert run.evaluate()["accuracy"] > 0.85
    if not isinstance(loss, mt.Hinge):  # it trains scores
        np.testing.assert_allclose(run.predict_proba(iris.test.x).sum(axis=1), 1)
    assert loss.grad(np.ones((2, 3), np.float32), np.eye(2, 3, dtype=np.float32)).dtype == np.float32


def test_a_last_softmax_or_sigmoid_is_not_applied_twice(iris):
    assert_same_run(mt.train(mt.Sequential(mt.Dense(3), mt.Softmax()), iris), mt.train(mt.Dense(3), iris))
    cancer = mt.load_dataset("breast_cancer")
    with_sigmoid = mt.train(mt.Sequential(mt.Dense(), mt.Sigmoid()), cancer)
    assert_same_run(with_sigmoid, mt.train(mt.Dense(1), cancer))
    assert with_sigmoid.evaluate()["accuracy"] > 0.9
    assert with_sigmoid.predict_proba(cancer.test.x).shape[1] == 2


def test_metrics_agree_with_predictions(boston, iris):
    run = mt.train(mt.mlp(8), boston, epochs=5)
    error = run.predict(boston.validation.x) - boston.validation.y
    metrics = run.evaluate("validation")
    assert (
        metrics["mae"] == pytest.approx(abs(error).mean()) == pytest.approx(run.history["val_mae"].iloc[-1], rel=1e-5)
    )
    assert metrics["r2"] == pytest.approx(1 - (error**2).mean() / boston.validation.y.var())
    run = mt.train(mt.mlp(8), iris, epochs=5)
    metrics = run.evaluate("validation")
    assert metrics["accuracy"] == (run.predict(iris.validation.x) == iris.validation.y).mean()
    assert metrics["accuracy"] == pytest.approx(run.history["val_accuracy"].iloc[-1])
    assert metrics["cross_entropy"] == pytest.approx(run.history["val_loss"].iloc[-1], rel=1e-5)


@pytest.mark.parametrize("batch_size", [1, 109, 327, None])
def test_partial_last_batch_is_weighted_by_its_size(boston, batch_size):
    run = mt.train(mt.mlp(4), boston, lr=1e-30, batch_size=batch_size, epochs=1, dtype="float64")
    assert run.history["loss"].iloc[0] == pytest.approx(run.evaluate("train")["loss"], abs=1e-12)
    assert run.steps == math.ceil(328 / (batch_size or 328))


def test_batch_norm_uses_running_statistics_for_one_sample(boston):
    trainer = mt.Trainer(mt.mlp(4, batch_norm=True), boston)
    before = copy.deepcopy(trainer.model)
    trainer.step(boston.train.x[:1], boston.train.y[:1])
    changed_names = get_changed_tensors(before, trainer.model)
    assert "dense1.weight" in changed_names
    assert "batchnorm1.running_mean" not in changed_names


def test_manual_steps_equal_train(boston):
    trainer = mt.Trainer(MLP_WITH_DROPOUT_AND_NORM, boston, watch="gelu1")
    x = boston.train.x
    y = boston.train.y
    losses = []
    for start in range(0, len(y), 41):
        assert trainer.step(x[start : start + 41], y[start : start + 41])
        losses.append((trainer.loss, trainer.metric))
    assert not trainer.step(x[:0], y[:0])
    run = mt.train(MLP_WITH_DROPOUT_AND_NORM, boston, epochs=1, batch_size=41, shuffle=False)
    assert_same_weights(trainer, run)
    np.testing.assert_allclose(np.mean(losses, axis=0), run.history[["loss", "mae"]].iloc[0], rtol=1e-5)
    assert (trainer.rows_seen, trainer.outputs["gelu1"].shape) == (328, (41, 8))


def test_custom_components_train(boston):
    model = mt.Sequential(Scale(), mt.Dense(8), mt.ReLU(), mt.Dense())
    run = mt.train(model, boston, loss=LogCosh(), optimizer=NormalizedSGD(0.02), epochs=20)
    assert run.evaluate()["mae"] < 4
    assert (run.model.weights()["scale1.gain"] != 1).all()


def test_a_layer_without_parameters_may_be_listed_twice(boston):
    tanh = mt.Tanh()
    run = mt.train(mt.Sequential(mt.Dense(4), tanh, mt.Dense(4), tanh, mt.Dense()), boston, epochs=2)
    assert_same_run(run, mt.train(mt.mlp(4, 4, activation=mt.Tanh()), boston, epochs=2))


@pytest.mark.parametrize(
    ("schedule", "lr_multipliers"),
    [
        (mt.StepDecay(2, 0.5), [1, 1, 0.5, 0.5]),
        (mt.ExponentialDecay(0.5), [1, 0.5, 0.25, 0.125]),
        (mt.LinearDecay(), [1, 0.75, 0.5, 0.25]),
        (mt.LinearDecay(2, final=0.2), [1, 0.6, 0.2, 0.2]),
        (mt.CosineDecay(warmup=2), [0.5, 1, 1, 0.5]),
        (mt.Schedule(warmup=4), [0.25, 0.5, 0.75, 1]),
    ],
    ids=repr,
)
def test_schedules(iris, schedule, lr_multipliers):
    run = mt.train(mt.mlp(), iris, lr=0.1, schedule=schedule, epochs=4, batch_size=None)
    np.testing.assert_allclose(run.history["lr"], np.multiply(lr_multipliers, 0.1))


def test_divergence_names_the_epoch_and_keeps_the_history(boston):
    with pytest.warns(UserWarning, match=r"diverged in epoch \d+.*learning rate"):
        run = mt.train(mt.mlp(32), boston, optimizer=mt.SGD(5.0))
    assert run.status == "diverged"
    assert 1 <= len(run.history) < 50
    assert "diverged" in repr(run)


@pytest.mark.parametrize(("epochs", "status"), [(500, "stopped early"), (40, "finished")])
def test_best_weights_are_restored_for_every_final_status(boston, epochs, status):
    run = mt.train(mt.mlp(32, batch_norm=True), boston, lr=0.05, epochs=epochs, patience=40)
    assert run.status == status
    assert run.best_epoch == run.history["val_loss"].idxmin() + 1 < run.epochs
    assert_same_weights(run, mt.train(mt.mlp(32, batch_norm=True), boston, lr=0.05, epochs=run.best_epoch))


def format_test_id(value):
    if isinstance(value, str):
        return value
    return ""


class StepTrigger(mt.Callback):
    """Call ``action`` after the step ``step``. A true result stops the run."""

    def __init__(self, step, action):
        self.step = step
        self.action = action

    def on_step(self, trainer):
        if trainer.steps == self.step:
            return self.action()
        return None


def test_an_interrupt_stops_at_a_step_boundary(boston):
    handler = signal.getsignal(signal.SIGINT)
    run = mt.train(
        MLP_WITH_DROPOUT_AND_NORM, boston, callbacks=[StepTrigger(25, lambda: signal.raise_signal(signal.SIGINT))]
    )
    assert (run.status, run.steps, len(run.history)) == ("interrupted", 25, 2)
    assert_same_weights(run, mt.train(MLP_WITH_DROPOUT_AND_NORM, boston, callbacks=[StepTrigger(25, lambda: True)]))
    assert signal.getsignal(signal.SIGINT) is handler


def test_function_callback_receives_each_epoch_record_and_can_stop_the_run(boston):
    records = []
    run = mt.train(mt.mlp(), boston, callbacks=[records.append, lambda record: record["epoch"] == 3])
    assert run.status == "stopped"
    assert [record["loss"] for record in records] == run.history["loss"].tolist()
    assert len(records) == 3


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"optimizer": 0.01}, r"mt.Adam\("),
        ({"optimizer": mt.Adam}, "not an instance"),
        ({"epochs": 2.5}, "epochs must be an integer"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"lr": -1}, "lr must be a positive"),
        ({"lr": float("nan")}, "lr must be a positive"),
        ({"learning_rate": 0.1}, "Use lr="),
        ({"dtype": "int8"}, "dtype must be one of"),
        ({"loss": mt.CrossEntropy()}, "is for classes"),
        ({"train_last": 3}, "dense1, dense2"),
        ({"schedule": mt.CosineDecay(warmup=100)}, "warmup counts epochs"),
        ({"model": mt.Sequential(mt.Dense(5))}, r"End it with Dense\(1\)"),
        ({"model": mt.Sequential(mt.Dense(), mt.Dense())}, "only the output layer"),
        ({"model": mt.mlp}, "model must be"),
        ({"data": np.zeros((3, 3))}, r"mt.Dataset\(x, y\)"),
    ],
    ids=format_test_id,
)
def test_invalid_arguments_raise_errors_that_name_the_fix(boston, kwargs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mt.train(**{"model": mt.mlp(4), "data": boston} | kwargs)


def test_evaluating_an_empty_split_raises():
    run = mt.train(mt.mlp(), mt.load_dataset("iris", test=0, validation=0), epochs=1)
    with pytest.raises(ValueError, match="no samples"):
        run.evaluate()
    assert "train" in repr(run)
