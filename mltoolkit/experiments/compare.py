"""Train many variants on the same splits and seeds."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.auto_selection import is_auto
from mltoolkit.engine.builder import build_model
from mltoolkit.engine.compatibility import check_compatibility
from mltoolkit.experiments.comparison_progress import ComparisonProgress
from mltoolkit.experiments.layer_selection import resolve_auto_selection
from mltoolkit.experiments.run_log import prepare_log_directory, save_to_log
from mltoolkit.experiments.time_budget import fit_epochs_to_budget
from mltoolkit.experiments.train import prepare_dataset
from mltoolkit.experiments.variant_trainer import VariantTrainer
from mltoolkit.experiments.variants import Variant, create_variants
from mltoolkit.models.model import Model
from mltoolkit.results.comparison import Comparison
from mltoolkit.results.dataset_info import DatasetInfo
from mltoolkit.results.multi_comparison import MultiComparison
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.training.interrupts import deferred_interrupt
from mltoolkit.training.metric_definitions import get_metric_name, parse_metrics
from mltoolkit.training.scoring import check_metrics
from mltoolkit.utils.validation import check_int, check_positive, check_type

if TYPE_CHECKING:
    from concurrent.futures import Executor

# If one of these settings is varied, the runs are timed by default.
COST_SETTINGS = {
    "skip",
    "train_last",
    "train_only",
    "unfreeze_at",
    "budget",
    "swap",
    "dtype",
    "threads",
    "workers",
    "exchange",
}


def compare(
    model: Any,
    data: Dataset | Mapping[str, Dataset],
    *,
    lr: Any = None,
    seeds: Any = 5,
    folds: int | None = None,
    time_budget: float | None = None,
    target: float | None = None,
    timed: bool | None = None,
    progress: bool | None = None,
    executor: "Executor | None" = None,
    log_directory: FilePath | None = None,
    note: str | None = None,
    **settings: Any,
) -> Any:
    """Train every combination of the settings that are passed as lists. Accepts the keywords of ``train``.

    For one seed, all variants get the same split, initial weights and batch order. Each variant's best
    learning rate is selected on validation data, and its metric is reported on test data. Each run gets its own
    copies of callback objects, as ``result[index].callbacks``.

    model     a model, a list of models, or a dict from names to models
    data      a dataset, or a dict from names to datasets, which gives a ``MultiComparison``
    lr        one learning rate or a list; by default five, from 0.1 to 10 times each optimizer's learning rate,
              and more until each variant's best rate is interior
    seeds     the number of seeds, or a list of seeds
    folds     cross-validate with this many folds, so that every sample is a test sample once
    time_budget  seconds for each run, in place of ``epochs``. Each variant gets the epochs that fit
    target    the validation metric that ``steps_to_target`` refers to; by default, the median final value
    timed     train each run separately, to measure its duration; by default, only when a setting that affects
              cost, such as skip, is varied. Otherwise runs train in stacks, which is faster
    monitor   the metric that selects the learning rates and the winner, such as "val_f1"; by default the accuracy
              or the MAE. It and ``metrics`` are the same for all variants
    progress  True always shows progress, and False never does
    executor  a ``concurrent.futures`` executor to train the stacks on. The results are the same
    log_directory, note  as in ``train``; each dataset's comparison is one file
    """
    if "metrics" in settings:  # a dict, because a list would be varied
        settings["metrics"] = {get_metric_name(metric): metric for metric in parse_metrics(settings["metrics"])}
    if isinstance(data, Mapping):
        options = {"lr": lr, "seeds": seeds, "folds": folds, "target": target, "timed": timed, "progress": progress}
        options |= {"log_directory": log_directory, "note": note}
        return _compare_on_datasets(
            model, data, options | {"time_budget": time_budget, "executor": executor} | settings
        )
    check_type("data", data, Dataset, "mt.Dataset(x, y) or mt.load_dataset('iris')")
    if "ensemble" in settings:
        raise TypeError("compare does not take ensemble. Train each ensemble with train(..., ensemble=5).")
    if "seed" in settings:
        raise TypeError("compare takes seeds, not seed. Pass seeds=5 for five seeds, or seeds=[7] for seed 7.")
    fold_count = 1
    if folds is not None:
        fold_count = check_int("folds", folds, 2)
    variants = create_variants(model, lr, seeds, settings, fold_count)
    _check_validation_split(variants, data)
    _check_monitor(variants, data)
    if executor is not None:
        _check_executor(executor, variants)
    if target is not None:
        target = check_positive("target", target)
    if timed is None:
        timed = time_budget is not None or not COST_SETTINGS.isdisjoint(variants[0].labels)
    if time_budget is not None:
        _check_time_budget(time_budget, settings)
        if any(is_auto(variant.runs[0]) for variant in variants):
            raise ValueError('time_budget cannot be combined with train_only="auto". Use epochs=.')

    directory = prepare_log_directory(log_directory, note)
    models = [variant.model for variant in variants]
    if folds is None:
        data = prepare_dataset(data, models)
        datasets = [data]
        fold_variants = [variants]
    else:
        datasets = [prepare_dataset(fold_data, models) for fold_data in data.create_folds(fold_count)]
        fold_variants = [[variant.copy_for_fold(fold) for variant in variants] for fold in range(fold_count)]
    if time_budget is not None:
        for copies in zip(*fold_variants, strict=True):
            fit_epochs_to_budget(copies, datasets[0], time_budget)
    for fold_data, group in zip(datasets, fold_variants, strict=True):
        for variant in group:
            _resolve_variant_selection(variant, fold_data)
    all_variants = [variant for group in fold_variants for variant in group]
    tracker = ComparisonProgress(all_variants, data, progress)
    with deferred_interrupt() as interrupt:
        try:
            for fold_data, group in zip(datasets, fold_variants, strict=True):
                VariantTrainer(fold_data, timed, executor, interrupt, tracker).train(group, extend_grid=lr is None)
        finally:
            tracker.close_display()
    entries = tracker.get_entries(all_variants)
    result = Comparison(entries, DatasetInfo.from_dataset(data), tracker.planned_run_count, target, timed)
    if folds is not None:
        result.fold_origins = [DatasetInfo.from_dataset(fold_data) for fold_data in datasets]
    result.progress_display = tracker.display
    save_to_log(result, directory, note)
    return result


def _resolve_variant_selection(variant: Variant, data: Dataset) -> None:
    """The runs of a variant share one selection, made with the first seed and the median learning rate."""
    if not is_auto(variant.runs[0]):
        return
    rates = sorted({settings.base_lr for settings in variant.runs})
    resolved = resolve_auto_selection(variant.model, data, replace(variant.runs[0], lr=rates[len(rates) // 2]))
    variant.runs = [replace(settings, train_only=resolved.train_only) for settings in variant.runs]


def _build_variant_model(variant: Variant, data: Dataset) -> Model:
    settings = variant.runs[0]
    if is_auto(settings):
        settings = replace(settings, train_only=None)
    return build_model(variant.model, data, settings, seed=0)


def _compare_on_datasets(model: Any, datasets: Mapping[str, Dataset], keywords: dict[str, Any]) -> MultiComparison:
    if not datasets:
        raise ValueError("data is an empty dict. Give it at least one dataset.")
    for name, data in datasets.items():
        check_type(f"data[{name!r}]", data, Dataset, "mt.Dataset(x, y) or mt.load_dataset('iris')")
        if not len(data.test) and keywords["folds"] is None:
            raise ValueError(f"Ranks need test scores, and data[{name!r}] has no test samples. Pass folds=5.")
        for variant in create_variants(model, keywords["lr"], 1, _get_train_keywords(keywords), fold_count=1):
            _check_validation_split([variant], data)
            # A model or a metric that does not fit the dataset fails before training.
            check_metrics(variant.runs[0].metrics, _build_variant_model(variant, data))
    comparisons = {}
    for name, data in datasets.items():
        comparisons[name] = compare(model, data, **keywords)
        if comparisons[name].interrupted:
            break
    return MultiComparison(comparisons, len(datasets))


def _get_train_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name not in inspect.signature(compare).parameters}


def _check_validation_split(variants: list[Variant], data: Dataset) -> None:
    learning_rates = {settings.lr for settings in variants[0].runs}
    if len(learning_rates) > 1 and len(data.validation) == 0:
        raise ValueError(
            "The best learning rate is selected on validation data, and this Dataset has none. "
            "Create it with validation > 0, or pass a single lr."
        )


def _check_monitor(variants: list[Variant], data: Dataset) -> None:
    """All variants must be ranked by one quantity."""
    if "monitor" in variants[0].labels:
        raise ValueError("compare ranks all variants by one metric, so monitor cannot be a list. Pass one name.")
    monitor = variants[0].runs[0].monitor
    if data.task == "text" and monitor not in (None, "val_accuracy"):
        raise ValueError(f"compare ranks text models only by accuracy; got monitor={monitor!r}. Remove it.")
    if monitor == "val_loss":
        losses = {repr(_build_variant_model(variant, data).loss) for variant in variants}
        if len(losses) > 1 or "class_weight" in variants[0].labels:
            raise ValueError("monitor='val_loss' cannot rank variants with different losses. Monitor a metric.")


def _check_time_budget(time_budget: float, settings: dict[str, Any]) -> None:
    check_positive("time_budget", time_budget)
    for name in "epochs", "max_steps", "workers", "unfreeze_at", "changes":
        if name in settings:
            raise ValueError(
                f"time_budget sets the epochs from the time of one step, so it excludes {name}. Remove one."
            )


def _check_executor(executor: "Executor", variants: list[Variant]) -> None:
    is_dask_client = hasattr(executor, "get_executor")
    if is_dask_client or not hasattr(executor, "shutdown"):
        raise TypeError("executor must be a concurrent.futures executor. For Dask, pass client.get_executor().")
    for variant in variants:
        check_compatibility(variant.runs[0].get_features(variant.model) | {"executor"})
