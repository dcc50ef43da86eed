"""Weight averaging, L-BFGS, ReduceOnPlateau and function schedules."""

import numpy as np
import pytest

import mltoolkit as mt
from mltoolkit.extensions.plateau import PlateauState

FEATURES = {
    "ema": {"ema_decay": 0.9},
    "schedule_free": {"optimizer": mt.ScheduleFreeAdamW(warmup_steps=3)},
    "lbfgs": {"optimizer": mt.LBFGS()},
    "plateau": {"schedule": mt.ReduceOnPlateau(0.5, 1, threshold=0.2)},
}


def assert_equal_weights(actual, expected):
    np.testing.assert_equal(actual.model.network.weights(), expected.model.network.weights())


def compute_inverse_decay(epoch):
    return 1 / (1 + epoch)


@pytest.mark.parametrize(
    "optimizer",
    [mt.Adam(), mt.SOAP(), mt.AdamW().with_groups({"bias": {"weight_decay": 1, "lr_scale": 2}}).with_l1(0.01)],
)
def test_ema_is_the_weighted_mean_of_the_plain_iterates(iris, optimizer):
    iterates = []

    class RecordWeights(mt.Callback):
        def on_step(self, trainer):
            iterates.append(trainer.snapshot())

    settings = {"epochs": 3, "dtype": "float64", "lr": 0.05, "optimizer": optimizer}
    mt.train(mt.mlp(4), iris, callbacks=RecordWeights(), **settings)
    run = mt.train(mt.mlp(4), iris, ema_decay=0.8, **settings)
    coefficients = 0.8 ** np.arange(len(iterates))[::-1]
    for name, actual in run.model.network.weights().items():
        expected = np.average([weights[name] for weights in iterates], axis=0, weights=coefficients)
        np.testing.assert_allclose(actual, expected, atol=1e-12)
    expected_loss = run.model.evaluate(iris.validation.x, iris.validation.y)["loss"]
    assert run.history["val_loss"].iloc[-1] == pytest.approx(expected_loss)


def test_schedule_free_matches_the_recurrence_without_an_average_array():
    optimizer = mt.ScheduleFreeAdamW(0.1, weight_decay=0.1, warmup_steps=4)
    w = np.array([1.0, -2.0])
    slots = np.zeros((3, 2))
    y = w.copy()
    z = w.copy()
    v = 0
    square_sum = 0
    for t in range(1, 12):
        optimizer.update(w, w**3, 0.1, t, *slots)
        lr = 0.1 * min(1, t / 4)
        square_sum += lr**2
        c = lr**2 / square_sum
        v = 0.999 * v + 0.001 * y**6
        direction = y**3 / (np.sqrt(v / (1 - 0.999**t)) + 1e-8) + 0.1 * y
        y = y + c * (z - y) + lr * (0.9 * (1 - c) - 1) * direction
        z = z - lr * direction
    np.testing.assert_allclose(w, y)
    np.testing.assert_allclose(slots[-1], (y - 0.1 * z) / 0.9)


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"patience": 9}, marks=pytest.mark.slow),
        pytest.param({"train_last": 1, "unfreeze_at": 2}, marks=pytest.mark.slow),
        pytest.param({"changes": {2: {"train_last": 1}}}, marks=pytest.mark.slow),
    ],
)
def test_resume_from_a_file_is_bitwise_identical(iris, tmp_path, name, options):
    path = tmp_path / "run.safetensors"
    settings = FEATURES[name] | options
    expected = mt.train(mt.mlp(4), iris, epochs=6, **settings)
    mt.train(mt.mlp(4), iris, epochs=4, **settings).save(path)
    assert_equal_weights(mt.resume(mt.load(path), iris, epochs=6), expected)


@pytest.mark.parametrize("name", FEATURES)
def test_compare_matches_single_runs(iris, name):
    settings = FEATURES[name] | {"epochs": 6, "dtype": "float64", "patience": 3}
    history = mt.compare(mt.mlp(4), iris, lr=[0.001, 0.1], seeds=1, **settings).history
    for lr in 0.001, 0.1:
        expected = mt.train(mt.mlp(4), iris, lr=lr, **settings).history
        columns = ["val_loss", "lr"]
        np.testing.assert_allclose(history.loc[history["base_lr"] == lr, columns], expected[columns], rtol=1e-8)


