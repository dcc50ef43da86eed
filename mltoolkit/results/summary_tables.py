"""Build the tables of a comparison, and the notes on its learning rates."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.engine.sample_weights import WEIGHTED_LOSS_NOTE
from mltoolkit.results.run import Run
from mltoolkit.training.metric_definitions import Criterion, create_criterion, get_metric_name

#: (variant name, labels of the varied settings, run)
ComparisonEntry = tuple[str, dict[str, Any], Run]


def get_criterion(entries: Sequence[ComparisonEntry], task_metric: str) -> Criterion:
    """Return the metric that the runs are ranked by: the one that ``monitor`` names, or else ``task_metric``."""
    if not entries:
        return create_criterion(task_metric, ())
    _, _, run = entries[0]
    return run.settings.get_criterion(task_metric)


def get_metric_names(entries: Sequence[ComparisonEntry], task_metric: str) -> list[str]:
    """Return the metrics that the tables show, starting with the one that the runs are ranked by."""
    names = [get_criterion(entries, task_metric).name, task_metric]
    if entries:
        _, _, run = entries[0]
        names += map(get_metric_name, run.settings.metrics)
    return list(dict.fromkeys(names))


def build_runs_table(
    entries: Sequence[ComparisonEntry], metric: str, timed: bool, with_test_scores: bool = True
) -> pd.DataFrame:
    """Return a table with one row per run. The metrics are those of the run's final weights."""
    if not entries:
        columns = ["variant", "lr", "seed", "status", "epochs_done"]
        columns += ["val_loss", f"val_{metric}", f"test_{metric}", "skipped"]
        return pd.DataFrame([], columns=columns)
    metric_names = get_metric_names(entries, metric)
    records = []
    memory_by_variant: dict[str, int] = {}
    for variant, labels, run in entries:
        record = {"variant": variant, **labels}
        record["lr"] = run.settings.base_lr
        record["seed"] = run.settings.seed
        record["status"] = run.status
        record["epochs_done"] = run.epochs
        record.update(_get_final_metrics(run, metric_names, with_test_scores))
        if timed:
            if variant not in memory_by_variant:
                memory_by_variant[variant] = run.memory
            record["seconds"] = run.seconds
            record["memory"] = memory_by_variant[variant]
        if run.settings.workers:
            record["bytes_sent"] = run.bytes_sent
        records.append(record)
    return pd.DataFrame(records)


def _get_final_metrics(run: Run, metric_names: list[str], with_test_scores: bool) -> dict[str, float]:
    """A metric is NaN if the run diverged, completed no epoch, or has no samples in that split."""
    names = ["loss", *metric_names]
    history_columns = ["loss", *(f"val_{name}" for name in names)]
    metrics = dict.fromkeys([*history_columns, *(f"test_{name}" for name in names), "skipped"], np.nan)
    if run.epochs == 0:
        return metrics
    history = run.curves()
    metrics["skipped"] = history["skipped"].mean()
    if run.diverged:
        return metrics

    epoch_index = -1
    if run.best_epoch:
        epoch_index = run.best_epoch - 1
    for column in history_columns:
        metrics[column] = history[column][epoch_index]
    if with_test_scores and run.origin.sample_counts["test"]:
        test_metrics = run.evaluate()
        for name in names:
            metrics[f"test_{name}"] = test_metrics.get(name, np.nan)
    return metrics


def select_rankable_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """The completed runs. Interrupted ones count only for a variant that has no other."""
    is_completed = runs["status"] != "interrupted"
    has_only_interrupted = ~runs["variant"].isin(runs.loc[is_completed, "variant"])
    return runs[is_completed | (has_only_interrupted & (runs["epochs_done"] > 0))]


def select_best_lr_runs(
    runs: pd.DataFrame, criterion: Criterion, entries: Sequence[ComparisonEntry]
) -> dict[str, list[int]]:
    """Return, for each variant, the indices of the runs at its best learning rate.

    Learning rates are ranked by the fraction of diverged runs, then the validation metric, then the validation loss.
    Without ``monitor``, a weighted variant's are ranked by its loss, since the metric ignores the weights.
    Each fold selects its own rate, since its validation samples are the test samples of other folds.
    """
    candidates = select_rankable_runs(runs)
    groups: dict[tuple[str, int], dict[float, list[int]]] = {}  # (variant, fold) → learning rate → run indices
    for index, row in zip(candidates.index, candidates.to_dict("records"), strict=True):
        indices_by_lr = groups.setdefault((row["variant"], row.get("fold", 0)), {})
        indices_by_lr.setdefault(row["lr"], []).append(index)
    is_diverged = (runs["status"] == "diverged").to_numpy()
    validation_metrics = runs[[criterion.validation_column, "val_loss"]].to_numpy(float)
    signed_metrics = validation_metrics * (criterion.sign, 1)  # lower is better in both columns
    signed_metrics[np.isnan(signed_metrics)] = np.inf  # an undefined score ranks last
    signed_metrics[is_diverged] = 0
    for index, (_, _, run) in enumerate(entries):
        if WEIGHTED_LOSS_NOTE in run.trainable_summary and not run.settings.monitor:
            signed_metrics[index, 0] = 0

    def get_sort_key(indices: list[int]) -> tuple[float, ...]:
        finite_count = (~is_diverged[indices]).sum()
        means = signed_metrics[indices].sum(axis=0) / max(1, finite_count)
        mean_metric, mean_loss = means.round(12)  # so that rounding errors do not break a tie
        return is_diverged[indices].mean(), mean_metric, mean_loss

    best_indices: dict[str, list[int]] = {}
    for (variant, _), indices_by_lr in groups.items():
        best_indices.setdefault(variant, []).extend(min(indices_by_lr.values(), key=get_sort_key))
    return best_indices


