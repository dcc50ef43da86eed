"""Detect rare classes that a classifier does not predict."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.label_arrays import MultiLabelEncoder, StepLabelEncoder
from mltoolkit.data.targets import LabelEncoder
from mltoolkit.engine.training_data import get_split_arrays
from mltoolkit.models.model import Model
from mltoolkit.results.tracing import select_evenly
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names

MAX_OUTPUT_ELEMENTS = 2**21  # of the samples that are predicted in each split
MAX_SAMPLES = 50_000
MIN_SUPPORT = 5


def check_rare_classes(model: Model, data: Dataset) -> Iterator[str]:
    """Report the classes with at most half the samples of the largest, and a recall of at most 10%.

    A label of a multilabel target is compared with its negatives. A mask is one label.
    """
    targets = model.targets
    if not isinstance(targets, LabelEncoder | StepLabelEncoder | MultiLabelEncoder):
        return
    training_targets = _convert_to_labels(model, targets.encode_targets(data.train.y))
    counts = _count_labels(model, training_targets)
    majority_counts = counts.max()
    if isinstance(targets, MultiLabelEncoder):
        majority_counts = len(training_targets) - counts
    is_pending = (counts > 0) & (counts <= majority_counts / 2)
    names = [data.label_names.get(label, label) for label in targets.labels.tolist()]
    if isinstance(targets, MultiLabelEncoder) and len(counts) == 1:
        names = [1]  # the foreground of a mask
    findings: dict[Any, str] = {}
    for split in ("validation", "train"):  # a class with too few validation samples is checked on the training split
        if not is_pending.any() or not len(data.split(split)):
            continue
        support, predicted_counts, true_positives = _count_predictions(model, data, split)
        is_checked = is_pending & (support >= MIN_SUPPORT)
        is_pending &= ~is_checked
        is_missed = is_checked & (true_positives <= 0.1 * support) & (predicted_counts <= 0.25 * support)
        for index in np.flatnonzero(is_missed):
            frequency = "never"
            if predicted_counts[index]:
                frequency = "almost never"
            findings[names[index]] = (
                f"The rare class {names[index]!r} ({counts[index] / len(training_targets):.1%} of the training targets)"
                f" is {frequency} predicted: the model finds {true_positives[index]} of {support[index]} in the "
                f"{split} split, which accuracy does not show."
            )
    if not findings:
        return
    first_name, *other_names = findings
    message = findings[first_name]
    if other_names:
        message += f" Also affected: {format_names(other_names, 6)}."
    fix = "sample_weight= in the Dataset"
    if isinstance(targets, LabelEncoder) and not targets.is_soft:
        fix = 'class_weight="balanced"'
    yield f"{message} Try {fix}, or a lower threshold on predict_proba."


def trades_accuracy_for_recall(model: Model, data: Dataset) -> bool:
    """Whether a classifier of imbalanced classes favors the rare ones, and its balanced accuracy is above chance.

    Class weights have this effect, and the majority class's accuracy is then no meaningful baseline.
    """
    if not isinstance(model.targets, LabelEncoder):
        return False
    support, predicted_counts, true_positives = _count_predictions(model, data, "validation")
    majority = support.argmax()
    is_present = support > 0
    is_imbalanced = support[majority] >= 2 * support[is_present].min()
    balanced_accuracy = np.mean(true_positives[is_present] / support[is_present])
    is_above_chance = balanced_accuracy > 1 / is_present.sum() + 0.1
    return bool(is_imbalanced and is_above_chance and predicted_counts[majority] < support[majority])


def _convert_to_labels(model: Model, encoded: Array) -> Array:
    """Return a flat array of class ids, or for a multilabel target a boolean matrix with a column for each label."""
    targets = model.targets
    if isinstance(targets, LabelEncoder):
        return targets.get_class_ids(encoded)
    if not isinstance(targets, MultiLabelEncoder):
        return encoded.ravel()
    if len(targets.target_shape.shape) > 1:
        encoded = encoded.reshape(-1, 1)
    return encoded > 0.5


def _count_labels(model: Model, labels: Array) -> Array:
    if labels.ndim == 2:
        return labels.sum(axis=0)
    return np.bincount(labels, minlength=model.targets.output_dim)


def _count_predictions(model: Model, data: Dataset, split: str) -> tuple[Array, Array, Array]:
    """Return each class's support, number of predictions and true positives, on evenly spaced samples of ``split``."""
    [(features, encoded)] = get_split_arrays(model, data, [split])
    max_count = min(MAX_SAMPLES, 1 + MAX_OUTPUT_ELEMENTS // int(np.prod(model.network.output_shape)))
    indices = select_evenly(features.sample_count, max_count)
    actual = _convert_to_labels(model, encoded[indices])
    probabilities = model.compute_probabilities(model.compute_outputs(features.subset(indices)))
    if actual.ndim == 2:
        predicted = _convert_to_labels(model, probabilities)
        correct = actual & predicted
    else:
        predicted = probabilities.argmax(axis=-1).ravel()
        correct = actual[actual == predicted]
    return _count_labels(model, actual), _count_labels(model, predicted), _count_labels(model, correct)
