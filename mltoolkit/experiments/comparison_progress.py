"""Track the completed runs of a comparison, and display its progress."""

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.experiments.execution import Curves, run_to_completion
from mltoolkit.experiments.variants import Variant
from mltoolkit.results.progress import ProgressDisplay
from mltoolkit.results.run import Run
from mltoolkit.results.summary_tables import ComparisonEntry
from mltoolkit.training.interrupts import Interrupt
from mltoolkit.utils.arrays import Array


class ComparisonProgress:
    """The completed runs, and a live display of each variant's best loss curve so far."""

    def __init__(self, variants: list[Variant], data: Dataset, progress: bool | None) -> None:
        self.variants = variants
        self.completed_runs: dict[int, Run] = {}  # id(run.settings) → run
        self.active_job: tuple[Variant, TrainingJob] | None = None
        if len(data.validation):
            self.loss_column = "val_loss"
            label = "validation loss"
        else:
            self.loss_column = "loss"
            label = "loss"
        max_epochs = max(variant.runs[0].epochs for variant in variants)
        self.display = ProgressDisplay(progress, label, max_epochs, self._get_best_curves)

    @property
    def planned_run_count(self) -> int:
        return sum(len(variant.runs) for variant in self.variants)

    def add_run(self, run: Run) -> None:
        self.completed_runs[id(run.settings)] = run

    def track_job(self, variant: Variant, job: TrainingJob, interrupt: Interrupt) -> None:
        """Run ``job`` to its end with live progress, and add its runs."""
        run_count = len(job.run_states)
        self.active_job = (variant, job)
        run_to_completion(job, interrupt, lambda fraction: self.update_display(fraction * run_count, variant.name))
        self.active_job = None
        for index in range(run_count):
            self.add_run(Run.from_job(job, index, resumable=False))

    def get_run(self, settings: Settings) -> Run | None:
        return self.completed_runs.get(id(settings))

    def get_entries(self, variants: list[Variant]) -> list[ComparisonEntry]:
        """Return the completed runs of ``variants``, in the planned order."""
        entries = []
        for variant in variants:
            for settings in variant.runs:
                run = self.get_run(settings)
                if run is not None:
                    entries.append((variant.name, variant.labels, run))
        return entries

    def update_display(self, active_run_progress: float = 0, variant_name: str = "") -> None:
        """``active_run_progress`` is the sum of the completed fractions of the runs that are training."""
        fraction = (len(self.completed_runs) + active_run_progress) / self.planned_run_count
        status = f"{self.planned_run_count} runs"
        if variant_name:
            status += f", now {variant_name}"
        self.display.update(fraction, status)

    def close_display(self) -> None:
        self.display.close(f"{len(self.completed_runs)} runs: the best of each variant")

    def _get_best_curves(self) -> Curves:
        """Return, for each variant, the loss curve with the lowest last value."""
        histories = [(name, run.curves()) for name, _, run in self.get_entries(self.variants)]
        if self.active_job:
            variant, job = self.active_job
            for run_index in range(len(job.run_states)):
                histories.append((variant.name, job.history.get_columns(run_index)))

        best_losses: dict[str, Array] = {}
        for name, history in histories:
            losses = history.get(self.loss_column, np.empty(0))
            if len(losses) == 0:
                continue
            if name not in best_losses or _get_last_loss(losses) <= _get_last_loss(best_losses[name]):
                best_losses[name] = losses

        curves = {}
        for color_index, name in enumerate(dict.fromkeys(variant.name for variant in self.variants)):
            if name in best_losses:
                curves[name] = (color_index, best_losses[name])
        return curves


def _get_last_loss(losses: Array) -> float:
    """NaN counts as infinity, so that a diverged run ranks last."""
    return float(np.nan_to_num(losses[-1], nan=np.inf))
