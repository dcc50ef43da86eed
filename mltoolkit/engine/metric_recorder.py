"""Add the metrics of ``metrics=`` to each row of the history."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.targets import LabelEncoder
from mltoolkit.engine.trainer import Trainer
from mltoolkit.nn.metrics import compute_regression_metrics
from mltoolkit.training.callbacks import Callback
from mltoolkit.training.metric_definitions import get_metric_name
from mltoolkit.training.scoring import SplitScorer, check_metrics
from mltoolkit.utils.arrays import Array

POSITIVE_CLASS_METRICS = ("precision", "recall", "f1", "average_precision")
COLUMN_PREFIXES = {"train": "", "validation": "val_"}


class MetricRecorder(Callback):
    """Scores the entire training and validation splits with the weights at the end of the epoch.

    F1 and AUC are not means over samples, so they cannot be accumulated batch by batch as the loss is.
    """

    def __init__(self, trainer: Trainer, data: Dataset, compute_outputs: Callable[[str], Array]) -> None:
        """``compute_outputs`` maps a split's name to the model's outputs. A stack's have a leading run axis."""
        model = trainer.model
        check_metrics(trainer.settings.metrics, model)
        loop_metrics = ("loss", model.task.metric_name)
        self.metrics = [metric for metric in trainer.settings.metrics if metric not in loop_metrics]
        self.compute_outputs = compute_outputs
        self.encoded_targets = {name: model.targets.encode_targets(data.split(name).y) for name in COLUMN_PREFIXES}
        if trainer.settings.monitor == "val_auc" and "auc" in self.metrics and len(data.validation):
            self._check_auc_is_defined(trainer)
        if len(data.validation):
            self._check_monitor_can_improve(trainer)

    def _check_auc_is_defined(self, trainer: Trainer) -> None:
        targets = self.encoded_targets["validation"]
        outputs = np.zeros((len(targets), *trainer.model.network.output_shape))  # only the targets matter
        if np.isnan(SplitScorer(trainer.model, outputs, targets).compute_scores(["auc"])["auc"]):
            raise ValueError(
                "monitor='val_auc' needs positive and negative validation samples for every class. "
                "Enlarge the validation split, or use monitor='val_average_precision'."
            )

    def _check_monitor_can_improve(self, trainer: Trainer) -> None:
        """Raise ValueError if the validation targets give the monitored metric the same value for any weights."""
        monitor = trainer.settings.monitor
        name = str(monitor).removeprefix("val_")
        if name not in self.metrics:
            return
        model = trainer.model
        targets = self.encoded_targets["validation"]
        if name == "r2" and np.isnan(compute_regression_metrics(targets, targets)["r2"]):
            raise ValueError(
                f"monitor={monitor!r} is undefined, because a target is constant in the validation split. "
                "Enlarge the validation split, or use monitor='val_mse'."
            )
        is_binary = isinstance(model.targets, LabelEncoder) and model.targets.output_dim == 2
        if name in POSITIVE_CLASS_METRICS and is_binary and not model.get_class_ids(targets).any():
            raise ValueError(
                f"monitor={monitor!r} is always 0, because the validation split has no sample of the positive class. "
                "Enlarge the validation split, or use monitor='val_loss'."
            )

    def on_epoch(self, trainer: Trainer, row: dict[str, Any]) -> None:
        if not self.metrics:
            return
        if self.metrics == ["perplexity"]:  # the logits of an entire text would not fit in memory
            row["perplexity"] = np.exp(row["loss"])
            row["val_perplexity"] = np.exp(row["val_loss"])
            return
        scores = {split: self._score_split(trainer, split) for split in COLUMN_PREFIXES}
        if trainer.factory.data_parallel:  # all workers must stop in the same epoch, even if a function is random
            scores = trainer.factory.data_parallel.group.broadcast_object(scores)
        for name in map(get_metric_name, self.metrics):
            for split, prefix in COLUMN_PREFIXES.items():
                row[prefix + name] = scores[split][name]

    def _score_split(self, trainer: Trainer, split: str) -> dict[str, Any]:
        """Each score is a number, or for a stack an array with an element for each run."""
        targets = self.encoded_targets[split]
        run_count = len(trainer.runs)
        outputs = np.empty((run_count, 0))
        if len(targets):
            outputs = self.compute_outputs(split)
            if run_count == 1:
                outputs = outputs[None]
        run_scores = [SplitScorer(trainer.model, output, targets).compute_scores(self.metrics) for output in outputs]
        if run_count == 1:
            return run_scores[0]
        return {name: np.array([scores[name] for scores in run_scores]) for name in run_scores[0]}
