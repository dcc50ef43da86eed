"""Detect the common problems of a training run."""

from collections.abc import Iterator
from html import escape
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.settings import Settings
from mltoolkit.models.model import Model
from mltoolkit.nn.distribution_losses import GaussianNLL
from mltoolkit.results.baselines import compute_baselines
from mltoolkit.results.class_checks import check_rare_classes, trades_accuracy_for_recall
from mltoolkit.results.layer_checks import check_initial_gradients, check_layers
from mltoolkit.results.target_checks import check_regression_targets
from mltoolkit.training.history import History, RunState


class RunView(Protocol):
    """What a diagnosis reads of a ``Run``."""

    model: Model
    settings: Settings
    run_state: RunState
    training_history: History

    @property
    def data(self) -> Dataset: ...
    @property
    def history(self) -> pd.DataFrame: ...
    @property
    def probes(self) -> pd.DataFrame: ...
    @property
    def warnings(self) -> list[str]: ...
    @property
    def steps(self) -> int: ...
    @property
    def diverged(self) -> bool: ...
    @property
    def best_epoch(self) -> int | None: ...
    def evaluate(self, split: Any = ...) -> dict[str, float]: ...


class Diagnosis(list[str]):
    """A list of sentences, empty for a healthy run."""

    def __repr__(self) -> str:
        return "\n".join(self) or "Nothing stands out."

    def _repr_html_(self) -> str:
        return "".join(f"<p>{escape(line)}</p>" for line in repr(self).splitlines())


def diagnose_run(run: RunView) -> Diagnosis:
    """Run every check. None of them uses the test split."""
    if run.diverged:
        return Diagnosis([*run.warnings, *check_initial_gradients(run.model, run.training_history.probes)])
    baseline_findings = []
    class_findings = []
    if run.steps:
        baseline_findings = list(_check_baselines(run))
        class_findings = list(check_rare_classes(run.model, run.data))
    is_underfitting = bool(baseline_findings) or not run.steps
    findings = Diagnosis(check_layers(run.model, run.data, _get_trainable_names(run), is_underfitting))
    if not any("gradients:" in finding for finding in findings):  # a higher rate does not fix those
        findings += _check_learning_rate(run, is_below_baseline=bool(baseline_findings))
    findings += _check_overfitting(run)
    findings += class_findings
    findings += baseline_findings
    findings += check_regression_targets(run.model, run.data)
    findings += _check_skipping(run)
    return findings


def _get_trainable_names(run: RunView) -> set[str]:
    """With frozen layers, the trainable layers are those whose updates were measured."""
    if run.settings.train_last or run.settings.train_only:
        return set(run.probes["layer"])
    return {layer.name for layer in run.model.get_leaf_layers() if layer.param_shapes}


def _check_learning_rate(run: RunView, is_below_baseline: bool) -> Iterator[str]:
    """A healthy curve drops fast and then flattens. At too low a rate it falls at every epoch, but slowly."""
    loss = run.history["loss"].to_numpy()
    if len(run.data.validation):
        loss = run.history["val_loss"].to_numpy()
    if len(loss) < 3 or run.history["skipped"].mean() > 0.9:
        return
    middle = len(loss) // 2
    early_slope = (loss[0] - loss[middle]) / middle
    late_slope = (loss[middle] - loss[-1]) / (len(loss) - 1 - middle)
    is_nearly_linear = late_slope > 0.6 * early_slope and loss[-1] > 0.6 * loss[0]
    is_slow = (np.diff(loss) < 0).all() and (is_below_baseline or is_nearly_linear)
    if is_slow or run.probes["update_ratio"].max() < 1e-5:
        yield (
            f"The learning rate looks too low: the loss has only fallen from {loss[0]:.3g} to {loss[-1]:.3g}. "
            f"Try lr={run.settings.base_lr * 10:g}, or more epochs."
        )


def _check_overfitting(run: RunView) -> Iterator[str]:
    epoch_count = len(run.history)
    if epoch_count < 6 or not len(run.data.validation) or run.best_epoch:
        return
    smoothed = run.history[["loss", "val_loss"]].rolling(max(2, epoch_count // 10), min_periods=1, center=True).mean()
    best_index = int(smoothed["val_loss"].argmin())
    loss_at_best, best_val_loss = smoothed.iloc[best_index]
    final_loss, final_val_loss = smoothed.iloc[-1]
    losses = np.array([loss_at_best, best_val_loss, final_loss, final_val_loss])
    if isinstance(run.model.loss, GaussianNLL):  # it may be negative; exp(2·loss) is proportional to a variance
        losses = np.exp(2 * (losses - losses.max()))
    train_at_best, val_at_best, train_at_end, val_at_end = losses
    if val_at_end > 1.2 * val_at_best and train_at_end < 0.8 * train_at_best and val_at_end > 1.5 * train_at_end:
        yield (
            f"The model is overfitting: since about epoch {best_index + 1} the validation loss has risen from "
            f"{best_val_loss:.3g} to {final_val_loss:.3g} while the training loss fell. "
            "Try patience=10, dropout, weight decay or a smaller model."
        )


def _check_baselines(run: RunView) -> Iterator[str]:
    if not len(run.data.validation):
        return
    metric_name = run.model.task.metric_name
    table = compute_baselines(run.data)
    value = run.evaluate("validation")[metric_name]
    constant, linear, *dataset_baselines = table[f"val_{metric_name}"]
    label = "MAE"
    is_beaten = [value >= 0.98 * constant, value > 1.05 * linear]
    is_beaten += [value >= 0.98 * baseline for baseline in dataset_baselines]  # such as the naive forecast
    if metric_name == "accuracy":
        label = "accuracy"
        is_beaten = [value <= constant + 0.02 * (1 - constant), value < linear - 0.05]
    if any(is_beaten) and not trades_accuracy_for_recall(run.model, run.data):
        baseline = table.iloc[is_beaten.index(True)]
        yield (
            f"The model is no better than a baseline: its validation {label} is {value:.3g}, and "
            f"{baseline['baseline']} gets {baseline[f'val_{metric_name}']:.3g}. Check the learning rate, the number "
            "of epochs, and that the features say something about the target."
        )


def _check_skipping(run: RunView) -> Iterator[str]:
    fraction = run.history["skipped"].mean()
    if run.run_state.unit_updates:  # high rates are the intended use of unit skipping
        yield from run.warnings
    elif fraction > 0.9:
        yield from run.warnings or [f"The run skipped nearly everything ({fraction:.0%} of updates). Try rate=0.5."]
