"""Paired differences between variants on the test samples, and the winner that they support."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.engine.training_data import get_split_arrays
from mltoolkit.results.intervals import compute_half_width
from mltoolkit.results.run import Run
from mltoolkit.training.metric_definitions import Criterion, Metric, get_metric_name
from mltoolkit.training.scoring import SplitScorer
from mltoolkit.utils.arrays import Array

PAIRWISE_COLUMNS = ["first", "second", "difference", "ci_low", "ci_high", "seeds"]
SIGNIFICANCE_LEVEL = 0.05  # for all pairs together
JACKKNIFE_GROUP_COUNT = 100
ROUNDING_TOLERANCE = 1e-4  # of the metric; float32 training does not reproduce a smaller difference


def build_pairwise_table(runs_by_variant: Mapping[str, Sequence[Run]], fold_count: int) -> pd.DataFrame:
    """A row for each pair of variants: the test metric of the first minus that of the second, with its interval.

    Each of the P intervals has the confidence 1 − 0.05 / P, so all hold together with 95% (Bonferroni).
    """
    pairs = list(itertools.combinations(runs_by_variant, 2))
    if not pairs:
        return pd.DataFrame([], columns=PAIRWISE_COLUMNS)
    scores = {variant: _get_scores_by_seed(runs, fold_count) for variant, runs in runs_by_variant.items()}
    rows = []
    for first, second in pairs:
        seeds = [seed for seed in scores[first] if seed in scores[second]]
        differences = np.array([scores[first][seed] - scores[second][seed] for seed in seeds])
        mean = math.nan
        half_width = math.nan
        if differences.size:
            mean = float(differences.mean())
            half_width = compute_half_width(differences, 1 - SIGNIFICANCE_LEVEL / len(pairs), fold_count)
            half_width += ROUNDING_TOLERANCE * abs(float(scores[first][seeds[0]].mean()))
        rows.append([first, second, mean, mean - half_width, mean + half_width, len(seeds)])
    return pd.DataFrame(rows, columns=PAIRWISE_COLUMNS)


def _get_scores_by_seed(runs: Sequence[Run], fold_count: int) -> dict[int, Array]:
    """Seed → the metric of each test sample of all folds. A seed counts only if it completed every fold."""
    fold_scores: dict[int, list[Array]] = {}
    for run in runs:
        if not run.diverged and not run.interrupted:
            fold_scores.setdefault(run.settings.seed, []).append(_compute_test_scores(run))
    return {seed: np.concatenate(scores) for seed, scores in fold_scores.items() if len(scores) == fold_count}


def _compute_test_scores(run: Run) -> Array:
    if not len(run.data.test):
        return np.empty(0)
    x, encoded_targets = get_split_arrays(run.model, run.data, ["test"])[0]
    task_metric = run.model.task.metric_name
    name = run.settings.get_criterion(task_metric).name
    if name == task_metric:
        return run.model.compute_sample_metrics(x, encoded_targets)
    metrics_by_name = {get_metric_name(metric): metric for metric in run.settings.metrics}
    return _compute_pseudo_values(run, metrics_by_name.get(name, name), x, encoded_targets)


def _compute_pseudo_values(run: Run, metric: str | Metric, x: LazyArray, encoded_targets: Array) -> Array:
    """Jackknife values, which replace the per-sample scores of a metric that is not a mean over samples.

    With the metric θ on all test samples, and θ₋ᵢ without the i-th of G groups of them::

        valueᵢ = θ + (G − 1)·(mean(θ₋) − θ₋ᵢ)

    Their mean is θ, and their variance divided by G is the jackknife estimate of the variance of θ.
    """
    outputs = run.model.compute_outputs(x)

    def compute_score(indices: Array) -> float:
        [score] = SplitScorer(run.model, outputs[indices], encoded_targets[indices]).compute_scores([metric]).values()
        return score

    indices = np.arange(len(encoded_targets))
    group_count = min(len(indices), JACKKNIFE_GROUP_COUNT)
    score = compute_score(indices)
    if group_count == 1:
        return np.array([score])
    partial_scores = np.array([compute_score(indices[indices % group_count != group]) for group in range(group_count)])
    return np.asarray(score + (group_count - 1) * (partial_scores.mean() - partial_scores))


def find_winner(pairwise: pd.DataFrame, candidates: Sequence[str], criterion: Criterion) -> str | None:
    """The candidate whose interval against every other variant excludes 0, on the better side."""
    if pairwise.empty:
        return None
    bounds = criterion.sign * pairwise[["ci_low", "ci_high"]].to_numpy(float)  # lower is better
    is_first_better = (bounds < 0).all(axis=1)
    is_second_better = (bounds > 0).all(axis=1)
    for variant in candidates:
        is_first = (pairwise["first"] == variant).to_numpy()
        is_second = (pairwise["second"] == variant).to_numpy()
        if is_first_better[is_first].all() and is_second_better[is_second].all():
            return variant
    return None


def describe_evidence(pairwise: pd.DataFrame, winner: str | None, metric: str, fold_count: int) -> str:
    """The conclusion of a complete comparison of two or more variants."""
    if winner is not None:
        return f"Winner: {winner}. Its test {metric} is better than every other variant's, with 95% confidence."
    if pairwise["ci_low"].isna().any():
        return (
            "No winner: an interval needs test samples, and two or more seeds that diverge in neither variant. "
            "Any gap may be luck."
        )
    advice = "More seeds may separate them."
    if fold_count == 1:
        advice = "Try folds=5, which tests on every sample."
    tie_count = int(((pairwise["ci_low"] <= 0) & (pairwise["ci_high"] >= 0)).sum())
    return (
        f"No winner: the 95% interval of the test {metric} includes 0 for {tie_count} of {len(pairwise)} pairs, "
        f"so the lead may be luck. {advice}"
    )
