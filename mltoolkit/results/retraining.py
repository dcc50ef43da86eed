"""Determine whether the architecture and the settings of a run suffice to train it again."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.builder import build_model
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.trainer import Trainer
from mltoolkit.nn.graph import Graph
from mltoolkit.optim.function_schedule import FunctionSchedule
from mltoolkit.results.run_protocol import RunLike
from mltoolkit.serialization.components import deserialize_value, serialize_value
from mltoolkit.training.interrupts import deferred_interrupt

# A file stores neither initial weights nor callbacks. These sentences in ``trainable_summary`` record their use.
PRETRAINED = "It was fine-tuned from pretrained weights, which are not stored."
CALLBACKS = "It was trained with callbacks, which are not stored."
SWAPPED = "It was trained with swap=, which is not stored."
UNKNOWN_WORKERS = "It was trained with comm= or resumed with other workers, and the worker counts are not stored."
UNSTORED_INPUTS = (PRETRAINED, CALLBACKS, SWAPPED, UNKNOWN_WORKERS)
FIRST_EPOCH_TOLERANCE = 1e-4  # relative, on the training loss


class RetrainingError(ValueError):
    """The run cannot be retrained. The message names the cause."""


class SingleRunJob(TrainingJob):
    """A job of ``train`` or ``resume``, which know the members of ``UNSTORED_INPUTS`` that apply at its start."""

    unstored_inputs: tuple[str, ...] = ()


def find_unstored_inputs(job: TrainingJob) -> list[str]:
    """Return the members of ``UNSTORED_INPUTS`` that apply to ``job``."""
    trainer = job.trainer
    applies = {
        CALLBACKS: bool(job.settings.callbacks),
        SWAPPED: trainer.model.swap is not None,
        UNKNOWN_WORKERS: trainer.factory.data_parallel is not None and not job.settings.workers,
    }
    if isinstance(job, SingleRunJob):
        applies |= dict.fromkeys(job.unstored_inputs, True)
    else:
        applies[PRETRAINED] = bool(trainer.model.seen_samples or trainer.model.adaptations)
    return [sentence for sentence in UNSTORED_INPUTS if applies.get(sentence)]


def get_unstored_inputs(run: RunLike) -> list[str]:
    return [sentence for sentence in UNSTORED_INPUTS if sentence in run.trainable_summary]


def check_retrainable(run: RunLike) -> None:
    """Raise RetrainingError if ``run`` depends on anything but its data, its architecture and its settings."""
    causes = get_unstored_inputs(run)
    if run.epochs and not run.training_history.rows:
        causes.append("It was saved with model_only=True, which stores no settings.")
    if run.status in ("interrupted", "running") and run.settings.patience:
        causes.append("It was interrupted during early stopping. Resume it to its end first.")
    if isinstance(run.settings.schedule, FunctionSchedule):
        causes.append("Its schedule is a function, which is not stored.")
    if run.settings.patience and run.settings.get_criterion("loss").name in _get_function_names(run.settings):
        causes.append("Its early stopping monitors a function, which is not stored.")
    if run.model.is_ensemble:
        causes.append("It is an ensemble, and the settings are those of one member.")
    if causes:
        raise RetrainingError(" ".join(causes))


def _get_function_names(settings: Settings) -> list[str]:
    return [metric.name for metric in settings.metrics if not isinstance(metric, str)]


def _remove_metric_functions(settings: Settings) -> Settings:
    """Functions are not stored. Without early stopping, ``monitor`` does not affect the weights."""
    names = [metric for metric in settings.metrics if isinstance(metric, str)]
    if not settings.patience:
        return replace(settings, metrics=names, monitor=None)
    return replace(settings, metrics=names)


def create_untrained_network(run: RunLike) -> Graph:
    network: Graph = deserialize_value(serialize_value(run.model.network), ())
    return network


def get_retraining_settings(run: RunLike) -> Settings:
    """The settings of ``run``, with ``max_steps`` at its last step if it did not reach its end."""
    settings = _remove_metric_functions(run.settings)
    if run.status in ("interrupted", "running"):
        return replace(settings, max_steps=run.steps)
    return settings


def check_initial_state(run: RunLike, data: Dataset) -> None:
    """Raise RetrainingError unless a new network on ``data`` has the preprocessing and the start of ``run``."""
    model = build_model(create_untrained_network(run), data, run.settings, run.settings.seed)
    is_equal = model.inputs.layout == run.model.inputs.layout
    scaler_pairs: list[Any] = [(model.inputs.scaler, run.model.inputs.scaler), (model.targets, run.model.targets)]
    for actual, expected in scaler_pairs:
        for name in "mean", "scale":
            is_equal = is_equal and np.allclose(getattr(actual, name, 0), getattr(expected, name, 0), rtol=1e-9)
    if not is_equal:
        raise RetrainingError("Its preprocessing differs from that of this data. Check scale= and layout=.")
    if not is_start_recorded(run) and not _has_same_first_epoch(run, data):
        raise RetrainingError(
            "New layers do not reproduce its first epoch: it may have started from pretrained weights, "
            "or be from another release."
        )


def is_start_recorded(run: RunLike) -> bool:
    """Whether pretrained weights are always recorded. ``compare`` misses imported ones, and format 1 all."""
    return run.training_state is not None and not run.origin.is_format_1


def _has_same_first_epoch(run: RunLike, data: Dataset) -> bool:
    if not run.epochs:
        return False
    job = TrainingJob(Trainer(create_untrained_network(run), data, runs=[_remove_metric_functions(run.settings)]), data)
    with deferred_interrupt() as interrupt:
        while job.is_running and not job.history.rows:
            job.advance(math.inf, interrupt, job.trainer.steps + job.trainer.steps_per_epoch)
    if not job.history.rows:
        return False
    actual_loss = job.history.get_columns(0)["loss"][0]
    return bool(np.isclose(actual_loss, run.curves()["loss"][0], rtol=FIRST_EPOCH_TOLERANCE, equal_nan=True))
