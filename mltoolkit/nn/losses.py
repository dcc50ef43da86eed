"""Losses, each beside its gradient."""

from typing import ClassVar

import numpy as np

from mltoolkit.nn.activations import Sigmoid, Softmax, sigmoid, softmax
from mltoolkit.nn.automatic_loss import compute_loss_grad, discard_inherited_grad
from mltoolkit.nn.class_ids import holds_class_ids, select_class_values, subtract_one_hot
from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array, batch_mean, get_cached_scalar, merge_batch_and_time, row_max, row_sum
from mltoolkit.utils.component import Component
from mltoolkit.utils.validation import check_fraction, check_positive


class Loss(Component):
    """The error of a batch of outputs. Write ``value``; ``grad`` is automatic unless the class defines it::

        class LogCosh(mt.Loss):
            def value(self, output, target):
                return np.log(np.cosh(output - target)).mean()

            def grad(self, output, target):
                return np.tanh(output - target) / output.size

    Both arrays are shaped (B, K). Regression targets arrive standardized, and classes one-hot.
    """

    _capability_flags = ("stackable", "is_per_sample_mean", "accepts_class_ids")
    #: The loss is a plain mean over samples, so many batches can be evaluated in one call.
    is_per_sample_mean: ClassVar[bool] = False
    #: ``target`` may hold integer class ids, shaped (B,), in place of one-hot rows.
    accepts_class_ids: ClassVar[bool] = False
    #: The activation that the loss applies itself, if it works on logits.
    fused_activation: ClassVar[type[Layer] | None] = None
    #: The number of adjacent outputs for each regression target, and which of them the metrics score.
    outputs_per_target: int = 1
    point_output_index: int = 0

    def value(self, output: Array, target: Array) -> Array:
        """The mean loss of the batch."""
        raise NotImplementedError(f"{type(self).__name__} needs a value(self, output, target) method.")

    def grad(self, output: Array, target: Array) -> Array:
        """∂value/∂output"""
        return compute_loss_grad(self, Loss, output, target)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        discard_inherited_grad(cls, Loss)


def _count_elements(output: Array) -> int:
    """The number of elements in one run's mean."""
    return output.shape[-2] * output.shape[-1]


class MSE(Loss):
    """mean(e²), with e = output − target"""

    stackable = True
    is_per_sample_mean = True

    def value(self, output: Array, target: Array) -> Array:
        return batch_mean(np.square(output - target))

    def grad(self, output: Array, target: Array) -> Array:
        return (output - target) * get_cached_scalar(2 / _count_elements(output), output.dtype)


class MAE(Loss):
    """mean(|e|)"""

    stackable = True
    is_per_sample_mean = True

    def value(self, output: Array, target: Array) -> Array:
        return batch_mean(np.abs(output - target))

    def grad(self, output: Array, target: Array) -> Array:
        return np.sign(output - target) / _count_elements(output)


class Huber(Loss):
    """½·e² up to |e| = δ, and δ·(|e| − ½·δ) beyond: squared near the target, absolute for outliers"""

    stackable = True
    is_per_sample_mean = True

    def __init__(self, delta: float = 1.0) -> None:
        self.delta = check_positive("delta", delta)

    def value(self, output: Array, target: Array) -> Array:
        magnitude = np.abs(output - target)
        clipped = np.minimum(magnitude, self.delta)
        return batch_mean(clipped * (magnitude - 0.5 * clipped))

    def grad(self, output: Array, target: Array) -> Array:
        return np.clip(output - target, -self.delta, self.delta) / _count_elements(output)


class BerHu(Loss):
    """|e| up to c = α·max|e|, and (e² + c²) / 2c beyond: the reverse of Huber (Laina et al. 2016)

    The largest error of the batch sets c, so the gradient has a term through c as well.
    """

    stackable = True

    def __init__(self, alpha: float = 0.2) -> None:
        self.alpha = check_positive("alpha", alpha)

    def _compute_threshold(self, magnitude: Array) -> Array:
        """c"""
        largest = magnitude.max(axis=(-2, -1), keepdims=True)
        return np.maximum(self.alpha * largest, np.finfo(magnitude.dtype).tiny)

    def value(self, output: Array, target: Array) -> Array:
        magnitude = np.abs(output - target)
        c = self._compute_threshold(magnitude)
        return batch_mean(np.where(magnitude <= c, magnitude, (magnitude * magnitude + c * c) / (2 * c)))

    def grad(self, output: Array, target: Array) -> Array:
        error = output - target
        magnitude = np.abs(error)
        slope = np.maximum(magnitude / self._compute_threshold(magnitude), 1)
        dc = np.sum(0.5 * (1 - slope * slope), axis=(-2, -1), keepdims=True)
        is_largest = (magnitude == magnitude.max(axis=(-2, -1), keepdims=True)).astype(magnitude.dtype)
        is_largest /= np.maximum(is_largest.sum(axis=(-2, -1), keepdims=True), 1)  # ties divide the gradient
        return np.sign(error) * (slope + self.alpha * dc * is_largest) / _count_elements(output)


