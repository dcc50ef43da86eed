"""Compute the metrics of ``metrics=`` from a model's outputs on an entire split."""

import math
from collections.abc import Sequence
from functools import cached_property
from numbers import Real

import numpy as np

from mltoolkit.data.label_arrays import MultiLabelEncoder
from mltoolkit.data.targets import LabelEncoder
from mltoolkit.models.model import Model
from mltoolkit.models.tasks import Regression
from mltoolkit.nn.classification_metrics import ClassPredictions
from mltoolkit.nn.hinge import Hinge
from mltoolkit.training.metric_definitions import TOP_K_PATTERN, Metric, get_class_metric, get_metric_name
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names

_ONE_VS_REST_NAMES = ("precision", "recall", "f1", "auc", "average_precision")
_SINGLE_LABEL_NAMES = ("loss", "accuracy", "cross_entropy", "balanced_accuracy", "top_5_accuracy", *_ONE_VS_REST_NAMES)
#: Task → the built-in metrics that are defined for it. "top_5_accuracy" stands for every k.
METRIC_NAMES_BY_TASK = {
    "regression": ("loss", "mae", "mse", "rmse", "r2"),
    "classification": _SINGLE_LABEL_NAMES,
    "sequence_labeling": _SINGLE_LABEL_NAMES,
    "multilabel": ("loss", "accuracy", "subset_accuracy", "micro_f1", *_ONE_VS_REST_NAMES),
    "text": ("loss", "accuracy", "perplexity"),
}
CLASS_TASKS = ("classification", "sequence_labeling", "multilabel")
PROBABILITY_METRIC_NAMES = ("auc", "average_precision", "cross_entropy")


def check_metrics(metrics: Sequence[str | Metric], model: Model) -> None:
    """Refuse a metric that is not defined for the model's task."""
    task = model.task.name
    supported_names = METRIC_NAMES_BY_TASK[task]
    for metric in metrics:
        if isinstance(metric, Metric):
            _check_function(metric, model)
        elif TOP_K_PATTERN.sub("top_5_accuracy", metric) not in supported_names:
            raise ValueError(
                f"The metric {metric!r} is not defined for the task {task!r}. "
                f"Use one of {format_names(supported_names)}."
            )
        needs_probabilities = metric in PROBABILITY_METRIC_NAMES or getattr(metric, "probabilities", False)
        if needs_probabilities and isinstance(model.loss, Hinge):
            raise ValueError(
                f"The metric {get_metric_name(metric)!r} needs probabilities, and {model.loss!r} trains only scores. "
                "Remove the metric, or train with CrossEntropy()."
            )


def _check_function(metric: Metric, model: Model) -> None:
    task = model.task.name
    if metric.function is None:
        raise ValueError(
            f"This run's metric {metric.name!r} was a function, and a file stores no code. "
            "Pass the same metrics again: resume(run, data, metrics=[...])."
        )
    if task == "text":
        raise ValueError(f"A text model takes no function in metrics; got {metric.name!r}. Use 'perplexity'.")
    if metric.name == model.task.metric_name:
        raise ValueError(
            f"The history already has a column {metric.name!r}. Rename the function: mt.Metric(function, name=...)."
        )
    if metric.probabilities and task not in CLASS_TASKS:
        raise ValueError(
            f"The metric {metric.name!r} takes probabilities, and the task {task!r} has none. "
            "To pass it the predictions, use mt.Metric(function, probabilities=False)."
        )


class SplitScorer:
    """The metrics of one model on one set of samples. Metrics share what is derived from the outputs."""

    def __init__(self, model: Model, outputs: Array, encoded_targets: Array) -> None:
        self.model = model
        self.outputs = outputs
        self.encoded_targets = encoded_targets

    def compute_scores(self, metrics: Sequence[str | Metric]) -> dict[str, float]:
        """Every score is NaN if there are no samples, or if an output is not finite."""
        if not len(self.outputs) or not np.isfinite(self.outputs).all():
            return {get_metric_name(metric): math.nan for metric in metrics}
        with np.errstate(all="ignore"):
            return {get_metric_name(metric): self._compute_score(metric) for metric in metrics}

    def _compute_score(self, metric: str | Metric) -> float:
        if isinstance(metric, Metric):
            return self._call_function(metric)
        if compute_metric := get_class_metric(metric):
            return compute_metric(self.class_predictions)
        return self._task_scores[metric]

    @cached_property
    def _task_scores(self) -> dict[str, float]:
        return self.model.task.compute_metrics([self.outputs], self.encoded_targets, self.model.output_format)

    @cached_property
    def class_predictions(self) -> ClassPredictions:
        """With a label for each step of a sequence, each step is a row."""
        model = self.model
        outputs = self.outputs.astype(np.float64)
        if isinstance(model.targets, MultiLabelEncoder):
            predicted = model.targets.target_shape.flatten(model.task.decode(outputs, model.output_format))
            probabilities = model.compute_probabilities(outputs)
            return ClassPredictions(self.encoded_targets == 1, predicted == 1, probabilities, is_multilabel=True)
        outputs = outputs.reshape(-1, model.output_dim)
        probabilities = model.compute_probabilities(outputs)
        predicted_ids = probabilities.argmax(axis=1)
        if model.output_dim > 1:  # as in predict; clipping can tie the probabilities of distinct outputs
            predicted_ids = outputs.argmax(axis=1)
        actual_ids = self.encoded_targets
        if isinstance(model.targets, LabelEncoder):
            actual_ids = model.targets.get_class_ids(actual_ids)
        class_ids = np.arange(probabilities.shape[1])
        return ClassPredictions(
            actual_ids.reshape(-1, 1) == class_ids, predicted_ids[:, None] == class_ids, probabilities
        )

    def _create_function_arguments(self, as_probabilities: bool) -> tuple[Array, Array]:
        """Return y_true and y_pred, in the user's labels or units."""
        task = self.model.task
        targets = task.targets
        if isinstance(task, Regression):
            predictions = task.compute_predictions(self.outputs.astype(np.float64), self.model.output_format)
            return targets.restore_shape(self.encoded_targets.astype(np.float64)), targets.restore_shape(predictions)
        classes = self.class_predictions
        if classes.is_multilabel:
            y_true = targets.inverse_transform(classes.actual)
            if as_probabilities:
                return y_true, targets.target_shape.unflatten(classes.probabilities)
            return y_true, targets.inverse_transform(classes.predicted)
        y_true = targets.inverse_transform(classes.actual.argmax(axis=1))
        if not as_probabilities:
            return y_true, targets.inverse_transform(classes.predicted.argmax(axis=1))
        if classes.is_binary:
            return y_true, classes.probabilities[:, 1]
        return y_true, classes.probabilities

    def _call_function(self, metric: Metric) -> float:
        """The function gets copies, so it may modify its arguments."""
        assert metric.function is not None
        y_true, y_pred = self._create_function_arguments(bool(metric.probabilities))
        score = np.asarray(metric.function(y_true.copy(), y_pred.copy()))
        if score.ndim or not isinstance(score.item(), Real):
            raise TypeError(f"The metric {metric.name!r} must return one number; got {score.tolist()!r:.80}.")
        return float(score)
