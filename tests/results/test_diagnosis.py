import warnings

import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt

RNG = np.random.RandomState(0)
X = RNG.standard_normal((200, 10))
NOISY_LINEAR_DATA = mt.Dataset(X, X[:, 0] + RNG.standard_normal(200), validation=0.4)
RANDOM_TARGET_DATA = mt.Dataset(X, RNG.standard_normal(200), validation=0.4)


def get_test_id(value):
    if isinstance(value, str):
        return value
    return ""


@pytest.mark.parametrize(
    ("expected_text", "data", "settings"),
    [
        ("diverged", "boston", {"optimizer": mt.SGD(5)}),
        ("too low", "boston", {"lr": 1e-5}),
        ("too low", "digits", {"optimizer": mt.SGD(1e-4), "epochs": 10}),
        ("too low", "iris", {"lr": 1e-12}),
        ("overfitting", NOISY_LINEAR_DATA, {"lr": 0.01, "epochs": 80}),
        ("dead ReLUs", "digits", {"lr": 0.3, "epochs": 10}),
        ("no better than a baseline", RANDOM_TARGET_DATA, {}),
        ("skipped nearly everything", "digits", {"skip": mt.SkipUpdates(threshold=1), "epochs": 5}),
    ],
    ids=get_test_id,
)
def test_diagnose_reports_each_problem(expected_text, data, settings):
    if isinstance(data, str):
        data = mt.load_dataset(data)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        run = mt.train(mt.mlp(64, 64), data, **settings)
    assert any(expected_text in message for message in run.diagnose()), run.diagnose()


@pytest.mark.parametrize("name", ["boston", "digits", "iris", "moons"])
@pytest.mark.parametrize("skip", [None, mt.SkipUpdates()], ids=repr)
def test_diagnose_reports_nothing_for_a_converging_run(name, skip):
    findings = mt.train(mt.mlp(32, 32), mt.load_dataset(name), lr=0.002, epochs=30, skip=skip).diagnose()
    if name == "boston":
        assert "capped at 50" in findings.pop()
    assert findings == []


class Gain(mt.Layer):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, x):
        return self.factor * x

    def input_grad(self, dy):
        return self.factor * dy


def diagnose(model, data, **settings):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return repr(mt.train(model, data, **settings).diagnose())


@pytest.mark.parametrize(
    ("expected_text", "model", "settings"),
    [
        ("vanishing", mt.mlp(*[16] * 6, activation=mt.Sigmoid()), {"optimizer": mt.SGD(0.1), "epochs": 3}),
        ("vanishing", mt.mlp(*[32] * 30), {"epochs": 0}),
        ("vanishing", mt.mlp(*[16] * 5, activation=Gain(0.1)), {"epochs": 1}),
        ("exploding", mt.mlp(*[16] * 10, activation=Gain(3)), {"epochs": 0}),
        ("exploding", mt.mlp(*[16] * 10, activation=Gain(3)), {"epochs": 1}),
        ("exploding", mt.mlp(*[16] * 10, activation=Gain(3)), {"optimizer": mt.SGD(0.01), "epochs": 1}),
        ("saturated", mt.Sequential(mt.Dense(16), Gain(30), mt.Tanh(), mt.Dense()), {"epochs": 1}),
        ("saturated", mt.Sequential(mt.Dense(16), Gain(20), mt.Sigmoid(), mt.Dense()), {"epochs": 0}),
        ("saturated", mt.mlp(16, 16, activation=mt.Tanh()), {"lr": 2, "epochs": 3}),
        ("dead ReLUs", mt.mlp(16, 16), {"lr": 1, "epochs": 5}),
    ],
    ids=get_test_id,
)
def test_diagnose_reports_layer_faults(expected_text, model, settings):
    assert expected_text in diagnose(model, NOISY_LINEAR_DATA, **settings)


def test_divergence_from_the_learning_rate_is_not_attributed_to_initialization():
    findings = diagnose(mt.mlp(16, 16), NOISY_LINEAR_DATA, optimizer=mt.SGD(50))
    assert "diverged" in findings
    assert "exploding" not in findings


def test_frozen_layers_have_no_vanishing_gradients():
    model = mt.mlp(*[16] * 6, activation=mt.Sigmoid())
    assert "vanishing" not in diagnose(model, NOISY_LINEAR_DATA, epochs=1, train_last=1)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"init": "he"}, {"batch_norm": True}, {"activation": mt.Tanh()}])
def test_a_well_initialized_deep_network_has_no_finding(options):
    assert diagnose(mt.mlp(*[64] * 20, **options), mt.load_dataset("digits"), epochs=0) == "Nothing stands out."


def test_dead_units_of_a_sequence_are_counted_on_the_feature_axis():
    x = np.random.RandomState(0).standard_normal((60, 9, 3))
    model = mt.Sequential(mt.Dense(4), mt.ReLU(), mt.Flatten(), mt.Dense())
    run = mt.train(model, mt.Dataset(x, x[:, 0, 0]), epochs=0)
    run.model.weights()["dense1.bias"][:3] = -100
    assert "3 of the 4 units in relu1 are dead" in repr(run.diagnose())


