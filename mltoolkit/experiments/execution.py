"""Run a training job to completion, with progress reports and checkpoints."""

import math
from collections.abc import Callable

import numpy as np

from mltoolkit.engine.job import TrainingJob
from mltoolkit.experiments.checkpoints import CheckpointWriter
from mltoolkit.results.run import Run
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.training.interrupts import Interrupt
from mltoolkit.utils.arrays import Array

REPORT_INTERVAL_SECONDS = 0.05
Curves = dict[str, tuple[int, Array]]  # name → (color index, one value per epoch)


def run_to_completion(
    job: TrainingJob,
    interrupt: Interrupt,
    report_progress: Callable[[float], None],
    interval_steps: int | None = None,
) -> None:
    """Train until ``job`` ends.

    ``report_progress`` receives the completed fraction periodically, and at every multiple of ``interval_steps``.
    """
    trainer = job.trainer
    while job.is_running:
        last_step = job.settings.get_last_step(trainer.steps_per_epoch)
        report_progress(trainer.steps / max(1, last_step))
        next_report_step = math.inf
        if interval_steps:
            next_report_step = (trainer.steps // interval_steps + 1) * interval_steps
        job.advance(REPORT_INTERVAL_SECONDS, interrupt, next_report_step)


def run_with_checkpoints(
    job: TrainingJob,
    interrupt: Interrupt,
    show_progress: Callable[[float, str], None],
    checkpoint: FilePath | None,
    checkpoint_every: int | None,
) -> Run:
    """Train a single run until it ends. ``show_progress`` receives the completed fraction and a status line."""
    writer = None
    interval_steps = None
    if checkpoint is not None:
        writer = CheckpointWriter(job, checkpoint, checkpoint_every)
        interval_steps = writer.interval_steps

    def report_progress(fraction: float) -> None:
        show_progress(fraction, _format_status(job))
        if writer:
            writer.save_if_scheduled()

    run_to_completion(job, interrupt, report_progress, interval_steps)
    run = Run.from_job(job)
    if writer:
        writer.save_checkpoint(run, is_final=True)
    return run


def _format_status(job: TrainingJob) -> str:
    epoch_count = job.settings.epochs
    status = f"epoch {min(job.epoch + 1, epoch_count)} of {epoch_count}"
    if job.history.rows:
        last_record = job.history.rows[-1]
        status += f", loss {last_record['loss']:.4g}"
    return status


def get_loss_curves(job: TrainingJob) -> Curves:
    """Return the training loss curve and, if there is validation data, the validation loss curve."""
    columns = job.history.get_columns(0)
    curves = {"training": (0, columns.get("loss", np.empty(0)))}
    if len(job.data.validation):
        curves["validation"] = (1, columns.get("val_loss", np.empty(0)))
    return curves