def count_steps_to_target(run: Run, criterion: Criterion, target: float) -> float:
    """Return the step count at which the validation metric first reached ``target``, or infinity if it never did."""
    history = run.curves()
    values = history.get(criterion.validation_column, np.empty(0))
    reached_indices = np.flatnonzero(criterion.sign * values <= criterion.sign * target + 1e-12)
    if len(reached_indices) == 0:
        return np.inf
    return float(history["step"][reached_indices[0]])


def build_summary_table(
    runs: pd.DataFrame, best_indices: dict[str, list[int]], metric_names: list[str]
) -> pd.DataFrame:
    """Return one row per variant, at its best learning rate: means over seeds, and the median ``steps_to_target``."""
    setting_columns = [name for name in runs.columns[: list(runs.columns).index("lr") + 1] if name != "fold"]
    cost_columns = [name for name in ("skipped", "seconds", "memory", "bytes_sent") if name in runs]
    score_columns = [f"{prefix}_{name}" for name in metric_names for prefix in ("val", "test")]
    val_column, test_column, *other_columns = score_columns
    records = []
    for variant, indices in best_indices.items():
        best_runs = runs.iloc[indices]
        record = {name: best_runs[name].iloc[0] for name in setting_columns}
        for name in *score_columns, *cost_columns:
            record[name] = best_runs[name].mean()
        record["lr"] = statistics.median_low(best_runs["lr"])  # folds may select different rates
        record[f"{test_column}_std"] = best_runs.groupby("seed")[test_column].mean().std()
        record["steps_to_target"] = np.median(best_runs["steps_to_target"].fillna(np.inf))
        statuses = runs.loc[runs["variant"] == variant, "status"]
        record["diverged"] = int((statuses == "diverged").sum())
        records.append(record)
    result_columns = [val_column, test_column, f"{test_column}_std", *other_columns, "steps_to_target", "diverged"]
    summary = pd.DataFrame(records, columns=setting_columns + result_columns + cost_columns)
    return summary.replace({"steps_to_target": {np.inf: np.nan}})


def add_coverage_columns(summary: pd.DataFrame, runs: pd.DataFrame, best_indices: dict[str, list[int]]) -> pd.DataFrame:
    """Add what each row of an interrupted comparison rests on: its seeds, and the epochs of its shortest run."""
    groups = [runs.iloc[indices] for indices in best_indices.values()]
    if "fold" in runs:
        summary = summary.assign(folds=[group["fold"].nunique() for group in groups])
    return summary.assign(
        seeds=[group["seed"].nunique() for group in groups],
        epochs_done=[group["epochs_done"].min() for group in groups],
    )


def get_learning_rate_notes(runs: pd.DataFrame, best_indices: dict[str, list[int]]) -> list[str]:
    """Return notes on diverged runs, and on a best rate at the edge of its grid."""
    notes = []
    for variant, indices in best_indices.items():
        variant_runs = runs[runs["variant"] == variant]
        diverged_count = (variant_runs["status"] == "diverged").sum()
        if diverged_count:
            notes.append(
                f"{variant} diverged in {diverged_count} of {len(variant_runs)} runs; "
                "its learning rate was likely too high."
            )
        if diverged_count == len(variant_runs):
            continue
        for best_run in runs.iloc[indices].to_dict("records"):
            grid = variant_runs["lr"]
            if "fold" in best_run:
                grid = grid[variant_runs["fold"] == best_run["fold"]]
            edge_note = f"The best rate for {variant}, {best_run['lr']:g}, is at the edge of the grid."
            if grid.min() == best_run["lr"] < grid.max():
                notes.append(f"{edge_note} Try lower ones.")
            elif grid.min() < best_run["lr"] == grid.max():
                notes.append(f"{edge_note} Try higher ones.")
    return list(dict.fromkeys(notes))
