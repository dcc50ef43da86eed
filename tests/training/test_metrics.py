"""``metrics=`` and ``monitor=`` in training, evaluation, comparisons and files."""

import numpy as np
import pandas as pd
import pytest

import mltoolkit as mt
from mltoolkit.nn.distribution_losses import GaussianNLL
from mltoolkit.nn.hinge import Hinge
from mltoolkit.results.intervals import compute_half_width
from mltoolkit.training.metric_definitions import Metric


@pytest.fixture(scope="module")
def rare():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    return mt.Dataset(x, np.where(x[:, 0] + rng.normal(size=400) > 1.2, "sick", "healthy"))


def count_misses(y_true, y_pred):
    return np.sum((y_true == "sick") & (y_pred == "healthy"))


def mean_error(y_true, y_pred):
    return np.mean(y_true != y_pred)


MISSES = Metric(count_misses, higher_is_better=False)


def get_scores(run):
    return run.history.drop(columns="seconds")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"train_last": 1},
        {"train_last": 1, "unfreeze_at": 1},
        {"ema_decay": 0.9},
        {"skip": mt.SkipUpdates(rate=0.5)},
    ],
)
def test_history_scores_entire_splits_and_leaves_training_unchanged(rare, settings):
    model = mt.Sequential(mt.Dense(8), mt.ReLU(), mt.Dropout(0.2), mt.Dense())
    run = mt.train(model, rare, epochs=3, lr=0.03, metrics=["f1", "auc", "cross_entropy", count_misses], **settings)
    for split, prefix in ("train", ""), ("validation", "val_"):
        samples = rare.split(split)
        assert run.history[f"{prefix}count_misses"].iloc[-1] == count_misses(samples.y, run.predict(samples.x))
        for name in "f1", "auc", "cross_entropy":
            assert run.history[prefix + name].iloc[-1] == pytest.approx(run.evaluate(split)[name], abs=1e-5)
    plain = get_scores(mt.train(model, rare, epochs=3, lr=0.03, **settings))
    pd.testing.assert_frame_equal(run.history[plain.columns], plain, check_exact=True)


def test_function_gets_the_units_of_the_target(boston):
    def max_error(y_true, y_pred):
        y_true -= y_pred  # the arguments are copies
        return np.abs(y_true).max()

    run = mt.train(mt.mlp(4), boston, epochs=2, metrics=[max_error, "r2"])
    expected = np.abs(run.predict(boston.validation.x) - boston.validation.y).max()
    assert run.history["val_max_error"].iloc[-1] == pytest.approx(expected)
    assert run.evaluate(boston.validation.x, boston.validation.y)["max_error"] == pytest.approx(expected)
    assert run.history["val_r2"].iloc[-1] == pytest.approx(run.evaluate("validation")["r2"])


@pytest.mark.parametrize(
    ("name", "select"), [("f1", np.argmax), ("count_misses", np.argmin), ("mean_error", np.argmin)]
)
def test_early_stopping_keeps_the_best_monitored_epoch(rare, name, select):
    run = mt.train(mt.mlp(8), rare, lr=0.05, metrics=[MISSES, mean_error], monitor=name, patience=4)
    scores = run.history[f"val_{name}"].to_numpy()
    assert run.best_epoch == select(scores) + 1 == run.epochs - 4
    assert run.evaluate("validation")[name] == scores[run.best_epoch - 1]


@pytest.mark.slow
def test_resume_within_an_epoch_from_a_file(rare, tmp_path):
    settings = {"epochs": 4, "lr": 0.02, "monitor": "val_auc", "patience": 9}
    mt.train(mt.mlp(4), rare, max_steps=13, **settings).save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), rare, epochs=4)
    expected = mt.train(mt.mlp(4), rare, **settings)
    pd.testing.assert_frame_equal(get_scores(resumed), get_scores(expected), check_exact=True)
    assert resumed.evaluate() == expected.evaluate()


def test_file_keeps_the_scores_of_a_function(rare, tmp_path):
    run = mt.train(mt.mlp(4), rare, epochs=2, metrics={"misses": count_misses})
    run.save(tmp_path / "run.safetensors")
    for data in None, rare:
        loaded = mt.load(tmp_path / "run.safetensors", data=data)
        assert loaded.evaluate() == run.evaluate()
        pd.testing.assert_frame_equal(loaded.history, run.history)
    with pytest.raises(ValueError, match="'misses' was a function"):
        mt.resume(loaded, rare, epochs=3)


