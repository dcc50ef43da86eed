"""The learning-rate range test (Smith 2017): raise the rate at every step, and watch the loss."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.settings import Settings
from mltoolkit.engine.trainer import Trainer
from mltoolkit.engine.training_data import get_split_arrays
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.results.labels import format_axis_label
from mltoolkit.results.report import Report
from mltoolkit.training.batches import pack_targets
from mltoolkit.training.callbacks import Callback
from mltoolkit.training.interrupts import Interrupt
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_int, check_positive

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CONTROLLED_SETTINGS = {"lr", "epochs", "max_steps", "callbacks", "schedule", "changes", "workers"}
PROBE_SAMPLE_COUNT = 256


@dataclass(repr=False)
class RangeTest(Report):
    """``table`` has the loss after the step at each rate."""

    table: pd.DataFrame
    _label: str

    @property
    def suggested(self) -> float:
        """A tenth of the rate at the lowest loss. By that rate itself, training is about to become unstable."""
        return float(f"{self.table['lr'].iloc[int(self.table['loss'].argmin())] / 10:.1g}")

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        from mltoolkit.plots.dynamics import plot_range_test

        return plot_range_test(self.table, self.suggested, self._label, ax=ax)

    def figure(self) -> "Figure":
        from mltoolkit.plots.style import create_axes_column

        figure, (ax,) = create_axes_column(1)
        self.plot(ax=ax)
        return figure

    def _format_title(self) -> str:
        return f"Suggested learning rate: {self.suggested:g}"

    def _build_table(self) -> pd.DataFrame:
        return self.table.iloc[:: max(1, len(self.table) // 6)]

    @property
    def notes(self) -> list[str]:
        return ["That is a tenth of the rate at the lowest loss: a starting point for a grid."]


def _compute_loss(trainer: Trainer, data: Dataset, x: LazyArray, encoded_targets: Array) -> float:
    """The training objective on the first training samples."""
    model = trainer.model
    weighting = trainer.factory.weighting
    if weighting is None:
        return model.compute_metrics(x, encoded_targets)["loss"]
    targets = model.task.transform_targets(encoded_targets, model.output_format)
    weights = weighting.compute_training_weights(data)[: len(targets)]
    return float(weighting.loss.value(model.compute_outputs(x), pack_targets(targets, weights, model.dtype)))


def lr_range_test(
    model: Layer | Model, data: Dataset, *, low: float = 1e-5, high: float = 10.0, steps: int = 100, **settings: Any
) -> RangeTest:
    """Train a copy for ``steps`` batches while the rate rises from ``low`` to ``high``. It takes ``train``'s keywords.

    The loss is measured on the same few hundred training samples each time, so the curve needs no smoothing.
    """
    for name in sorted(settings.keys() & CONTROLLED_SETTINGS):
        raise TypeError(f"lr_range_test controls the steps and their learning rates, so it cannot use {name}=.")
    rates = np.geomspace(check_positive("low", low), check_positive("high", high), check_int("steps", steps, 2))
    losses: list[float] = []

    class IncreaseRate(Callback):
        def on_step(self, trainer: Trainer) -> bool:
            loss = _compute_loss(trainer, data, x, y)
            losses.append(float(np.nan_to_num(loss, nan=np.inf)))
            trainer.lr = float(rates[min(len(losses), steps - 1)])
            return losses[-1] > 10 * losses[0]

    settings.update(lr=low, epochs=steps, max_steps=steps, callbacks=[IncreaseRate()])
    trainer = Trainer(model, data, runs=[Settings.from_keywords(settings)])
    [(x, y)] = get_split_arrays(trainer.model, data, ["train"])
    x = x.subset(np.arange(min(x.sample_count, PROBE_SAMPLE_COUNT)))
    y = y[:PROBE_SAMPLE_COUNT]
    job = TrainingJob(trainer, data)
    while job.is_running:
        job.advance(np.inf, Interrupt())
    table = pd.DataFrame({"lr": rates[: len(losses)], "loss": losses})
    return RangeTest(table, format_axis_label("loss", trainer.model, ""))
