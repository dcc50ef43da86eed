"""Metrics of closed-form models, as a reference for the trained networks."""

import math
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.image_dataset import ImageDataset
from mltoolkit.data.label_arrays import MultiLabelEncoder, StepLabelEncoder
from mltoolkit.data.lazy_array import BLOCK_BYTES, LazyArray
from mltoolkit.data.targets import LabelEncoder
from mltoolkit.utils.arrays import Array

# The linear model is fitted on at most this many bytes of float64 features, but on at least MIN_FIT_SAMPLES samples.
MAX_FIT_BYTES = 2**26
MIN_FIT_SAMPLES = 200
RIDGE_PENALTY = 1.0
LDA_SHRINKAGE = 0.01

# The (weight, bias) of  output = x·weight + bias.  A constant predictor has no weight.
LinearParameters = tuple[Array | None, Array]


def compute_baselines(data: Dataset) -> pd.DataFrame:
    """Return the validation and test metrics of a constant predictor and of a linear model."""
    if data.task == "text":
        return _compute_text_baselines(data)

    def transform_features(x: Array) -> Array:
        return data.inputs.transform(x, np.float64)

    encoded = data.encoded
    if isinstance(data, ImageDataset):
        encoded = data.thumbnails  # no file is decoded again
    shape = data.inputs.get_network_shape(encoded.shape[1:])
    features = LazyArray.from_array(encoded).map(transform_features, shape, np.dtype(float))
    max_samples = max(MIN_FIT_SAMPLES, MAX_FIT_BYTES // features.sample_bytes)
    fit_subset = slice(max_samples)  # the training indices of a random split are already shuffled
    if data.splitter.is_ordered:
        fit_subset = slice(None, None, math.ceil(len(data.train) / max_samples))
    fit_indices = data.train.rows[fit_subset]
    x = features.take(fit_indices).reshape(len(fit_indices), -1)
    targets = data.targets
    y = targets.encode_targets(data.train.y)

    models: dict[str, LinearParameters] = {}
    if isinstance(targets, LabelEncoder):
        y = targets.get_class_ids(y)
        class_counts = np.bincount(y, minlength=targets.output_dim)
        models["majority class"] = (None, class_counts)
        models["linear (LDA)"] = _fit_lda(x, y[fit_subset], class_counts)
    elif isinstance(targets, MultiLabelEncoder):
        models["majority label"] = (None, y.mean(axis=0))
        models["linear (ridge)"] = _fit_ridge(x, y[fit_subset])
    elif isinstance(targets, StepLabelEncoder):
        one_hot = targets.transform(y[fit_subset], targets.output_dim, np.float64).reshape(len(x), -1)
        class_counts = np.bincount(y.ravel(), minlength=targets.output_dim)
        models["majority class"] = (None, np.tile(class_counts, targets.step_count))
        models["linear (ridge)"] = _fit_ridge(x, one_hot)
    else:
        models["training mean"] = (None, y.mean(axis=0))
        models["linear (ridge)"] = _fit_ridge(x, y[fit_subset])

    records = []
    for name, parameters in models.items():
        records.append(
            {
                "baseline": name,
                f"val_{targets.metric}": _compute_metric(parameters, features, data, "validation"),
                f"test_{targets.metric}": _compute_metric(parameters, features, data, "test"),
            }
        )
    return pd.DataFrame(records + _compute_dataset_baselines(data))


def _compute_dataset_baselines(data: Dataset) -> list[dict[str, Any]]:
    """Return the mean absolute errors of the baselines that ``data`` defines, such as the naive forecast."""
    records: dict[str, dict[str, Any]] = {}
    for column, split in ("val_mae", data.validation), ("test_mae", data.test):
        for name, predictions in data.predict_baselines(split).items():
            record = records.setdefault(name, {"baseline": name, "val_mae": np.nan, "test_mae": np.nan})
            if len(split):
                record[column] = float(np.mean(abs(predictions - split.y)))
    return list(records.values())


def _compute_metric(parameters: LinearParameters, features: LazyArray, data: Dataset, split_name: str) -> float:
    """Return the accuracy or the mean absolute error on one split, or NaN if the split is empty."""
    weight, bias = parameters
    split = data.split(split_name)
    x = features.subset(split.rows)
    y = data.targets.encode_targets(split.y)
    if x.sample_count == 0:
        return np.nan
    output = bias
    if weight is not None:
        batches = x.iter_batches(1 + BLOCK_BYTES // x.sample_bytes)
        output = np.concatenate([batch.reshape(len(batch), -1) @ weight for batch in batches]) + bias
    if isinstance(data.targets, LabelEncoder):
        return float(np.mean(output.argmax(-1) == data.targets.get_class_ids(y)))
    if isinstance(data.targets, MultiLabelEncoder):
        return float(np.mean((output > 0.5) == y))
    if isinstance(data.targets, StepLabelEncoder):
        return float(np.mean(output.reshape(-1, y.shape[1], data.targets.output_dim).argmax(-1) == y))
    return float(np.mean(abs(output - y)))


def _compute_text_baselines(data: Dataset) -> pd.DataFrame:
    """Predict the most frequent token, or the most frequent successor of the previous token (bigram)."""
    bigrams = pd.DataFrame({"previous": np.ravel(data.train.x), "next": data.train.y.ravel()})
    # Both tables map the previous token to the predicted token.
    unigram_table = np.full(data.targets.output_dim, bigrams["next"].mode()[0])
    bigram_table = unigram_table.copy()
    top_bigrams = bigrams.value_counts().reset_index().drop_duplicates("previous")
    bigram_table[top_bigrams["previous"]] = top_bigrams["next"]

    records = []
    for name, table in ("commonest token", unigram_table), ("bigram", bigram_table):
        record = {"baseline": name, "val_accuracy": np.nan, "test_accuracy": np.nan}
        for column, split in ("val_accuracy", data.validation), ("test_accuracy", data.test):
            if len(split):
                record[column] = (table[split.x] == split.y).mean()
        records.append(record)
    return pd.DataFrame(records)


def _solve_regularized(x: Array, penalty: float, rhs: Array) -> Array:
    """Return (xᵀx + λI)⁻¹·rhs, with λ = ``penalty``.

    With more features than samples, use the Woodbury identity: (rhs − xᵀ(xxᵀ + λI)⁻¹·x·rhs) / λ.
    """
    sample_count, feature_count = x.shape
    if feature_count <= sample_count:
        return np.linalg.solve(x.T @ x + penalty * np.eye(feature_count), rhs)
    dual_solution = np.linalg.solve(x @ x.T + penalty * np.eye(sample_count), x @ rhs)
    return (rhs - x.T @ dual_solution) / penalty


def _fit_ridge(x: Array, y: Array) -> LinearParameters:
    """Ridge regression on centered x:  w = (xᵀx + λI)⁻¹·xᵀy,  b = mean(y) − mean(x)·w."""
    x_mean = x.mean(axis=0)
    centered = x - x_mean
    weight = _solve_regularized(centered, RIDGE_PENALTY, centered.T @ y)
    bias = y.mean(axis=0) - x_mean @ weight
    return weight, bias


def _fit_lda(x: Array, y: Array, class_counts: Array) -> LinearParameters:
    """Linear discriminant analysis:  wₖ = (Σ + λI)⁻¹μₖ,  bₖ = log nₖ − ½·μₖ·wₖ,  with the pooled covariance Σ."""
    class_means = np.zeros((len(class_counts), x.shape[1]))
    for class_index in range(len(class_counts)):
        class_samples = x[y == class_index]
        class_means[class_index] = class_samples.sum(axis=0) / max(1, len(class_samples))
    scaled_residuals = (x - class_means[y]) / np.sqrt(len(x))
    weight = _solve_regularized(scaled_residuals, LDA_SHRINKAGE, class_means.T)
    bias = np.log(np.maximum(class_counts, 1e-9)) - 0.5 * np.vecdot(class_means, weight.T)
    return weight, bias
