"""A weighted loss:  L = (1/B) · Σᵢ wᵢ · ℓ(outputᵢ, targetᵢ),  so  ∂L/∂outputᵢ = wᵢ · (the unweighted gradient)ᵢ.

Each weight is stored with its target in a structured array, so shuffling, stacking and sharding keep the two aligned.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from mltoolkit.nn.losses import Loss
from mltoolkit.training.batches import unpack_targets
from mltoolkit.training.step import StepBuilder
from mltoolkit.utils.arrays import Array


class WeightedLoss(Loss):
    """Wraps a loss that is a mean over samples. Its targets come from ``pack_targets``."""

    is_per_sample_mean = True

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def attach(self, builder: StepBuilder) -> None:
        builder.loss_grad = partial(_compute_weighted_grad, builder.loss_grad)

    def grad(self, output: Array, target: Array) -> Array:
        return _compute_weighted_grad(self.loss.grad, output, target)

    def value(self, output: Array, target: Array) -> Array:
        weights = target["weight"]  # (B,), or (R, B) in a stack
        targets = np.ascontiguousarray(unpack_targets(target))
        if not self.loss.stackable:
            return self._sum_by_weight(output, targets, weights) / len(weights)
        # One call gives every ℓᵢ, if each sample is a run of a stack with a batch size of 1.
        output = output.reshape(weights.size, 1, *output.shape[weights.ndim :])
        targets = targets.reshape(weights.size, 1, *targets.shape[weights.ndim :])
        sample_losses = self.loss.value(output, targets).reshape(weights.shape)
        return np.asarray(np.mean(weights * sample_losses, axis=-1))

    def _sum_by_weight(self, output: Array, targets: Array, weights: Array) -> Array:
        """Σᵢ wᵢ · ℓᵢ, with one call of the loss for each distinct weight."""
        order = np.argsort(weights, kind="stable")
        distinct_weights, starts = np.unique(weights[order], return_index=True)
        total = 0.0
        for weight, indices in zip(distinct_weights, np.split(order, starts[1:]), strict=True):
            total += float(weight) * len(indices) * float(self.loss.value(output[indices], targets[indices]))
        return np.asarray(total)


def _compute_weighted_grad(loss_grad: Callable[[Array, Array], Array], output: Array, target: Array) -> Array:
    weights = target["weight"]
    dy = loss_grad(output, unpack_targets(target))
    return dy * weights.reshape(weights.shape + (1,) * (dy.ndim - weights.ndim))


def check_per_sample_mean(loss: Loss, output: Array, target: Array) -> None:
    """Raise ValueError unless the loss of this batch is the mean of the losses of its samples."""
    if loss.is_per_sample_mean:
        return
    with np.errstate(all="ignore"):
        batch_loss = loss.value(output, target)
        sample_losses = [loss.value(output[[index]], target[[index]]) for index in range(len(output))]
    if loss.is_built_in() or not np.isclose(batch_loss, np.mean(sample_losses), rtol=1e-4, atol=0):
        raise ValueError(
            f"class_weight and sample_weight need a loss that is a mean over independent samples, and {loss!r} "
            "is not. Use another loss, or remove the weights."
        )
