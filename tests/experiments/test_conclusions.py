"""Intervals, the winner, cross-validation and the learning-rate grid."""

import html

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mltoolkit as mt
from mltoolkit.data.splitting import split_folds
from mltoolkit.experiments import time_budget
from mltoolkit.results.intervals import compute_half_width, compute_t_quantile


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.999])
def test_t_quantile_matches_the_closed_forms(confidence):
    assert compute_t_quantile(confidence, 1) == pytest.approx(np.tan(np.pi * confidence / 2), rel=1e-4)
    assert compute_t_quantile(confidence, 2) == pytest.approx(confidence * np.sqrt(2 / (1 - confidence**2)), rel=1e-4)


@pytest.mark.parametrize(("seed_scale", "sample_scale"), [(1, 0), (0, 1), (0.2, 1)])
def test_interval_covers_the_true_mean_under_seed_and_sample_noise(seed_scale, sample_scale):
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(300):
        differences = rng.normal(0, seed_scale, (5, 1)) + rng.normal(0, sample_scale, 50) + rng.normal(0, 0.3, (5, 50))
        is_covered.append(abs(differences.mean()) <= compute_half_width(differences, 0.95))
    assert 0.91 <= np.mean(is_covered) <= 0.99


@pytest.mark.parametrize("name", ["boston", "wine"])
@pytest.mark.parametrize("folds", [None, 3])
def test_difference_is_that_of_the_predictions(name, folds):
    result = mt.compare([mt.mlp(), mt.mlp(4)], mt.load_dataset(name), lr=0.01, seeds=2, epochs=2, folds=folds)
    scores = {variant: [] for variant in result.variants}
    for index, variant in enumerate(result.runs["variant"]):
        test = result[index].data.test
        predictions = result[index].predict(test.x)
        if name == "boston":
            scores[variant] += list(abs(predictions - test.y))
        else:
            scores[variant] += list(predictions == test.y)
    first, second = map(np.mean, scores.values())
    assert result.pairwise["difference"].item() == pytest.approx(first - second, abs=1e-5)


def test_winner_needs_evidence(boston):
    result = mt.compare(mt.mlp(8), boston, lr=0.01, epochs=[0, 20], seeds=4)
    assert result.winner == "epochs=20"
    assert mt.compare(mt.mlp(8), boston, lr=0.01, epochs=[0, 20], seeds=1).winner is None
    assert mt.compare(mt.mlp(8), boston, lr=0.01, epochs=[5, 5], seeds=4).winner is None


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(30, 80), st.integers(2, 6), st.integers(0, 100))
def test_folds_test_each_sample_once_and_keep_groups_together(sample_count, fold_count, seed):
    groups = np.random.default_rng(seed).integers(0, 40, sample_count)
    folds = split_folds(groups, groups % 3, fold_count, 0.2, seed)
    assert sorted(np.concatenate([test for _, _, test in folds])) == list(range(sample_count))
    for splits in folds:
        assert sorted(np.concatenate(splits)) == list(range(sample_count))
        assert sum(len(set(groups[indices])) for indices in splits) == len(set(groups))


def test_each_fold_fits_its_own_preprocessing_and_selects_its_own_rate(boston):
    result = mt.compare(mt.mlp(4), boston, lr=[0.01, 0.03, 0.1], seeds=1, epochs=3, folds=3)
    for index in range(0, 9, 3):
        run = result[index]
        np.testing.assert_allclose(run.model.targets.mean, run.data.train.y.mean())
        np.testing.assert_allclose(run.model.inputs.scaler.mean.ravel(), np.mean(run.data.train.x, axis=0), rtol=1e-5)
    selected = result.runs.loc[result.runs.groupby("fold")["val_mae"].idxmin()]
    assert result.summary["test_mae"].item() == pytest.approx(selected["test_mae"].mean())


