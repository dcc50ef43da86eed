"""Convert records to the tree that a file stores, and back. docs/saving.md lists the keys.

Every key is a literal, so renaming a Python field does not change the format.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.engine.settings import Settings
from mltoolkit.serialization.components import (
    deserialize_model,
    deserialize_value,
    serialize_model,
    serialize_preprocessing,
    serialize_value,
)
from mltoolkit.serialization.migrations import Tree
from mltoolkit.serialization.records import ComparisonRecord, DatasetRecord, RunRecord
from mltoolkit.storage.tensor_file import compute_digest
from mltoolkit.training.history import History, RunState, UnitUpdates
from mltoolkit.training.metric_definitions import Metric

#: Stored key → keyword of ``train``. ``callbacks`` and ``swap`` are not saved.
SETTING_KEYWORDS = {
    "optimizer": "optimizer",
    "learning_rate": "lr",
    "epochs": "epochs",
    "max_steps": "max_steps",
    "batch_size": "batch_size",
    "seed": "seed",
    "loss": "loss",
    "train_last": "train_last",
    "train_only": "train_only",
    "unfreeze_at": "unfreeze_at",
    "skip": "skip",
    "changes": "changes",
    "memory_budget_bytes": "budget",
    "schedule": "schedule",
    "max_gradient_norm": "clip",
    "patience": "patience",
    "min_delta": "min_delta",
    "shuffle": "shuffle",
    "dtype": "dtype",
    "use_master_weights": "master",
    "thread_count": "threads",
    "worker_count": "workers",
    "gradient_reducer": "exchange",
    "distribute_after": "distribute_after",
    "ema_decay": "ema_decay",
    "class_weight": "class_weight",
    "metrics": "metrics",
    "monitor": "monitor",
    "augment": "augment",
}
LAYER_STATISTICS_COLUMNS = ("epoch", "layer", "gradient_norm", "update_ratio")


def serialize_run(run: RunRecord) -> Tree:
    return {
        "kind": "run",
        "dataset": _serialize_dataset(run.origin),
        "provenance": run.saved_provenance,
        "preprocessing": serialize_preprocessing(run.model),
        **_serialize_run_fields(run),
    }


def deserialize_run(tree: Tree, classes: Sequence[type]) -> RunRecord:
    dataset = _deserialize_dataset(tree["dataset"])
    return _deserialize_run_fields(tree, dataset, tree["provenance"], tree["preprocessing"], classes)


def serialize_comparison(comparison: ComparisonRecord, provenance: dict[str, Any]) -> Tree:
    """Equal preprocessing is stored once, and each run has its index in the list "preprocessing"."""
    runs = []
    distinct_preprocessing: list[Tree] = []
    indices_by_digest: dict[str, int] = {}
    for variant, labels, run in comparison.entries:
        preprocessing = serialize_preprocessing(run.model)
        digest = compute_digest(preprocessing)
        if digest not in indices_by_digest:
            indices_by_digest[digest] = len(distinct_preprocessing)
            distinct_preprocessing.append(preprocessing)
        entry = {
            "variant": variant,
            "labels": serialize_value(labels),
            "preprocessing_index": indices_by_digest[digest],
        }
        runs.append(entry | _serialize_run_fields(run))

    assert comparison.saved_baselines is not None
    tree = {
        "kind": "comparison",
        "dataset": _serialize_dataset(comparison.origin),
        "provenance": provenance,
        "preprocessing": distinct_preprocessing,
        "runs": runs,
        "planned_run_count": comparison.planned_run_count,
        "target_score": comparison.requested_target,
        "is_timed": comparison.timed,
        "baselines": comparison.saved_baselines.to_dict("list"),
        "folds": [_serialize_dataset(fold) for fold in comparison.fold_origins],
    }
    if comparison.saved_pairwise is not None:
        tree["pairwise"] = comparison.saved_pairwise.to_dict("list")
    return tree


def deserialize_comparison(tree: Tree, classes: Sequence[type]) -> ComparisonRecord:
    dataset = _deserialize_dataset(tree["dataset"])
    folds = [_deserialize_dataset(fold) for fold in tree.get("folds", [])]
    entries = []
    for entry in tree["runs"]:
        preprocessing = tree["preprocessing"][entry["preprocessing_index"]]
        labels = deserialize_value(entry["labels"], ())
        run_dataset = dataset
        if folds:
            run_dataset = folds[labels["fold"]]
        run = _deserialize_run_fields(entry, run_dataset, tree["provenance"], preprocessing, classes)
        entries.append((entry["variant"], labels, run))
    pairwise = None
    if "pairwise" in tree:
        pairwise = pd.DataFrame(tree["pairwise"])
    return ComparisonRecord(
        entries=entries,
        origin=dataset,
        planned_run_count=tree["planned_run_count"],
        requested_target=tree["target_score"],
        timed=tree["is_timed"],
        saved_baselines=pd.DataFrame(tree["baselines"]),
        saved_pairwise=pairwise,
        fold_origins=folds,
    )


def _serialize_run_fields(run: RunRecord) -> Tree:
    """Serialize the fields that differ between the runs of a comparison."""
    return {
        "model": serialize_model(run.model),
        "settings": _serialize_settings(run.settings),
        "progress": _serialize_progress(run.run_state),
        "trainable_summary": run.trainable_summary,
        **_serialize_history(run.training_history, run.stack_index, run.run_state.epochs),
        "scores": run.saved_scores,
        "memory_bytes": run.saved_memory_bytes,
        "state": run.training_state,
    }


def _deserialize_run_fields(
    tree: Tree, dataset: DatasetRecord, provenance: Tree, preprocessing: Tree, classes: Sequence[type]
) -> RunRecord:
    model = deserialize_model(tree["model"], preprocessing, classes)
    return RunRecord(
        model=model,
        origin=dataset,
        settings=_deserialize_settings(tree["settings"], classes),
        run_state=_deserialize_progress(tree["progress"]),
        training_history=_deserialize_history(tree),
        stack_index=0,
        trainable_summary=tree["trainable_summary"],
        training_state=tree["state"],
        saved_scores=tree["scores"],
        saved_memory_bytes=tree["memory_bytes"],
        saved_provenance=provenance,
    )


def _serialize_settings(settings: Settings) -> Tree:
    values = vars(settings) | {"metrics": [_serialize_metric(metric) for metric in settings.metrics]}
    tree = {key: serialize_value(values[keyword]) for key, keyword in SETTING_KEYWORDS.items()}
    for key in (
        "metrics",
        "monitor",
        "augment",
    ):  # omitted when unused, so that a resumed file without them keeps its run id
        if not tree[key]:
            del tree[key]
    return tree


def _deserialize_settings(tree: Tree, classes: Sequence[type]) -> Settings:
    keywords = {SETTING_KEYWORDS[key]: deserialize_value(node, classes) for key, node in tree.items()}
    keywords["metrics"] = [_deserialize_metric(node) for node in keywords.get("metrics", [])]
    return Settings.from_keywords(keywords)


def _serialize_metric(metric: str | Metric) -> str | Tree:
    """Of a user's metric, only the name and the options are stored."""
    if isinstance(metric, str):
        return metric
    return {"name": metric.name, "probabilities": metric.probabilities, "higher_is_better": metric.higher_is_better}


