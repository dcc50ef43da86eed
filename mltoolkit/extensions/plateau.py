"""The state of ``ReduceOnPlateau`` for each run of a job."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from mltoolkit.optim.plateau import ReduceOnPlateau
from mltoolkit.optim.schedules import Schedule
from mltoolkit.training.callbacks import Callback


@dataclass
class PlateauState:
    """A file stores these fields under their names."""

    multiplier: float = 1.0
    best_loss: float = math.inf
    epochs_without_improvement: int = 0
    remaining_cooldown_epochs: int = 0

    def record_loss(self, rule: ReduceOnPlateau, val_loss: float) -> None:
        self.epochs_without_improvement += 1
        if val_loss < self.best_loss * (1 - math.copysign(rule.threshold, self.best_loss)):
            self.best_loss = val_loss
            self.epochs_without_improvement = 0
        if self.remaining_cooldown_epochs:
            self.remaining_cooldown_epochs -= 1
            self.epochs_without_improvement = 0
        if self.epochs_without_improvement > rule.patience:
            self.multiplier *= rule.factor
            self.remaining_cooldown_epochs = rule.cooldown
            self.epochs_without_improvement = 0


class PlateauTracker(Schedule, Callback):
    """As a callback it reads each epoch's validation loss, and as the step's schedule it returns the multipliers."""

    def __init__(self, rule: ReduceOnPlateau, run_count: int, dtype: np.dtype) -> None:
        self.rule = rule
        self.dtype = dtype
        self.states = [PlateauState() for _ in range(run_count)]

    def on_epoch(self, trainer: Any, row: dict[str, Any]) -> None:
        for state, val_loss in zip(self.states, np.ravel(row["val_loss"]), strict=True):
            state.record_loss(self.rule, float(val_loss))

    def get_lr_multiplier(self, step: int, steps_per_epoch: int) -> Any:
        """A float, or for a stack a column with one multiplier per run."""
        if len(self.states) == 1:
            return self.states[0].multiplier
        return np.array([[state.multiplier] for state in self.states], self.dtype)

    def state_dict(self) -> dict[str, Any]:
        return {"runs": [asdict(state) for state in self.states]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.states = [PlateauState(**fields) for fields in state["runs"]]
