"""The loss of a support vector machine."""

import numpy as np

from mltoolkit.nn.losses import Loss
from mltoolkit.utils.arrays import Array, batch_mean, row_sum
from mltoolkit.utils.validation import check_positive


class Hinge(Loss):
    """mean over samples of Σ max(0, margin + outputₖ − output_y), summed over the classes k other than the label y

    With one output for two classes: mean(max(0, margin − s·output)), where s is +1 for the second class and −1 for
    the first. The outputs are scores, not probabilities.
    """

    stackable = True
    is_per_sample_mean = True

    def __init__(self, margin: float = 1.0) -> None:
        self.margin = check_positive("margin", margin)

    def _compute_violations(self, output: Array, target: Array) -> Array:
        """The terms of the sum. ``target`` is one-hot, or 0 or 1 for one output."""
        if output.shape[-1] == 1:
            return np.maximum(self.margin - (2 * target - 1) * output, 0)
        label_scores = row_sum(output * target)
        return np.maximum(self.margin + output - label_scores, 0) * (1 - target)

    def value(self, output: Array, target: Array) -> Array:
        return batch_mean(row_sum(self._compute_violations(output, target)))

    def grad(self, output: Array, target: Array) -> Array:
        is_violated = (self._compute_violations(output, target) > 0).astype(output.dtype)
        batch_size = output.shape[-2]
        if output.shape[-1] == 1:
            return is_violated * (1 - 2 * target) / batch_size
        return (is_violated - target * row_sum(is_violated)) / batch_size
