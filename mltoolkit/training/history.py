"""What the runs of a job have done so far, and how each of them ended."""

import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mltoolkit.utils.arrays import Array


class UnitUpdates(NamedTuple):
    """How often the units of one layer updated. The last bin ends at the run's last step."""

    counts: Array  # (bins, sampled units)
    bin_width: int  # in steps
    unit_stride: int  # column i is unit i·unit_stride


@dataclass
class RunState:
    """The state of one run. In a stack, a run that has ended keeps training but is no longer recorded."""

    status: str = "running"  # then "finished", "stopped early", "stopped", "diverged" or "interrupted"
    epochs: int = 0
    steps: int = 0
    seconds: float = 0.0  # of an unfinished epoch
    weights: dict[str, Array] | None = None  # the best so far with early stopping, and otherwise the last
    best_loss: float = np.inf  # the best monitored value, negated if higher is better
    best_epoch: int | None = None
    improvement_threshold: float = np.inf
    epochs_without_improvement: int = 0  # epochs since the monitored value last improved by min_delta
    flops: dict[str, tuple[int, int]] = field(default_factory=dict)  # FLOPs executed, and those of plain training
    geometric_mean_ratio: float = np.inf  # the geometric mean of r·lr, or of a unit's ‖dY‖₂, in the decisions
    bytes_sent: int = 0  # by one worker
    traffic: dict[str, tuple[int, int]] = field(default_factory=dict)  # as flops, for weight updates and bytes
    unit_updates: dict[str, UnitUpdates] = field(default_factory=dict)  # by layer name


def _create_column(values: list[Any]) -> Array:
    if any(isinstance(value, str) for value in values):
        return np.array(values, object)
    return np.array(values)


@dataclass
class History:
    """A row for each epoch. A value is one number, or one for each run of a stack."""

    rows: list[dict[str, Any]] = field(default_factory=list)
    skips: list[dict[str, Any]] = field(default_factory=list)  # for each epoch: layer name → fraction skipped
    probes: list[tuple[int, str, float, float]] = field(default_factory=list)  # epoch, layer, ‖G‖, ‖ΔW‖ / ‖W‖
    _columns: dict[str, Array] = field(default_factory=dict)

    def truncate(self, epoch_count: int) -> "History":
        """A copy with the first ``epoch_count`` epochs."""
        probes = [probe for probe in self.probes if probe[0] <= epoch_count]
        return History(self.rows[:epoch_count], self.skips[:epoch_count], probes)

    def get_skips(self, run_index: int, epoch_count: int) -> list[dict[str, float]]:
        """One run's skipped fractions in the first ``epoch_count`` epochs."""
        return [
            {name: float(np.take(fraction, run_index, mode="clip")) for name, fraction in row.items()}
            for row in self.skips[:epoch_count]
        ]

    def _extend_columns(self) -> None:
        """A column is NaN in the epochs whose rows lack it."""
        old_row_count = len(self._columns.get("epoch", ()))
        new_rows = self.rows[old_row_count:]
        if not new_rows:
            return
        names = dict.fromkeys(itertools.chain(self._columns, *new_rows))
        for name in names:
            values = _create_column([row.get(name, np.nan) for row in new_rows])
            if name in self._columns:
                values = np.concatenate([self._columns[name], values])
            elif old_row_count:
                values = np.concatenate([np.full(old_row_count, np.nan), values])
            self._columns[name] = values

    def get_columns(self, run_index: int, epoch_count: int | None = None) -> dict[str, Array]:
        self._extend_columns()
        columns = {}
        for name, values in self._columns.items():
            columns[name] = values[:epoch_count]
            if values.ndim == 2:
                columns[name] = values[:epoch_count, run_index]
        return columns

    def to_frame(self, run_index: int, epoch_count: int | None, metric_name: str) -> pd.DataFrame:
        names = ["epoch", "step", "loss", "val_loss", metric_name, f"val_{metric_name}", "lr", "skipped", "seconds"]
        columns = self.get_columns(run_index, epoch_count)
        return pd.DataFrame({name: columns.get(name, np.empty(0)) for name in [*names, *columns]})