def _deserialize_metric(node: str | Tree) -> str | Metric:
    if isinstance(node, str):
        return node
    return Metric(None, node["name"], probabilities=node["probabilities"], higher_is_better=node["higher_is_better"])


def _serialize_dataset(dataset: DatasetRecord) -> Tree:
    return {
        "name": dataset.name,
        "units": dataset.units,
        "metric": dataset.metric,
        "sample_counts": dataset.sample_counts,
        "fingerprint": dataset.fingerprint,
        "moved_indices": dataset.moved_indices,
        "has_format_1_split": dataset.is_format_1,
    }


def _deserialize_dataset(tree: Tree) -> DatasetRecord:
    return DatasetRecord(
        name=tree["name"],
        units=tree["units"],
        metric=tree["metric"],
        sample_counts=tree["sample_counts"],
        fingerprint=tree["fingerprint"],
        moved_indices=tree["moved_indices"],
        is_format_1=tree["has_format_1_split"],
    )


def _serialize_progress(run_state: RunState) -> Tree:
    tree: Tree = {
        "status": run_state.status,
        "epoch_count": run_state.epochs,
        "step_count": run_state.steps,
        "partial_epoch_seconds": run_state.seconds,
        "best_loss": run_state.best_loss,
        "best_epoch": run_state.best_epoch,
        "improvement_threshold": run_state.improvement_threshold,
        "epochs_without_improvement": run_state.epochs_without_improvement,
        "flops": _serialize_counts(run_state.flops),
        "typical_update_magnitude": run_state.geometric_mean_ratio,
        "bytes_sent": run_state.bytes_sent,
    }
    if run_state.traffic:
        tree["traffic"] = _serialize_counts(run_state.traffic)
    if run_state.unit_updates:
        tree["unit_updates"] = {
            name: {"counts": updates.counts, "bin_width": updates.bin_width, "unit_stride": updates.unit_stride}
            for name, updates in run_state.unit_updates.items()
        }
    return tree


