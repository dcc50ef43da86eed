"""Regression losses that fit quantiles or the variance of a target, with several adjacent outputs for each target."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from mltoolkit.nn.losses import Loss
from mltoolkit.utils.arrays import Array, batch_mean


class Quantile(Loss):
    """mean(max(q·e, (q − 1)·e)), with e = target − output: the pinball loss, which the q-quantile minimizes

    With a list of levels ``q``, the model has an output for each level, and ``predict`` has a last axis for them.
    """

    stackable = True
    is_per_sample_mean = True

    def __init__(self, q: float | Sequence[float] = 0.5) -> None:
        levels = np.atleast_1d(np.asarray(q, object)).tolist()
        is_valid = bool(levels) and all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels)
        if not is_valid or levels != sorted(set(levels)):
            raise ValueError(
                f"q must be a number between 0 and 1, or an increasing list such as [0.1, 0.5, 0.9]; got {q!r}."
            )
        self.levels = np.array(levels, np.float64)
        self.outputs_per_target = len(levels)
        self.point_output_index = int(np.abs(self.levels - 0.5).argmin())

    def _compute_errors(self, output: Array, target: Array) -> tuple[Array, Array]:
        """Return e and q for each output."""
        errors = np.repeat(target, self.outputs_per_target, axis=-1) - output
        return errors, np.tile(self.levels.astype(output.dtype), target.shape[-1])

    def value(self, output: Array, target: Array) -> Array:
        errors, q = self._compute_errors(output, target)
        return batch_mean(np.maximum(q * errors, (q - 1) * errors))

    def grad(self, output: Array, target: Array) -> Array:
        errors, q = self._compute_errors(output, target)
        return ((errors < 0) - q) / (output.shape[-2] * output.shape[-1])


class GaussianNLL(Loss):
    """½·mean(log σ² + (μ − target)² / σ²): the negative log-likelihood of a normal distribution, without its constant

    The model has two outputs for each target: μ and log σ². ``predict`` returns μ, and ``predict_std`` returns σ.
    """

    stackable = True
    is_per_sample_mean = True
    outputs_per_target = 2

    def value(self, output: Array, target: Array) -> Array:
        error = output[..., 0::2] - target
        log_variance = output[..., 1::2]
        return 0.5 * batch_mean(log_variance + error * error * np.exp(-log_variance))

    def grad(self, output: Array, target: Array) -> Array:
        error = output[..., 0::2] - target
        precision = np.exp(-output[..., 1::2])
        dy = np.empty_like(output)
        dy[..., 0::2] = error * precision
        dy[..., 1::2] = 0.5 * (1 - error * error * precision)
        return dy / (error.shape[-2] * error.shape[-1])

    def compute_std(self, output: Array) -> Array:
        """σ, in standardized units"""
        return np.exp(0.5 * output[..., 1::2])