@pytest.mark.parametrize(
    ("layer", "settings", "message"),
    [
        (mt.BatchNorm(), {"ema_decay": 0.9}, "BatchNorm"),
        (mt.BatchNorm(), {"ema_decay": 0.9, "train_last": 1, "unfreeze_at": 5}, "BatchNorm"),
        (mt.ReLU(), {"optimizer": mt.ScheduleFreeAdamW(), "dtype": "bfloat16"}, "16-bit"),
        (mt.ReLU(), {"ema_decay": 1.0}, "ema_decay"),
        (mt.Dropout(0.5), {"optimizer": mt.LBFGS()}, "Dropout"),
        (mt.ReLU(), {"optimizer": mt.LBFGS(), "batch_size": 32}, "batch_size"),
        (mt.ReLU(), {"schedule": lambda epoch: -1}, "schedule"),
    ],
)
def test_unsupported_settings_are_refused(iris, layer, settings, message):
    with pytest.raises(ValueError, match=message):
        mt.train(mt.Sequential(mt.Dense(4), layer, mt.Dense()), iris, epochs=1, **settings)


def test_ema_with_zero_decay_equals_plain_training_of_partial_units(iris):
    settings = {"epochs": 2, "dtype": "float64", "train_only": {"dense1": 0.5}}
    expected = mt.train(mt.mlp(4), iris, **settings)
    actual = mt.train(mt.mlp(4), iris, ema_decay=0, **settings)
    np.testing.assert_allclose(actual.history["val_loss"], expected.history["val_loss"])


def test_lbfgs_counts_the_flops_of_every_evaluation(iris):
    single_pass = mt.train(mt.mlp(4), iris, epochs=2, batch_size=None)
    run = mt.train(mt.mlp(4), iris, epochs=2, optimizer=mt.LBFGS(max_iter=3, line_search=False))
    pass_count = 5  # the step's own, the initial evaluation, and one per iteration
    assert run.run_state.flops["forward"][0] == pass_count * single_pass.run_state.flops["forward"][0]


def test_lbfgs_reaches_the_least_squares_solution():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(100, 4))
    data = mt.Dataset(x, x @ [1, -2, 3, 0.5] + rng.uniform(size=100))
    run = mt.train(mt.mlp(), data, optimizer=mt.LBFGS(weight_decay=0), epochs=8, dtype="float64")
    design = np.column_stack([data.train.x, np.ones(len(data.train))])
    expected = design @ np.linalg.lstsq(design, np.ravel(data.train.y))[0]
    np.testing.assert_allclose(np.ravel(run.model.predict(data.train.x)), expected, atol=1e-5)


@pytest.mark.slow
def test_lbfgs_matches_pytorch():
    torch = pytest.importorskip("torch")
    scales = np.arange(1.0, 7.0)
    expected = torch.ones(6, dtype=torch.float64, requires_grad=True)
    reference = torch.optim.LBFGS([expected], max_iter=8, max_eval=99, history_size=3)

    def compute_loss():
        reference.zero_grad()
        loss = (torch.tensor(scales) * expected.cosh()).sum()
        loss.backward()
        return loss

    reference.step(compute_loss)
    optimizer = mt.LBFGS(max_iter=8, history_size=3, line_search=False)
    slots = list(np.zeros((6, 6)))
    actual = optimizer.minimize_loss(lambda w: (scales @ np.cosh(w), scales * np.sinh(w)), np.ones(6), 1.0, slots)
    np.testing.assert_allclose(actual, expected.detach().numpy(), atol=1e-12)


@pytest.mark.slow
def test_plateau_matches_pytorch():
    torch = pytest.importorskip("torch")
    arguments = {"factor": 0.5, "patience": 2, "threshold": 0.05, "cooldown": 2}
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, eps=0, **arguments)
    state = PlateauState()
    for loss in np.random.default_rng(0).uniform(1, 2, 60) * 0.97 ** np.arange(60):
        reference.step(loss)
        state.record_loss(mt.ReduceOnPlateau(**arguments), loss)
        assert state.multiplier == optimizer.param_groups[0]["lr"]
    assert state.multiplier < 1


def test_function_schedule_must_be_passed_again_after_loading(iris, tmp_path):
    path = tmp_path / "run.safetensors"
    expected = mt.train(mt.mlp(4), iris, epochs=4, lr=0.12, schedule=compute_inverse_decay)
    np.testing.assert_allclose(expected.history["lr"], [0.12, 0.06, 0.04, 0.03])
    run = mt.train(mt.mlp(4), iris, epochs=2, lr=0.12, schedule=compute_inverse_decay, checkpoint=path)
    assert_equal_weights(mt.resume(run, iris, epochs=4), expected)
    with pytest.raises(ValueError, match="compute_inverse_decay"):
        mt.resume(mt.load(path), iris, epochs=4)
    assert_equal_weights(mt.resume(mt.load(path), iris, epochs=4, schedule=compute_inverse_decay), expected)
