"""Code that runs between training steps: the user's, early stopping and the divergence check."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from mltoolkit.models.model import Model
from mltoolkit.training.history import RunState
from mltoolkit.training.metric_definitions import Criterion
from mltoolkit.training.metrics import MetricAccumulator
from mltoolkit.utils.arrays import Array

DIVERGENCE_FACTOR = 1e6


class TrainerView(Protocol):
    """What the built-in callbacks use of a ``Trainer``."""

    model: Model

    def snapshot(self, run: int = 0) -> dict[str, Array]: ...


class Callback:
    """Override any method. Returning ``True`` from ``on_step`` or ``on_epoch`` stops the run."""

    stop_status = "stopped"  # the status of a run that this callback stops

    def on_step(self, trainer: Any) -> bool | None:
        """Called after every batch."""
        return None

    def on_epoch(self, trainer: Any, row: dict[str, Any]) -> bool | None:
        """Called after every epoch, with its row of the history. A number or string added to ``row`` is recorded."""
        return None

    def on_sync(self, trainer: Any, rows: int) -> None:
        """Called after several workers have synchronized, with the number of samples since the last time."""

    def has_step_hook(self) -> bool:
        return type(self).on_step is not Callback.on_step


class DivergenceCheck(Callback):
    """Stops a run whose loss is not finite, or is a million times its first batch's (or 1, if that is more)."""

    stop_status = "diverged"

    def __init__(self, metrics: MetricAccumulator, has_validation: bool) -> None:
        self.metrics = metrics
        self.has_validation = has_validation

    def is_bounded(self, row: dict[str, Any]) -> Any:
        """A comparison with NaN is false."""
        is_bounded = row["loss"] < DIVERGENCE_FACTOR * np.maximum(self.metrics.first_batch_loss, 1.0)
        if self.has_validation:
            is_bounded &= row["val_loss"] < math.inf
        return is_bounded

    def on_epoch(self, trainer: TrainerView, row: dict[str, Any]) -> bool:
        return not self.is_bounded(row)


class EarlyStopping(Callback):
    """Keeps the weights with the best validation score, and stops after ``patience`` epochs without improvement."""

    stop_status = "stopped early"

    def __init__(
        self, criterion: Criterion, patience: int, min_delta: float, run_states: Sequence[RunState], run_index: int
    ) -> None:
        self.criterion = criterion
        self.patience = patience
        self.min_delta = min_delta
        self.run_states = run_states
        self.run_index = run_index

    def on_epoch(self, trainer: TrainerView, row: dict[str, Any]) -> bool:
        state = self.run_states[self.run_index]
        signed_score = self.criterion.sign * float(row[self.criterion.validation_column])
        if signed_score < state.best_loss:
            state.best_loss = signed_score
            state.best_epoch = row["epoch"]
            state.weights = trainer.snapshot(self.run_index)
        state.epochs_without_improvement += 1
        if signed_score < state.improvement_threshold:
            state.improvement_threshold = signed_score - self.min_delta
            state.epochs_without_improvement = 0
        return state.epochs_without_improvement >= self.patience


def _record_value(row: dict[str, Any], name: str, value: Any) -> None:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if isinstance(value, str):
        row[name] = value
    elif isinstance(value, int | float):
        row[name] = float(value)
    elif value is not None:
        message = f"The history records only numbers and strings, and row[{name!r}] is a {type(value).__name__}."
        warnings.warn(message, stacklevel=2)


class UserCallbacks(Callback):
    """The ``callbacks=`` of a run: Callback objects, and functions that get each epoch's row.

    ``reduce_any`` combines their requests to stop. With several workers, it covers all of them.
    """

    def __init__(self, callbacks: Sequence[Any], reduce_any: Callable[[list[Any]], bool] = any) -> None:
        self.callbacks = callbacks
        self.objects = [callback for callback in callbacks if isinstance(callback, Callback)]
        self.reduce_any = reduce_any

    def has_step_hook(self) -> bool:
        return any(callback.has_step_hook() for callback in self.objects)

    def on_step(self, trainer: TrainerView) -> bool:
        return self.reduce_any([callback.on_step(trainer) for callback in self.objects])

    def on_epoch(self, trainer: TrainerView, row: dict[str, Any]) -> bool:
        """Each callback gets a copy of ``row``, so that it can add columns but cannot change the engine's."""
        engine_columns = set(row)
        stop_requests = []
        for callback in self.callbacks:
            row_copy = dict(row)
            if isinstance(callback, Callback):
                stop_requests.append(callback.on_epoch(trainer, row_copy))
            else:
                stop_requests.append(callback(row_copy))
            for name, value in row_copy.items():
                if name not in engine_columns:
                    _record_value(row, str(name), value)
        return self.reduce_any(stop_requests)

    def on_sync(self, trainer: TrainerView, rows: int) -> None:
        for callback in self.objects:
            callback.on_sync(trainer, rows)
