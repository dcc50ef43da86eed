"""Convert a time budget into each variant's number of epochs."""

import time
from collections.abc import Sequence
from dataclasses import replace

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.trainer import Trainer
from mltoolkit.experiments.variants import Variant
from mltoolkit.optim.lbfgs import LBFGS
from mltoolkit.training.interrupts import Interrupt

MAX_PILOT_SECONDS = 0.2
PILOT_INTERVAL_COUNT = 4
PILOT_EPOCHS = 10**6  # more than a pilot run reaches
PILOT_LR = 1e-6  # too low to diverge; the rate does not affect the time of a step


def fit_epochs_to_budget(copies: Sequence[Variant], data: Dataset, seconds: float) -> None:
    """Give one variant, which has a copy for each fold, the epochs that take ``seconds``. A schedule spans those."""
    variant = copies[0]
    if isinstance(variant.runs[0].optimizer, LBFGS):
        raise ValueError("time_budget needs steps of constant cost, and LBFGS has a line search. Use epochs=.")
    epoch_seconds = _measure_epoch_seconds(variant, data, min(seconds, MAX_PILOT_SECONDS))
    epochs = round(seconds / epoch_seconds)
    if epochs < 1:
        raise ValueError(
            f"time_budget={seconds:g} is less than one epoch of {variant.name}, {epoch_seconds:.2g} seconds. Raise it."
        )
    settings = Settings.from_keywords(variant.keywords | {"epochs": epochs})
    for copy in copies:
        copy.runs = [replace(settings, lr=run.lr, seed=run.seed) for run in copy.runs]


def _measure_epoch_seconds(variant: Variant, data: Dataset, pilot_seconds: float) -> float:
    """Time a pilot run in several intervals. The fastest is the least disturbed by start-up and other programs."""
    settings = replace(variant.runs[0], epochs=PILOT_EPOCHS, lr=PILOT_LR, callbacks=[], patience=None, min_delta=0.0)
    job = TrainingJob(Trainer(variant.model, data, runs=[settings]), data)
    step_seconds = []
    for _ in range(PILOT_INTERVAL_COUNT):
        first_step = job.trainer.steps
        start_time = time.perf_counter()
        job.advance(pilot_seconds / PILOT_INTERVAL_COUNT, Interrupt())
        step_seconds.append((time.perf_counter() - start_time) / max(1, job.trainer.steps - first_step))
    return min(step_seconds) * job.trainer.steps_per_epoch
