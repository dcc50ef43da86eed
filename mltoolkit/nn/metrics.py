"""Evaluation metrics. Unlike losses, they are reported but not optimized."""

import numpy as np

from mltoolkit.utils.arrays import Array, batch_mean


def compute_regression_metrics(predicted: Array, actual: Array) -> dict[str, float]:
    """Return MAE, MSE, RMSE and R² = 1 − MSE / variance, averaged over the targets. Both arguments are (N, K)."""
    error = predicted - actual
    mse = np.square(error).mean(axis=0)
    variance = actual.var(axis=0)
    r2 = np.nan  # undefined for a constant target
    if variance.all():
        r2 = float(np.mean(1 - mse / variance))
    return {
        "mae": float(batch_mean(np.abs(error))),
        "mse": float(mse.mean()),
        "rmse": float(np.sqrt(mse.mean())),
        "r2": r2,
    }


def compute_classification_metrics(probabilities: Array, actual: Array) -> dict[str, float]:
    """Return accuracy and cross-entropy = −mean log p(true class). ``actual`` holds class indices."""
    if not np.isfinite(probabilities).all():
        return {"accuracy": np.nan, "cross_entropy": np.nan}
    true_class_probabilities = probabilities[np.arange(len(actual)), actual]
    clipped = np.maximum(true_class_probabilities, np.finfo(true_class_probabilities.dtype).tiny)  # avoids log 0
    return {
        "accuracy": float(np.mean(probabilities.argmax(axis=-1) == actual)),
        "cross_entropy": float(-np.log(clipped).mean()),
    }
