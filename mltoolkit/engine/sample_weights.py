"""The weight of each sample in the loss:  wᵢ = class_weight[yᵢ] · sample_weightᵢ / (the mean of that product)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mltoolkit.data.dataset import Dataset, Split
from mltoolkit.extensions.weighting import WeightedLoss, check_per_sample_mean
from mltoolkit.models.model import Model
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names

PROBE_SAMPLE_COUNT = 16  # the size of the batch on which a user's loss is checked
WEIGHTED_LOSS_NOTE = "The loss in the history is weighted; the metrics and evaluate() are not."


class SampleWeighting:
    """Combines ``class_weight`` with a dataset's sample weights.

    Training weights are divided by ``mean_weight``, their mean over the training split. Dividing by each batch's
    own mean would cancel them at a batch size of 1.
    """

    def __init__(self, model: Model, data: Dataset, class_weight: str | Mapping[Any, float] | None) -> None:
        self.model = model
        self.has_sample_weights = data.sample_weights is not None
        self.class_weights = None
        if class_weight is not None:
            self.class_weights = _resolve_class_weights(class_weight, model, data)
        self.mean_weight = _compute_mean_weight(self._compute_products(data, data.train), "training")
        self.loss = WeightedLoss(model.loss)

        encoded = model.targets.encode_targets(data.train.y[:PROBE_SAMPLE_COUNT])
        output = np.random.RandomState(0).uniform(0.1, 0.9, (len(encoded), *model.network.output_shape))
        check_per_sample_mean(model.loss, output, model.task.transform_targets(encoded, model.output_format))

    def _compute_products(self, data: Dataset, split: Split) -> Array:
        weights = _get_sample_weights(data, split)
        if self.class_weights is None:
            return weights
        return weights * _select_class_weights(self.class_weights, self.model.targets.encode_targets(split.y))

    def compute_training_weights(self, data: Dataset) -> Array:
        return self._compute_products(data, data.train) / self.mean_weight

    def compute_validation_weights(self, data: Dataset) -> Array:
        """Their mean is 1, so that the validation loss is Σ wᵢ·ℓᵢ / Σ wᵢ."""
        if not len(data.validation):
            return np.empty(0)
        weights = self._compute_products(data, data.validation)
        return weights / _compute_mean_weight(weights, "validation")

    def compute_batch_weights(self, encoded_targets: Array, sample_weight: Any) -> Array:
        """The weights of a batch that was passed to ``Trainer.step``."""
        weights = np.ones(len(encoded_targets))
        if sample_weight is not None:
            weights = np.asarray(sample_weight, np.float64)
        elif self.has_sample_weights and len(encoded_targets):
            raise ValueError("The Dataset has sample weights. Pass those of the batch: step(x, y, sample_weight=...).")
        if weights.shape != (len(encoded_targets),):
            raise ValueError(
                f"sample_weight must be shaped ({len(encoded_targets)},), with a value for each sample that has "
                f"a target; got {weights.shape}."
            )
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError("sample_weight must be finite and non-negative.")
        if self.class_weights is not None:
            weights = weights * _select_class_weights(self.class_weights, encoded_targets)
        return weights / self.mean_weight


def create_weighting(model: Model, data: Dataset, class_weight: Any) -> SampleWeighting | None:
    """Return None if training is unweighted."""
    if class_weight is None and data.sample_weights is None:
        return None
    return SampleWeighting(model, data, class_weight)


def _get_sample_weights(data: Dataset, split: Split) -> Array:
    if data.sample_weights is None:
        return np.ones(len(split))
    return np.asarray(data.sample_weights[split.rows])


def _select_class_weights(class_weights: Array, encoded_targets: Array) -> Array:
    """The weight of each sample's class. A soft target p gets the expected weight, Σₖ pₖ · class_weightsₖ."""
    if encoded_targets.ndim == 2:
        return np.asarray(encoded_targets @ class_weights)
    return np.asarray(class_weights[encoded_targets])


def _count_classes(encoded_targets: Array, sample_weights: Array, class_count: int) -> Array:
    if encoded_targets.ndim == 2:
        return np.asarray(sample_weights @ encoded_targets)
    return np.bincount(encoded_targets, sample_weights, class_count)


def _compute_mean_weight(weights: Array, split_name: str) -> float:
    if not weights.any():
        raise ValueError(f"Every {split_name} sample has a weight of zero. Check class_weight and sample_weight.")
    return float(weights.mean())


def _resolve_class_weights(class_weight: str | Mapping[Any, float], model: Model, data: Dataset) -> Array:
    """The weight of each class id. "balanced" is n / (K · n_k), where sample weights count as repetitions."""
    if model.task.name != "classification" or model.classes is None:
        raise ValueError(
            f'class_weight needs one class per sample, and the task is "{model.task.name}". '
            "Weight the samples with Dataset(..., sample_weight=) instead."
        )
    labels = model.classes.tolist()
    weights = np.ones(len(labels))
    if isinstance(class_weight, str):
        encoded = model.targets.encode_targets(data.train.y)
        counts = _count_classes(encoded, _get_sample_weights(data, data.train), len(labels))
        is_present = counts > 0
        weights[is_present] = counts.sum() / (is_present.sum() * counts[is_present])
        return weights
    ids_by_label = {label: class_id for class_id, label in enumerate(labels)}
    for label, weight in class_weight.items():
        if label not in ids_by_label:
            raise ValueError(f"class_weight has the unknown label {label!r}. The classes are {format_names(labels)}.")
        weights[ids_by_label[label]] = weight
    return weights