def test_values_from_callbacks_are_recorded(iris, tmp_path):
    def add_values(row):
        row["loss"] = 0.0
        if row["epoch"] % 2 == 0:
            row["epoch/2"] = np.float32(row["epoch"] / 2)
            row["phase"] = "even"

    run = mt.train(mt.mlp(), iris, epochs=3, callbacks=[add_values])
    run.save(tmp_path / "run.safetensors")
    history = mt.resume(mt.load(tmp_path / "run.safetensors"), iris, epochs=5, callbacks=[add_values]).history
    np.testing.assert_array_equal(history["epoch/2"], [np.nan, 1, np.nan, 2, np.nan])
    assert history["phase"].fillna("").tolist() == ["", "even", "", "even", ""]
    assert (history["loss"] > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sign"), [("f1", -1), ("count_misses", 1), ("loss", 1)])
def test_compare_selects_on_the_monitored_metric(rare, name, sign, tmp_path):
    settings = {"epochs": 3, "metrics": ["f1", MISSES], "monitor": name, "patience": 2, "dtype": "float64"}
    result = mt.compare({"a": mt.mlp(), "b": mt.mlp(4)}, rare, lr=[1e-4, 0.1], seeds=2, **settings)
    mean_scores = sign * result.runs.groupby(["variant", "lr"])[f"val_{name}"].mean()
    for variant, lr in zip("ab", result.summary["lr"], strict=True):
        assert mean_scores[variant, lr] == mean_scores[variant].min()
    test_scores = result.summary[f"test_{name}"]
    assert result.pairwise["difference"][0] == pytest.approx(test_scores[0] - test_scores[1])
    alone = mt.train(mt.mlp(), rare, lr=0.1, seed=0, **settings)
    pd.testing.assert_frame_equal(get_scores(result[1]), get_scores(alone), rtol=1e-9)
    result.save(tmp_path / "result.safetensors")
    pd.testing.assert_frame_equal(mt.load(tmp_path / "result.safetensors").summary, result.summary)


def test_jackknife_interval_of_a_mean_equals_the_per_sample_interval(rare):
    settings = {"lr": 0.01, "seeds": 3, "epochs": [1, 4], "metrics": [mean_error], "monitor": "mean_error"}
    result = mt.compare(mt.mlp(4), rare, **settings)
    errors = np.array([result[index].predict(rare.test.x) != rare.test.y for index in range(6)], float)
    expected = compute_half_width(errors[:3] - errors[3:], 0.95)
    assert result.pairwise["ci_high"][0] - result.pairwise["difference"][0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_winner_has_the_higher_auc(rare):
    result = mt.compare(mt.mlp(), rare, lr=0.05, seeds=8, epochs=4, clip=[1e-12, 10.0], monitor="auc", folds=2)
    assert result.winner == "clip=10.0"


def test_function_gets_the_mean_of_a_gaussian_prediction(boston):
    metrics = {"absolute_error": lambda y_true, y_pred: np.abs(y_true - y_pred).mean()}
    history = mt.train(mt.mlp(4), boston, epochs=1, loss=GaussianNLL(), metrics=metrics).history
    assert history["val_absolute_error"][0] == pytest.approx(history["val_mae"][0], rel=1e-5)


def test_ensemble_scores_the_merged_model(rare):
    run = mt.train(mt.mlp(4), rare, epochs=2, ensemble=2, metrics=[count_misses])
    assert run.evaluate()["count_misses"] == count_misses(rare.test.y, run.predict(rare.test.x))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metrics": ["f_1"]}, "Did you mean 'f1'"),
        ({"metrics": ["r2"]}, "not defined for the task 'classification'"),
        ({"metrics": ["top_0_accuracy"]}, "must be one of"),
        ({"metrics": [3]}, "must be a name"),
        ({"metrics": [lambda a, b: 0, lambda a, b: 1]}, "two entries named"),
        ({"metrics": {"lr": mean_error}}, "reserved"),
        ({"metrics": {"accuracy": mean_error}}, "already has a column"),
        ({"metrics": [lambda a, b: a == b]}, "must return one number"),
        ({"metrics": [count_misses], "monitor": "count_misses", "patience": 1}, "higher_is_better"),
        ({"monitor": "f1"}, "Add patience="),
        ({"metrics": ["auc"], "loss": Hinge()}, "needs probabilities"),
    ],
)
def test_invalid_settings_are_refused(rare, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mt.train(mt.mlp(), rare, epochs=1, **settings)


@pytest.mark.slow
def test_workers_record_the_metrics_of_one_process(rare):
    pytest.importorskip("mpi4py")
    metrics = {"auc": "auc", "error_rate": lambda y_true, y_pred: np.mean(y_true != y_pred)}
    settings = {"epochs": 3, "dtype": "float64", "metrics": metrics, "monitor": "auc", "patience": 2}
    expected = mt.train(mt.mlp(4), rare, **settings)
    run = mt.train(mt.mlp(4), rare, workers=2, **settings)
    pd.testing.assert_frame_equal(get_scores(run), get_scores(expected), rtol=1e-9)
    assert run.evaluate() == pytest.approx(expected.evaluate())


@pytest.mark.parametrize("name", ["f1", "recall", "average_precision", "r2"])
def test_monitor_refuses_a_metric_that_cannot_improve(name):
    x = np.random.default_rng(0).normal(size=(60, 3))
    y = (x[:40, 0] > 0).astype(int)
    task = {"r2": "regression"}.get(name, "classification")
    data = mt.Dataset(x[:40], y, task=task, validation=(x[40:], np.zeros(20, int)))
    with pytest.raises(ValueError, match=f"monitor='val_{name}' is (always 0|undefined)"):
        mt.train(mt.mlp(), data, epochs=2, monitor=name, patience=1)


@pytest.mark.slow
def test_scorers_and_metrics_of_decision_scores_are_refused():
    sklearn_metrics = pytest.importorskip("sklearn.metrics")
    with pytest.raises(TypeError, match="is a scorer"):
        mt.Metric(sklearn_metrics.make_scorer(sklearn_metrics.accuracy_score))
    with pytest.raises(TypeError, match="takes decision scores"):
        mt.Metric(sklearn_metrics.hinge_loss)
