"""One training run of the playground. This module does not depend on ipywidgets."""

import math
from dataclasses import replace
from typing import Any

from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.trainer import Trainer
from mltoolkit.nn.architectures import mlp
from mltoolkit.nn.layer import Layer
from mltoolkit.results.run import Run
from mltoolkit.training.interrupts import Interrupt
from mltoolkit.widgets.code_generation import generate_script
from mltoolkit.widgets.config import ACTIVATIONS, PlaygroundConfig
from mltoolkit.widgets.datasets import DataSource

MAX_EPOCHS = 100_000


class PlaygroundSession:
    """A run that trains in time slices."""

    def __init__(self, source: DataSource, config: PlaygroundConfig) -> None:
        self.source = source
        self.data = data = source.data
        self.scored_split = "train"
        if len(data.validation) > 0:
            self.scored_split = "validation"
        self.initial_config = config
        self.config = config
        model = mlp(*config.hidden, activation=ACTIVATIONS[config.activation], dropout=config.dropout)
        self.trainer = Trainer(model, data, epochs=MAX_EPOCHS, **config.get_settings())
        self.job = TrainingJob(self.trainer, data)

    def apply_settings(self, config: PlaygroundConfig) -> None:
        """Use the ``lr``, ``train_last`` and skipping rule of ``config`` from the next step on."""
        previous_settings = self.config.get_mutable_settings()
        for name, value in config.get_mutable_settings().items():
            if repr(value) != repr(previous_settings[name]):
                step_changes = self.job.changes.setdefault(self.trainer.steps, {})
                step_changes[name] = value
        self.config = config

    def train_epochs(self, epoch_count: int, timeout_seconds: float) -> None:
        """Train until ``epoch_count`` more epochs have ended or the timeout expires, for at least one step."""
        last_step = (self.job.epoch + epoch_count) * self.trainer.steps_per_epoch
        self.job.advance(timeout_seconds, Interrupt(), last_step)

    def get_weighted_layers(self) -> list[Layer]:
        return [layer for layer in self.trainer.model.get_leaf_layers() if layer.param_shapes]

    def get_frozen_names(self) -> set[str]:
        """Return the layers that ``config`` freezes. ``trainer.selection`` changes only at the next step."""
        if not self.config.train_last:
            return set()
        return {layer.name for layer in self.get_weighted_layers()[: -self.config.train_last]}

    def get_skipped_fractions(self) -> dict[str, float]:
        """Return the fraction of updates that each trainable layer skipped in the last epoch."""
        if not (self.config.threshold and self.job.history.skips):
            return {}
        frozen_names = self.get_frozen_names()
        return {name: fraction for name, fraction in self.job.history.skips[-1].items() if name not in frozen_names}

    def get_unit_updates(self) -> dict[str, tuple[Any, int, int]]:
        """Return each layer's update counts by bin of steps and unit, if units are being skipped."""
        if not (self.config.threshold and self.config.granularity == "unit"):
            return {}
        counters = self.trainer.factory.unit_counters
        return {name: each.get_run_updates(self.trainer.steps, 0) for name, each in counters.items() if each.step_count}

    def create_run(self) -> Run:
        """Return a snapshot of the run, with settings that reproduce it."""
        run = Run.from_job(self.job)
        run.settings = replace(run.settings, **self._get_replay_settings())
        return run

    def generate_code(self) -> str:
        return generate_script(self.source.code, self.initial_config, self._get_replay_settings(), self.scored_split)

    def _get_replay_settings(self) -> dict[str, Any]:
        """Return the keyword arguments that make ``train`` repeat exactly the steps taken so far."""
        step_count = self.trainer.steps
        steps_per_epoch = self.trainer.steps_per_epoch
        max_steps = None
        if step_count % steps_per_epoch != 0:
            max_steps = step_count
        applied_changes = {step: change for step, change in self.job.changes.items() if step < step_count}
        return {
            "epochs": math.ceil(step_count / steps_per_epoch),
            "max_steps": max_steps,
            "changes": applied_changes or None,
        }
