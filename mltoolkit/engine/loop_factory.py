"""Assemble a training loop from the parts for one run, for a stack of runs, or for several workers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from mltoolkit.data.lazy_array import BLOCK_BYTES
from mltoolkit.engine.costs import count_elements
from mltoolkit.engine.trainer import Trainer
from mltoolkit.extensions.distributed.sharded_loop import DistributedMetrics, DistributedRunner, ShardedSampler
from mltoolkit.extensions.stacking import StackedMetrics, StackedSampler, StackStopConditions
from mltoolkit.training.batches import BatchSampler, Samples
from mltoolkit.training.callbacks import Callback, DivergenceCheck, EarlyStopping
from mltoolkit.training.history import History, RunState
from mltoolkit.training.metrics import MetricAccumulator
from mltoolkit.training.runner import Runner
from mltoolkit.utils.rng import create_rng


def get_chunk_size(trainer: Trainer, samples: Samples) -> int:
    """The samples of as many full batches as fit in the processor's cache, with their outputs."""
    if trainer.settings.augment:  # each batch is computed separately, so its rounding is independent of the others
        return trainer.batch_size
    target_shape = samples.targets.shape
    if trainer.factory.weighting:
        target_shape = samples.targets.dtype["target"].shape
    output_bytes = math.prod(target_shape[: len(trainer.model.network.output_shape) - 1])
    output_bytes *= trainer.model.output_dim * trainer.model.dtype.itemsize
    batch_bytes = trainer.batch_size * (samples.x.sample_bytes + output_bytes) * len(trainer.runs)
    return trainer.batch_size * max(1, BLOCK_BYTES // batch_bytes)


def create_sampler(trainer: Trainer, samples: Samples) -> BatchSampler:
    settings = trainer.settings
    arguments = (samples, trainer.batch_size, get_chunk_size(trainer, samples))
    if len(trainer.runs) > 1:
        return StackedSampler(*arguments, [run.seed for run in trainer.runs], settings.shuffle)
    rng = create_rng(settings.seed, "shuffle")
    if trainer.factory.data_parallel:
        return ShardedSampler(trainer.factory.data_parallel, trainer.factory.step, *arguments, rng, settings.shuffle)
    return BatchSampler(*arguments, rng, settings.shuffle)


def create_metrics(trainer: Trainer) -> MetricAccumulator:
    if len(trainer.runs) > 1:
        return StackedMetrics(len(trainer.runs), trainer.model, trainer.batch_size, trainer.factory.loss)
    if trainer.factory.data_parallel:
        return DistributedMetrics(
            trainer.factory.data_parallel, trainer.model, trainer.batch_size, trainer.factory.loss
        )
    return MetricAccumulator(trainer.model, trainer.batch_size, trainer.factory.loss)


def create_runner(trainer: Trainer) -> Runner:
    if trainer.factory.data_parallel:
        return DistributedRunner(trainer.factory.data_parallel)
    return Runner()


def create_callbacks(
    trainer: Trainer,
    history: History,
    divergence_check: DivergenceCheck,
    run_states: Sequence[RunState],
    end_run: Callable[[int, str], None],
) -> list[Callback]:
    """In the order in which they are called. The first that stops a run gives it its status."""
    settings = trainer.settings
    early_stoppings = []
    if settings.patience:
        criterion = settings.get_criterion("loss")
        for index in range(len(run_states)):
            early_stoppings.append(EarlyStopping(criterion, settings.patience, settings.min_delta, run_states, index))
    callbacks: list[Callback] = [FeatureRecorder(history)]
    if trainer.factory.plateau_tracker:
        callbacks.append(trainer.factory.plateau_tracker)
    if len(run_states) > 1:
        callbacks.append(StackStopConditions(run_states, divergence_check, early_stoppings, end_run))
    else:
        callbacks += [divergence_check, *early_stoppings]
    if settings.callbacks:
        callbacks.append(trainer.user_callbacks)
    return callbacks


class FeatureRecorder(Callback):
    """Adds what the features have counted in an epoch to the history."""

    def __init__(self, history: History) -> None:
        self.history = history

    def on_epoch(self, trainer: Trainer, row: dict[str, Any]) -> None:
        factory = trainer.factory
        self._record_skips(trainer, row)
        if factory.mixed_precision and factory.mixed_precision.loss_scaler:
            row["overflowed"] = factory.mixed_precision.loss_scaler.pop_overflow_count()
        if factory.run_count == 1:
            self.history.probes += factory.monitor.pop_measurements(row["epoch"])
            factory.monitor.start_epoch(row["epoch"])

    def _record_skips(self, trainer: Trainer, row: dict[str, Any]) -> None:
        """The epoch's fraction is the mean over the layers, or with unit skipping over the weights."""
        factory = trainer.factory
        skip_counts = factory.skipper.skip_counts
        has_unit_skips = factory.unit_skipper is not None
        for name, counter in factory.unit_counters.items():
            skipped_steps = counter.pop_skipped_steps()
            skip_counts[name] = skip_counts.get(name, 0) + skipped_steps
            has_unit_skips |= bool(skipped_steps.any())
        fractions = {
            layer.name: skip_counts.get(layer.name, 0) / trainer.steps_per_epoch for layer in trainer.selection
        }
        skip_counts.clear()
        self.history.skips.append(fractions)
        row["skipped"] = sum(fractions.values()) / len(fractions)
        if has_unit_skips:
            sizes = {layer.name: count_elements(shapes) for layer, shapes in trainer.selection.items()}
            row["skipped"] = sum(fractions[name] * size for name, size in sizes.items()) / sum(sizes.values())
