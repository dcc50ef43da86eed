"""One run, or one stack of runs, from its first step to its last."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine import loop_factory
from mltoolkit.engine.augmentation import augment_samples, create_augmenter
from mltoolkit.engine.metric_recorder import MetricRecorder
from mltoolkit.engine.trainer import Trainer
from mltoolkit.engine.training_data import TrainingData
from mltoolkit.engine.work_counter import WorkCounter
from mltoolkit.training.batches import Samples
from mltoolkit.training.callbacks import DivergenceCheck
from mltoolkit.training.history import History, RunState
from mltoolkit.training.interrupts import Interrupt
from mltoolkit.training.loop import TrainingLoop
from mltoolkit.training.metrics import MetricAccumulator
from mltoolkit.training.stopwatch import Stopwatch
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.blas_threads import limit_blas_threads


class TrainingJob:
    """Drives the loop of a Trainer on a dataset, applies ``changes`` between steps, and records how each run ends."""

    def __init__(
        self,
        trainer: Trainer,
        data: Dataset,
        training_data: TrainingData | None = None,
        history: History | None = None,
    ) -> None:
        self.trainer = trainer
        self.data = data
        self.settings = trainer.settings
        if self.settings.patience and not len(data.validation):
            raise ValueError("patience monitors the validation loss. Give the Dataset a validation fraction above 0.")
        if self.settings.monitor and not len(data.validation):
            raise ValueError("monitor= names a validation metric. Give the Dataset a validation fraction above 0.")
        if trainer.factory.plateau_tracker and not len(data.validation):
            raise ValueError("ReduceOnPlateau monitors the validation loss. Give the Dataset a validation fraction.")
        self.changes = trainer.changes
        self.history = history or History()
        self.run_states = [RunState() for _ in trainer.runs]
        self.work_counter = WorkCounter(trainer.factory)
        self.augmenter = create_augmenter(trainer.model, data, self.settings.augment)
        self._set_training_data(training_data)

        metrics = loop_factory.create_metrics(trainer)
        divergence_check = DivergenceCheck(metrics, has_validation=len(data.validation) > 0)
        end_run = partial(TrainingJob._end_run, weakref.proxy(self))  # a reference cycle would keep the data alive
        callbacks = loop_factory.create_callbacks(trainer, self.history, divergence_check, self.run_states, end_run)
        if self.settings.metrics:  # first, since the other callbacks read its columns
            compute_outputs = partial(TrainingJob._compute_outputs, weakref.proxy(self))
            callbacks.insert(0, MetricRecorder(trainer, data, compute_outputs))
        self.loop = TrainingLoop(
            trainer,
            trainer.factory.step,
            loop_factory.create_sampler(trainer, self._create_training_samples()),
            metrics,
            self._create_validation(metrics),
            callbacks,
            self.history,
            Stopwatch(self.training_data.seconds),
        )
        self.loop.sampler.set_unshuffled_order(self.data.get_unshuffled_order())
        self.runner = loop_factory.create_runner(trainer)
        if self.settings.callbacks:  # they may call trainer.freeze or trainer.skip_updates
            trainer.change_context = self._follow_change
        if len(trainer.runs) == 1:
            trainer.factory.monitor.start_epoch(0)

    @property
    def epoch(self) -> int:
        """The number of completed epochs."""
        return self.loop.epoch_count

    @property
    def is_running(self) -> bool:
        return any(state.status == "running" for state in self.run_states)

    @property
    def is_main_process(self) -> bool:
        """Of several workers, only one shows progress and writes files."""
        parallel = self.trainer.factory.data_parallel
        return parallel is None or parallel.group.rank == 0

    def broadcast(self, value: Any) -> Any:
        """The main process's value."""
        parallel = self.trainer.factory.data_parallel
        if parallel is None:
            return value
        return parallel.group.broadcast_object(value)

    def advance(self, seconds: float, interrupt: Interrupt, until_step: float = math.inf) -> None:
        """Take at least one step. Pause after ``seconds``, at ``until_step``, or before the next of ``changes``."""
        if not self.is_running:
            return
        trainer = self.trainer
        last_step = self.settings.get_last_step(trainer.steps_per_epoch)
        pause_step = min([last_step, *(step for step in self.changes if step > trainer.steps)])
        # Divergence gets one clear message, not numpy's many.
        with np.errstate(all="ignore"), limit_blas_threads(trainer.threads), self.loop.stopwatch:
            if trainer.steps in self.changes and trainer.steps < last_step:
                self.apply_change(self.changes[trainer.steps])
            is_interrupted = self.runner.advance(self.loop, pause_step, seconds, interrupt, until_step)
        if is_interrupted:
            interrupt.requested = True
        if self.loop.stop_status:
            self._end_all_runs(self.loop.stop_status)
        elif is_interrupted:
            self._end_all_runs("interrupted")
        elif trainer.steps >= last_step:
            self._end_all_runs("finished")

    def apply_change(self, change: Mapping[str, Any]) -> None:
        """Set another learning rate, skipping rule or selection of trainable layers, between two steps."""
        with self._follow_change():
            self.trainer.apply_change(change)

    @contextmanager
    def _follow_change(self) -> Iterator[None]:
        """Count the steps before a change, and afterwards compute the training data for a new frozen prefix."""
        self.loop.restart_chunk()
        self.work_counter.count_new_steps(self.training_data.is_cached)
        yield
        if self._partition is not self.trainer.factory.partition:
            self._set_training_data(None)
            self.loop.validate = self._create_validation(self.loop.metrics)
            self.loop.sampler.samples = self._create_training_samples()
            self.loop.sampler.chunk_size = loop_factory.get_chunk_size(self.trainer, self.training_data.train)

    def _set_training_data(self, training_data: TrainingData | None) -> None:
        trainer = self.trainer
        self._partition = trainer.factory.partition
        if training_data is None:
            with limit_blas_threads(trainer.threads):
                prefix = self._partition.prefix
                training_data = TrainingData.from_dataset(
                    trainer.model, self.data, prefix, trainer.cache_limit, self.augmenter is not None
                )
        self.training_data = training_data.with_weights(trainer.factory.weighting, self.data)
        cached_sample_count = 0
        if training_data.is_cached:
            cached_sample_count = len(self.data.train)
        self.work_counter.start_selection(cached_sample_count)

    def _create_training_samples(self) -> Samples:
        """The samples that the steps read. Validation and ``metrics=`` read ``training_data``, without augmentation."""
        samples = self.training_data.train
        if self.augmenter is None:
            return samples
        trainer = self.trainer
        images = self.training_data.images
        assert images is not None
        seeds = [run.seed for run in trainer.runs]
        prefix = self._partition.prefix
        return augment_samples(self.augmenter, images, samples, trainer.model, prefix, seeds, trainer.factory.step)

    def _create_validation(self, metrics: MetricAccumulator) -> Callable[[], list[Any]]:
        trainer = self.trainer
        batch_size = trainer.model.get_inference_batch_size(self._partition.suffix, len(trainer.runs))
        evaluate = partial(metrics.evaluate, trainer.factory.step_nodes, self.training_data.validation, batch_size)

        def validate() -> list[Any]:
            with trainer.use_averaged_weights():
                return evaluate()

        return validate

    def _compute_outputs(self, split: str) -> Array:
        """The outputs for the "train" or the "validation" split, with the weights that validation uses."""
        trainer = self.trainer
        batch_size = trainer.model.get_inference_batch_size(self._partition.suffix, len(trainer.runs))
        x = getattr(self.training_data, split).x
        with trainer.use_averaged_weights():
            return self.loop.metrics.compute_outputs(trainer.factory.step_nodes, x, batch_size)

    def get_run_state(self, run_index: int, status: str) -> RunState:
        """The state that one run would have if it ended now."""
        trainer = self.trainer
        state = self.run_states[run_index]
        counter = self.work_counter
        counter.count_new_steps(self.training_data.is_cached)
        with np.errstate(all="ignore"):
            if not trainer.factory.buffer.is_finite(run_index):
                status = "diverged"
        seconds = 0.0
        if self.loop.sampler.position:
            seconds = self.loop.stopwatch.get_seconds() / len(trainer.runs)
        ratios = [skipper.get_geometric_mean_ratio() for skipper in trainer.factory.skipper.layers]
        unit_counters = {name: each for name, each in trainer.factory.unit_counters.items() if each.step_count}
        ratios += [each.get_geometric_mean_norm(run_index) for each in unit_counters.values()]
        return replace(
            state,
            status=status,
            epochs=self.epoch,
            steps=trainer.steps,
            seconds=seconds,
            weights=state.weights or trainer.snapshot(run_index),
            flops=counter.get_flops(run_index),
            traffic=counter.get_traffic(run_index, trainer.bytes_sent),
            unit_updates={name: each.get_run_updates(trainer.steps, run_index) for name, each in unit_counters.items()},
            geometric_mean_ratio=min(ratios, default=math.inf),
            bytes_sent=trainer.bytes_sent,
        )

    def _end_run(self, run_index: int, status: str) -> None:
        self.run_states[run_index] = self.get_run_state(run_index, status)

    def _end_all_runs(self, status: str) -> None:
        for index, state in enumerate(self.run_states):
            if state.status == "running":
                self._end_run(index, status)