def test_cross_validation_is_saved_whole(boston, tmp_path):
    result = mt.compare([mt.mlp(), mt.mlp(4)], boston, lr=0.01, seeds=2, epochs=2, folds=2)
    result.save(tmp_path / "result.safetensors")
    for data in None, boston:
        loaded = mt.load(tmp_path / "result.safetensors", data=data)
        pd.testing.assert_frame_equal(loaded.pairwise, result.pairwise)
        assert repr(loaded) == repr(result)
    np.testing.assert_array_equal(loaded[-1].data.test.rows, result[-1].data.test.rows)


def test_grid_extends_until_the_best_rate_is_interior_with_equal_budgets(boston):
    result = mt.compare(mt.mlp(8), boston, optimizer=[mt.SGD(1e-4), mt.Adam(0.01)], seeds=2, epochs=5)
    assert result.variants == ["SGD", "Adam"]
    assert result.runs.groupby("variant").size().nunique() == 1
    for variant, best_rate in zip(result.summary["variant"], result.summary["lr"], strict=True):
        rates = result.runs.loc[result.runs["variant"] == variant, "lr"]
        assert rates.min() < best_rate < rates.max()


def test_optimizers_that_differ_only_in_rate_train_at_those_rates(boston):
    result = mt.compare(mt.mlp(), boston, optimizer=[mt.SGD(0.001), mt.SGD(0.1)], seeds=1, epochs=1)
    assert result.runs[["variant", "lr"]].to_numpy().tolist() == [["SGD(0.001)", 0.001], ["SGD(0.1)", 0.1]]


def test_several_datasets_give_ranks_and_a_profile(boston, iris):
    result = mt.compare(mt.mlp(8), {"boston": boston, "iris": iris}, lr=0.01, epochs=[1, 30], seeds=3)
    assert result.ranks.to_numpy().tolist() == [[2, 1], [2, 1]]
    assert list(result.pairwise["dataset"]) == ["boston", "iris"]
    worse, better = result.figure().axes[0].lines
    assert (worse.get_ydata()[0], better.get_ydata()[0]) == (0, 1)
    assert "mean_rank" in repr(result)


def test_time_budget_sets_the_epochs_and_the_length_of_the_schedule(iris, monkeypatch):
    monkeypatch.setattr(time_budget, "_measure_epoch_seconds", lambda variant, *_: 1 / variant.runs[0].batch_size)
    result = mt.compare(mt.mlp(), iris, batch_size=[4, 8], lr=1, seeds=1, schedule=mt.LinearDecay(), time_budget=1)
    assert list(result.runs["epochs_done"]) == [4, 8]
    assert all(0 < result[index].history["lr"].iloc[-1] < 0.02 for index in range(2))
    with pytest.raises(ValueError, match="less than one epoch"):
        mt.compare(mt.mlp(), iris, time_budget=0.001)
    with pytest.raises(ValueError, match="excludes epochs"):
        mt.compare(mt.mlp(), iris, time_budget=1, epochs=3)


def test_pilot_run_leaves_the_runs_unchanged(iris):
    run = mt.compare(mt.mlp(), iris, lr=0.01, seeds=1, time_budget=0.05)[0]
    expected = mt.train(mt.mlp(), iris, lr=0.01, epochs=run.epochs)
    np.testing.assert_array_equal(run.history["loss"], expected.history["loss"])


def test_logged_cross_validation_has_a_report_whose_code_reproduces_it(iris, tmp_path):
    result = mt.compare(mt.mlp(), iris, lr=0.01, seeds=1, epochs=2, folds=2, log_directory=tmp_path, note="first")
    assert mt.list_runs(tmp_path)[["kind", "note"]].to_numpy().tolist() == [["comparison", "first"]]
    mt.load(result.log_path).save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    namespace = {}
    exec(html.unescape(page.partition("<code>")[2].partition("</code>")[0]), namespace)
    assert [run.evaluate()["loss"] for run in namespace["runs"]] == pytest.approx(list(result.runs["test_loss"]))


def test_folds_report_how_few_samples_a_pretrained_model_leaves_to_test_on(boston):
    result = mt.compare(mt.train(mt.mlp(), boston, epochs=1).model, boston, lr=0.01, seeds=1, epochs=1, folds=2)
    assert f"only {len(boston.validation) + len(boston.test)} samples" in repr(result)