def _serialize_counts(counts: dict[str, tuple[int, int]]) -> Tree:
    return {name: {"executed": executed, "baseline": baseline} for name, (executed, baseline) in counts.items()}


def _deserialize_counts(tree: Tree) -> dict[str, tuple[int, int]]:
    return {name: (counts["executed"], counts["baseline"]) for name, counts in tree.items()}


def _deserialize_progress(tree: Tree) -> RunState:
    return RunState(
        status=tree["status"],
        epochs=tree["epoch_count"],
        steps=tree["step_count"],
        seconds=tree["partial_epoch_seconds"],
        best_loss=tree["best_loss"],
        best_epoch=tree["best_epoch"],
        improvement_threshold=tree["improvement_threshold"],
        epochs_without_improvement=tree["epochs_without_improvement"],
        flops=_deserialize_counts(tree["flops"]),
        geometric_mean_ratio=tree["typical_update_magnitude"],
        bytes_sent=tree["bytes_sent"],
        traffic=_deserialize_counts(tree.get("traffic", {})),
        unit_updates={
            name: UnitUpdates(np.array(node["counts"]), node["bin_width"], node["unit_stride"])
            for name, node in tree.get("unit_updates", {}).items()
        },
    )


def _serialize_history(history: History, stack_index: int, epoch_count: int) -> Tree:
    """Serialize the first ``epoch_count`` epochs as three tables, each a mapping from names to columns."""
    truncated = history.truncate(epoch_count)
    skipped_fractions = pd.DataFrame(history.get_skips(stack_index, epoch_count))  # NaN where a layer was frozen
    columns: Tree = history.get_columns(stack_index, epoch_count)
    for name, column in columns.items():
        if column.dtype == object:  # a callback's text
            columns[name] = column.tolist()
    return {
        "history": columns,
        "skipped_fractions": {layer: column.to_numpy() for layer, column in skipped_fractions.items()},
        "layer_statistics": {
            name: [row[index] for row in truncated.probes] for index, name in enumerate(LAYER_STATISTICS_COLUMNS)
        },
    }


def _deserialize_history(tree: Tree) -> History:
    skipped_fractions = []
    for row in _convert_columns_to_rows(tree["skipped_fractions"]):
        skipped_fractions.append({layer: fraction for layer, fraction in row.items() if not np.isnan(fraction)})
    statistics_columns = [tree["layer_statistics"][name] for name in LAYER_STATISTICS_COLUMNS]
    return History(
        rows=_convert_columns_to_rows(tree["history"]),
        skips=skipped_fractions,
        probes=list(zip(*statistics_columns, strict=True)),
    )


def _convert_columns_to_rows(columns: Tree) -> list[dict[str, Any]]:
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
