"""The training loop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mltoolkit.training.batches import BatchSampler
from mltoolkit.training.callbacks import Callback, TrainerView
from mltoolkit.training.history import History
from mltoolkit.training.metrics import MetricAccumulator
from mltoolkit.training.step import ScheduledStep
from mltoolkit.training.stopwatch import Stopwatch


@dataclass
class TrainingLoop:
    """Epochs of steps. Its position is in attributes, none in the generator, so it can be saved between any steps."""

    trainer: TrainerView
    step: ScheduledStep
    sampler: BatchSampler
    metrics: MetricAccumulator
    validate: Callable[[], list[Any]]  # returns the validation loss and metric
    callbacks: Sequence[Callback] = ()
    history: History = field(default_factory=History)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    epoch_count: int = 0  # completed
    stop_status: str | None = None  # set when a callback stops the run

    def __post_init__(self) -> None:
        self.batches = self.sampler.iter_batches()

    def iter_steps(self, last_step: int) -> Iterator[None]:
        """Train up to ``last_step``, and yield after each step, so that the caller can draw, save or stop."""
        step_callbacks = [callback for callback in self.callbacks if callback.has_step_hook()]
        while self.stop_status is None and self.step.step_count < last_step:
            x, target, sample_count = next(self.batches)
            output = self.step.run(x, target, sample_count)
            self.metrics.pending.append((output, target))
            for callback in step_callbacks:
                if callback.on_step(self.trainer):
                    self.stop_status = callback.stop_status
            if self.sampler.position == self.sampler.sample_count:
                self.finish_epoch()
            elif self.sampler.position == self.sampler.chunk_start:  # the gathered samples are used up
                self.metrics.flush()
            yield

    def finish_epoch(self) -> None:
        """Validate, add a row to the history, shuffle, and call the callbacks."""
        self.epoch_count += 1
        metric_name = self.trainer.model.task.metric_name
        loss, metric = self.metrics.pop_means(self.sampler.sample_count)
        val_loss, val_metric = self.validate()
        row = {
            "epoch": self.epoch_count,
            "step": self.step.step_count,
            "loss": loss,
            "val_loss": val_loss,
            metric_name: metric,
            f"val_{metric_name}": val_metric,
            "lr": self.step.current_lr,
            "skipped": 0.0,
            "seconds": self.stopwatch.reset(),
        }
        self.history.rows.append(row)
        self.sampler.start_epoch()
        stop_statuses = [callback.stop_status for callback in self.callbacks if callback.on_epoch(self.trainer, row)]
        if stop_statuses:
            self.stop_status = stop_statuses[0]

    def restart_chunk(self) -> None:
        """Discard the gathered samples, so that the next batch reflects a change to the sampler."""
        self.metrics.flush()
        self.sampler.chunk_start = self.sampler.position
        self.batches = self.sampler.iter_batches()

    def state_dict(self) -> dict[str, Any]:
        return {
            "epoch_count": self.epoch_count,
            "seconds": self.stopwatch.get_seconds(),
            "metrics": self.metrics.state_dict(),
            "sampler": self.sampler.state_dict(),
            "step": self.step.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epoch_count = state["epoch_count"]
        self.stopwatch = Stopwatch(state["seconds"])
        self.sampler.load_state_dict(state["sampler"])
        self.metrics.load_state_dict(state["metrics"], self.sampler.gather_served_targets())
        self.step.load_state_dict(state["step"])
