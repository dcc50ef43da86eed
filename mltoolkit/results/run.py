"""The result of training one model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from mltoolkit.data.dataset import SPLITS, Dataset
from mltoolkit.data.seen_samples import add_training_samples
from mltoolkit.engine.augmentation import describe_prefix_cost
from mltoolkit.engine.job import TrainingJob
from mltoolkit.engine.memory_plan import MemoryPlan
from mltoolkit.engine.sample_weights import WEIGHTED_LOSS_NOTE
from mltoolkit.engine.state import get_state_dict
from mltoolkit.engine.step_work import build_work_table
from mltoolkit.extensions import freezing
from mltoolkit.results.classifier_reports import ClassifierReports
from mltoolkit.results.dataset_info import DatasetInfo
from mltoolkit.results.diagnosis import Diagnosis, diagnose_run
from mltoolkit.results.evaluation import Evaluation
from mltoolkit.results.forecasts import Forecasts
from mltoolkit.results.inspection import Inspection
from mltoolkit.results.labels import format_axis_label, format_setting_history, format_value_label
from mltoolkit.results.report import Report
from mltoolkit.results.retraining import find_unstored_inputs, get_unstored_inputs
from mltoolkit.results.run_warnings import find_warnings
from mltoolkit.results.selection_report import SelectionReport
from mltoolkit.serialization.file_format import get_provenance, save_run
from mltoolkit.serialization.records import RunRecord
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.storage.swap_storage import SwapStorage
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.byte_sizes import format_bytes
from mltoolkit.utils.validation import check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(repr=False, eq=False)
class Run(RunRecord, Report, Evaluation, Forecasts, ClassifierReports, Inspection, SelectionReport):
    """A trained model with its history. In a notebook it shows its scores and curves."""

    origin: DatasetInfo

    @property
    def data(self) -> Dataset:
        return self.origin.data

    @classmethod
    def from_job(cls, job: TrainingJob, index: int = 0, resumable: bool = True) -> Self:
        """Return the run at ``index`` in the job's stack. ``resumable`` says whether to keep the training state."""
        trainer = job.trainer
        run_state = job.run_states[index]
        if run_state.status == "running":
            run_state = job.get_run_state(index, "running")
        assert run_state.weights is not None
        model = trainer.model.with_weights(run_state.weights)
        if run_state.steps:
            model.seen_samples = add_training_samples(model.seen_samples, job.data)
        trainable_summary = freezing.describe_trainable(trainer.model.get_nodes(), trainer.selection)
        if trainer.factory.weighting:
            trainable_summary += f" {WEIGHTED_LOSS_NOTE}"
        prefix = trainer.factory.partition.prefix
        for note in describe_prefix_cost(job.settings.augment, prefix, len(job.data.train), run_state.epochs):
            trainable_summary += f" {note}"
        training_state = None
        if resumable:
            training_state = get_state_dict(job)
        return cls(
            model=model,
            origin=DatasetInfo.from_dataset(job.data),
            settings=trainer.runs[index],
            run_state=run_state,
            training_history=job.history,
            stack_index=index,
            trainable_summary=" ".join([trainable_summary, *model.adaptations, *find_unstored_inputs(job)]),
            training_state=training_state,
        )

    def with_dataset(self, data: Dataset | None) -> Self:
        """Return a copy that refers to ``data``. Pass None before sending the run to a process that has the data."""
        return replace(self, origin=replace(self.origin, dataset=data))

    def to_record(self, splits: Sequence[str]) -> RunRecord:
        """Return a copy for saving, with the values that need the dataset, including the scores of ``splits``."""
        return replace(
            self,
            origin=replace(self.origin, fingerprint=self.origin.get_fingerprint()),
            saved_scores={split: self.evaluate(split) for split in splits if split in self.scored_splits},
            saved_memory_bytes=self.memory,
            saved_provenance=self.provenance,
        )

    @property
    def callbacks(self) -> list[Any]:
        """The callbacks that ran. In a comparison, each run has its own copies of the callback objects."""
        return list(self.settings.callbacks)

    @property
    def status(self) -> str:
        """One of "finished", "stopped early", "stopped" (by a callback), "diverged" and "interrupted"."""
        return self.run_state.status

    @property
    def interrupted(self) -> bool:
        return self.status == "interrupted"

    @property
    def diverged(self) -> bool:
        return self.status == "diverged"

    @property
    def epochs(self) -> int:
        """The number of completed epochs."""
        return self.run_state.epochs

    @property
    def steps(self) -> int:
        return self.run_state.steps

    @property
    def seconds(self) -> float:
        return float(np.sum(self.curves().get("seconds", 0)) + self.run_state.seconds)

    @property
    def best_epoch(self) -> int | None:
        """With ``patience``, the epoch whose weights the model has."""
        return self.run_state.best_epoch

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row for each epoch. The training loss is the mean over the epoch's batches, weighted by batch size."""
        return self.training_history.to_frame(self.stack_index, self.epochs, self.model.targets.metric)

    def curves(self) -> dict[str, Array]:
        """The history's columns as arrays."""
        return self.training_history.get_columns(self.stack_index, self.epochs)

    @cached_property
    def skips(self) -> pd.DataFrame:
        """The fraction of updates skipped: a row for each epoch, a column for each trainable layer."""
        rows = self.training_history.get_skips(self.stack_index, self.epochs)
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="epoch"))

    @property
    def probes(self) -> pd.DataFrame:
        """Each layer's gradient norm and ‖ΔW‖ / ‖W‖, at its first update of an epoch. Later epochs are sampled."""
        rows = self.training_history.truncate(self.epochs).probes
        return pd.DataFrame(rows, columns=["epoch", "layer", "gradient_norm", "update_ratio"])

    def diagnose(self) -> Diagnosis:
        """Return the detected training problems, each with a suggested fix. The result is empty if there is none."""
        return diagnose_run(self)

    @property
    def work(self) -> pd.DataFrame:
        """The work of the training steps: ``done``, ``full`` for training all layers, and the fraction ``saved``.

        The rows up to "total" count FLOPs. "weight_updates", "bytes_written" and, with workers, "bytes_sent" follow.
        """
        return build_work_table(self.run_state.flops, self.run_state.traffic)

    @property
    def bytes_sent(self) -> int:
        """With several workers, the bytes that one worker passed to MPI in the training steps."""
        return self.run_state.bytes_sent

    @property
    def swap(self) -> SwapStorage | None:
        """With swapping: ``bytes_read``, ``bytes_written`` and ``resident_peak``."""
        return self.model.swap

    @cached_property
    def memory(self) -> int:
        """The peak bytes of a training step, as ``plan`` counts them."""
        if self.saved_memory_bytes is not None:
            return self.saved_memory_bytes
        return MemoryPlan(self.model, self.data, self.settings).total

    @property
    def scored_splits(self) -> list[str]:
        """The splits for which ``evaluate`` has scores."""
        if self.origin.dataset:
            return [split for split in SPLITS if self.origin.sample_counts[split]]
        return list(self.saved_scores)

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """Library versions, the thread count and the BLAS kernel, all of which affect floating-point rounding."""
        return self.saved_provenance or get_provenance()

    def save(self, path: FilePath, *, model_only: bool = False) -> None:
        """Write everything that ``load`` and ``resume`` need, or with ``model_only`` a smaller file for predicting."""
        save_run(self, path, model_only=model_only)

    def predict(self, x: Any) -> Array:
        """Return class labels, or regression targets in their original units. ``x`` may be a table file's path."""
        return self.model.predict(x)

    def predict_proba(self, x: Any) -> Array:
        """Class probabilities, with columns in the order of ``model.classes``."""
        return self.model.predict_proba(x)

    def predict_std(self, x: Any) -> Array:
        """The standard deviation of the predictions, or class probabilities, over an ensemble's members."""
        return self.model.predict_std(x)

    def plot(
        self, metric: str = "loss", *, log: bool | None = None, ax: "Axes | None" = None, label: str | None = None
    ) -> "Axes":
        """Training and validation curves of the loss, or of another column of the history, such as "accuracy".

        ``b.plot(ax=a.plot())`` overlays two runs. ``label`` names the run in the legend.
        """
        from mltoolkit.plots.curves import plot_history

        columns = self.history.select_dtypes("number").columns.drop(["epoch", "step", "seconds"], errors="ignore")
        check_choice("metric", metric, columns)
        if ax is None and metric == "loss":
            self._remove_live_figure()
        axis_label = format_axis_label(metric, self.model, self.origin.units)
        if log is None:
            log = metric == "loss"
        settings = self.format_settings()
        return plot_history(self.history, metric, axis_label, log=log, ax=ax, run_name=label, settings=settings)

    def format_settings(self) -> dict[str, str]:
        """The data's name, the model and each keyword of ``train``, as short labels."""
        values = {"data": self.origin.name, "model": self.model.network, **vars(self.settings)}
        values["lr"] = f"{self.settings.base_lr:g}"
        return {name: format_value_label(name, value) for name, value in values.items()}

    def plot_skips(self, *, ax: "Axes | None" = None) -> "Axes":
        """The fraction of updates skipped, by layer and epoch."""
        from mltoolkit.plots.costs import plot_skips

        return plot_skips(self.skips, ax=ax)

    def plot_unit_updates(self, layer: str | None = None, *, ax: "Axes | None" = None) -> "Axes":
        """With ``granularity="unit"``, a heat map of updates by unit and step: a panel for each layer, or ``layer``."""
        from mltoolkit.plots.unit_updates import plot_unit_updates

        updates = self.run_state.unit_updates
        if not updates:
            raise ValueError('This run has no unit counts. Train with skip=mt.SkipUpdates(granularity="unit").')
        if layer is not None:
            updates = {layer: updates[check_choice("layer", layer, updates)]}
        return plot_unit_updates(updates, self.steps, ax=ax)

    def figure(self) -> "Figure":
        """The loss and the metric side by side, ready for ``savefig``."""
        from mltoolkit.plots.style import create_axes_row

        figure, (left, right) = create_axes_row(2)
        self.plot(ax=left)
        self.plot(self._get_main_metric(), ax=right)
        legend = left.get_legend()
        if legend:
            legend.remove()
        return figure

    def _get_main_metric(self) -> str:
        name = self.settings.get_criterion("loss").name
        if name == "loss" or name not in self.history:
            return self.model.targets.metric
        return name

    @property
    def warnings(self) -> list[str]:
        """The problems that are reported as soon as training ends."""
        return find_warnings(self.run_state, self.settings, self.training_history, self.stack_index)

    @property
    def notes(self) -> list[str]:
        summary = self.trainable_summary
        for sentence in get_unstored_inputs(self):
            summary = summary.replace(f" {sentence}", "")
        notes = [summary, *self.warnings]
        if self.best_epoch is not None:
            criterion = self.settings.monitor or "validation data"
            notes.append(f"The model has the weights of epoch {self.best_epoch}, the best on {criterion}.")
        if self.run_state.unit_updates and self.epochs:
            notes.append(f"Skipped {self.history['skipped'].mean():.1%} of the weight updates.")
        elif self.settings.skip and self.epochs:
            notes.append(f"Skipped {self.history['skipped'].mean():.0%} of the updates.")
        if self.steps and (self.settings.skip or self.settings.train_last or self.settings.train_only):
            fractions = self.work["saved"].iloc[: len(self.run_state.flops) + 1]
            saved = ", ".join(f"{phase} {fraction:.0%}" for phase, fraction in fractions.items())
            notes.append(f"Arithmetic saved, against training every layer at every step: {saved}.")
        if self.bytes_sent:
            total_size = format_bytes(self.bytes_sent)
            size_per_step = format_bytes(self.bytes_sent / max(1, self.steps))
            notes.append(f"Each worker sent {total_size}, or {size_per_step} a step.")
        if self.swap:
            notes.append(repr(self.swap))
        return notes

    def _format_title(self) -> str:
        optimizer = type(self.settings.optimizer).__name__
        model_name = format_value_label("model", self.model.network)
        rates = format_setting_history("lr", float(self.settings.base_lr), self.settings.changes, self.steps)
        return f"{model_name} on {self.origin.name}, {optimizer} at {rates}: {self.status} after {self.epochs} epochs"

    def _build_table(self) -> pd.DataFrame:
        return pd.DataFrame([{"split": name} | self.evaluate(name) for name in self.scored_splits])