class CrossEntropy(Loss):
    """−mean over samples of Σₖ targetₖ·log softmax(output)ₖ

    Fused with the softmax, its gradient is simply (softmax(output) − target) / B.
    ``target`` holds integer class ids, one-hot rows or rows of probabilities.

    label_smoothing  ε: the target becomes (1 − ε)·target + ε / K
    temperature      T, for distillation (Hinton et al. 2015): the logits are divided by T, the target becomes
                     softmax(log(target) / T), and the loss is multiplied by T². Predictions use T = 1
    """

    stackable = True
    is_per_sample_mean = True
    accepts_class_ids = True
    fused_activation = Softmax
    label_smoothing = 0.0
    temperature = 1.0

    def __init__(self, *, label_smoothing: float = 0.0, temperature: float = 1.0) -> None:
        self.label_smoothing = check_fraction("label_smoothing", label_smoothing)
        self.temperature = check_positive("temperature", temperature)

    def value(self, output: Array, target: Array) -> Array:
        if self.label_smoothing or self.temperature != 1:
            return self.temperature**2 * _compute_cross_entropy(*self._soften(output, target))
        return _compute_cross_entropy(output, target)

    def grad(self, output: Array, target: Array) -> Array:
        if self.label_smoothing or self.temperature != 1:
            logits, target = self._soften(output, target)
            return (softmax(logits) - target) * (self.temperature / output.shape[-2])
        dy = softmax(output)
        if holds_class_ids(target, output):
            subtract_one_hot(dy, target)
        else:
            dy -= target
        dy /= get_cached_scalar(output.shape[-2], dy.dtype)
        return dy

    def _soften(self, output: Array, target: Array) -> tuple[Array, Array]:
        """The logits and the target probabilities after the temperature and the smoothing."""
        class_count = output.shape[-1]
        if holds_class_ids(target, output):
            target = (target[..., None] == np.arange(class_count)).astype(output.dtype)
        elif self.temperature != 1:
            target = (target / row_max(target)) ** (1 / self.temperature)
            target = target / row_sum(target)
        return output / self.temperature, _smooth_labels(target, self.label_smoothing, class_count)


def _compute_cross_entropy(logits: Array, target: Array) -> Array:
    shifted = logits - row_max(logits)
    if holds_class_ids(target, logits):
        target_logits = select_class_values(shifted, target)
    else:
        target_logits = row_sum(target * shifted)
    return batch_mean(np.log(row_sum(np.exp(shifted))) - target_logits)


def _smooth_labels(target: Array, smoothing: float, class_count: int) -> Array:
    return (1 - smoothing) * target + smoothing / class_count


class BinaryCrossEntropy(Loss):
    """−mean(target·log p + (1 − target)·log(1 − p)), with p = sigmoid(output)

    With ``label_smoothing`` ε, the target becomes (1 − ε)·target + ε / 2.
    """

    stackable = True
    is_per_sample_mean = True
    fused_activation = Sigmoid
    label_smoothing = 0.0

    def __init__(self, *, label_smoothing: float = 0.0) -> None:
        self.label_smoothing = check_fraction("label_smoothing", label_smoothing)

    def value(self, output: Array, target: Array) -> Array:
        if self.label_smoothing:
            target = _smooth_labels(target, self.label_smoothing, 2)
        return batch_mean(np.logaddexp(0, output) - target * output)

    def grad(self, output: Array, target: Array) -> Array:
        if self.label_smoothing:
            target = _smooth_labels(target, self.label_smoothing, 2)
        return (sigmoid(output) - target) / _count_elements(output)


class SequenceCrossEntropy(CrossEntropy):
    """Cross-entropy at every position of sequences. Outputs are shaped (B, T, K)."""

    stackable = True
    is_per_sample_mean = True
    accepts_class_ids = True

    def value(self, output: Array, target: Array) -> Array:
        return super().value(*_merge_positions(output, target))

    def grad(self, output: Array, target: Array) -> Array:
        return super().grad(*_merge_positions(output, target)).reshape(output.shape)


def _merge_positions(output: Array, target: Array) -> tuple[Array, Array]:
    """Treat each of the B·T positions as a sample."""
    if holds_class_ids(target, output):
        return merge_batch_and_time(output), target.reshape(*target.shape[:-2], -1)
    return merge_batch_and_time(output), merge_batch_and_time(target)