@pytest.mark.parametrize(("labels", "head_size"), [([0, 1], None), (["ok", "fraud"], 1), (["a", "c", "b"], None)])
@pytest.mark.parametrize("is_separable", [False, True])
def test_a_rare_class_is_reported_only_if_it_is_missed(labels, head_size, is_separable):
    rng = np.random.RandomState(0)
    class_ids = rng.randint(len(labels) - 1, size=1000)
    class_ids[:40] = len(labels) - 1
    x = rng.standard_normal((1000, 3)) + 8 * is_separable * class_ids[:, None]
    data = mt.Dataset(x, np.array(labels)[class_ids])
    findings = diagnose(mt.Sequential(mt.Dense(head_size)), data, lr=0.1, epochs=5)
    assert (f"rare class {labels[-1]!r}" in findings) != is_separable
    assert ('class_weight="balanced"' in findings) != is_separable


def diagnose_target(y, **options):
    x = np.random.RandomState(1).standard_normal((len(y), 2))
    return diagnose(mt.mlp(), mt.Dataset(x, y, task="regression", **options), epochs=0)


NORMAL = np.random.RandomState(2).standard_normal(600)
INDICES = np.arange(600)


@pytest.mark.parametrize(
    ("expected_text", "y"),
    [
        ("two scales", (1.7 + 0.1 * NORMAL) * np.where(INDICES % 3, 1, 100)),
        ("two scales", np.exp(NORMAL) * np.where(INDICES % 2, 1, 1000)),
        ("two scales", (70 + 10 * NORMAL) * np.where(INDICES % 25, 1, 1000)),
        ("two scales", (6 + 0.5 * NORMAL) * np.where(INDICES % 10, 12, 1)),
        ("capped at 1.5", np.minimum(NORMAL, 1.5)),
        ("capped at -1", np.maximum(NORMAL, -1)),
        ("capped at 100", np.minimum(80 + 15 * NORMAL, 100).round()),
        ("column 1 looks capped", np.column_stack([NORMAL, np.minimum(NORMAL, 1)])),
    ],
    ids=get_test_id,
)
def test_diagnose_reports_target_faults(expected_text, y):
    assert expected_text in diagnose_target(y)


@pytest.mark.parametrize(
    "distribution", ["normal", "lognormal", "uniform", "exponential", "standard_cauchy", "poisson"]
)
def test_ordinary_targets_have_no_finding(distribution):
    y = getattr(np.random.RandomState(0), distribution)(size=500)
    assert diagnose_target(y) == "Nothing stands out."


def test_target_columns_of_different_scales_are_reported_only_if_unscaled():
    y = np.column_stack([NORMAL, 1000 * NORMAL[::-1]])
    assert "different scales" in diagnose_target(y, scale=False)
    assert "different scales" not in diagnose_target(y)


def test_target_checks_ignore_the_test_split():
    y = NORMAL.copy()
    y[mt.Dataset(np.random.RandomState(1).standard_normal((600, 2)), y).test.rows] = 9
    assert diagnose_target(y) == "Nothing stands out."


@pytest.mark.slow
@pytest.mark.parametrize("activation", [mt.ReLU(), mt.Tanh(), mt.Sigmoid()], ids=repr)
@pytest.mark.parametrize(
    "name", ["boston", "california", "iris", "wine", "breast_cancer", "digits", "penguins", "moons", "spirals", "xor"]
)
def test_bundled_datasets_have_no_layer_or_target_finding_except_their_caps(name, activation):
    findings = diagnose(mt.mlp(32, 32, activation=activation), mt.load_dataset(name), lr=0.005, epochs=20)
    for text in ("gradients", "saturated", "dead", "rare class", "scales"):
        assert text not in findings
    assert ("capped" in findings) == (name in ("boston", "california"))


@pytest.mark.slow
def test_a_forecast_is_compared_with_the_naive_baseline():
    random_walk = pd.DataFrame({"level": NORMAL.cumsum()})
    data = mt.TimeSeriesDataset(random_walk, "level", window=8)
    assert "no better than a baseline" in diagnose(mt.mlp(4), data, epochs=2)


@pytest.mark.slow
def test_rare_labels_of_multilabel_soft_and_sequence_targets():
    x = np.random.RandomState(0).standard_normal((600, 8, 2))
    is_rare = INDICES % 20 == 0
    settings = {"lr": 0.05, "epochs": 10}
    multilabel = mt.Dataset(x[:, 0], pd.DataFrame({"common": x[:, 0, 0] > 0, "rare": is_rare}))
    assert "rare class 'rare'" in diagnose(mt.mlp(), multilabel, **settings)
    soft = mt.Dataset(x[:, 0], 0.1 + 0.8 * np.eye(2)[is_rare.astype(int)], task="classification")
    assert "rare class 1" in diagnose(mt.mlp(), soft, **settings)
    for task in ("classification", "multilabel"):
        y = np.tile(is_rare[:, None], 8).astype(int)
        if task == "multilabel":
            y = y[..., None]
        assert "rare class 1" in diagnose(mt.Sequential(mt.Dense()), mt.Dataset(x, y, task=task), **settings)


def test_a_weighted_classifier_is_not_compared_with_the_majority_class():
    is_rare = INDICES % 12 == 0
    data = mt.Dataset((NORMAL + 1.5 * is_rare)[:, None], is_rare)
    run = mt.train(mt.mlp(), data, lr=0.05, epochs=10, class_weight="balanced")
    assert run.evaluate("validation")["accuracy"] < 1 - data.validation.y.mean()
    assert run.diagnose() == []
