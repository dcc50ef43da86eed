"""Train the variants of a comparison on one dataset: in stacks, on an executor, or on MPI workers."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.seen_samples import add_training_samples
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.trainer import Trainer
from mltoolkit.experiments.callback_copies import copy_callback
from mltoolkit.experiments.comparison_progress import ComparisonProgress
from mltoolkit.experiments.lr_grid import MAX_EXTENSION_ROUNDS, plan_extension
from mltoolkit.experiments.stacks import VariantStack, group_into_stacks
from mltoolkit.experiments.train import create_job
from mltoolkit.experiments.variants import Variant
from mltoolkit.training.interrupts import Interrupt

if TYPE_CHECKING:
    from concurrent.futures import Executor


@dataclass
class VariantTrainer:
    """Adds each completed run to ``tracker``."""

    data: Dataset
    timed: bool
    executor: "Executor | None"
    interrupt: Interrupt
    tracker: ComparisonProgress

    def train(self, variants: list[Variant], extend_grid: bool) -> None:
        """With ``extend_grid``, each variant's ``runs`` grows until its best learning rate is interior."""
        callbacks = [variant.runs[0].callbacks for variant in variants]
        has_grid = len({settings.lr for settings in variants[0].runs}) > 1
        pending = variants
        for round_index in range(MAX_EXTENSION_ROUNDS + 1):
            for variant, originals in zip(pending, callbacks, strict=True):
                for settings in variant.runs:
                    settings.callbacks = [copy_callback(callback, self.data) for callback in originals]
            self._train_runs(pending)
            entries = self.tracker.get_entries(variants)
            is_complete = len(entries) == sum(len(variant.runs) for variant in variants)
            if self.interrupt.requested or not is_complete:
                break
            if not (extend_grid and has_grid) or round_index == MAX_EXTENSION_ROUNDS:
                break
            pending = plan_extension(variants, entries, self.data.targets.metric)
            if not pending:
                break
            for variant, extension in zip(variants, pending, strict=True):
                variant.add_runs(extension.runs)
        self._assign_seen_samples(variants)

    def _train_runs(self, variants: list[Variant]) -> None:
        if self.interrupt.requested:
            return
        stack_groups = group_into_stacks(variants, self.data, self.timed)
        if self.executor is None:
            for stacks in stack_groups:
                self._train_stack_group(stacks)
            return
        from mltoolkit.experiments.executors import train_on_executor

        all_stacks = [stack for stacks in stack_groups for stack in stacks]
        for run in train_on_executor(self.executor, all_stacks, self.data, self.interrupt, self.tracker.update_display):
            self.tracker.add_run(run)

    def _train_stack_group(self, stacks: list[VariantStack]) -> None:
        """Train stacks that have the same frozen prefix. They share ``training_data``, which caches its output."""
        training_data = None
        for variant, stack in stacks:
            if self.interrupt.requested:
                return
            if (stack[0].workers or 1) > 1:
                self._train_data_parallel(variant, stack[0])
                continue
            job = TrainingJob(Trainer(variant.model, self.data, runs=stack), self.data, training_data)
            training_data = job.training_data
            self.tracker.track_job(variant, job, self.interrupt)

    def _train_data_parallel(self, variant: Variant, settings: Settings) -> None:
        """Train one run on MPI workers. A failure is only a warning if other runs have already completed."""
        from mltoolkit.experiments.mpi_launcher import train_on_workers

        def show_progress(fraction: float, status: str, curves: object) -> None:
            self.tracker.update_display(fraction, variant.name)

        job_factory = partial(create_job, variant.model, self.data)
        try:
            run = train_on_workers(job_factory, settings, self.interrupt, show_progress)
        except RuntimeError as error:
            if not self.tracker.completed_runs:
                raise
            warnings.warn(f"A run failed; the completed runs are kept. {error}", stacklevel=6)
        else:
            self.tracker.add_run(replace(run.with_dataset(self.data), training_state=None))

    def _assign_seen_samples(self, variants: list[Variant]) -> None:
        """Make the runs from other processes refer to this process's records of the training samples."""
        for variant in variants:
            inherited_samples = getattr(variant.model, "seen_samples", None)
            for _, _, run in self.tracker.get_entries([variant]):
                run.model.seen_samples = inherited_samples
                if run.steps:
                    run.model.seen_samples = add_training_samples(inherited_samples, self.data)
