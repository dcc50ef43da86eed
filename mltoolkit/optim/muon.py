"""Muon: orthogonalized momentum for hidden weight matrices, and AdamW for all other parameters."""

import math

import numpy as np

from mltoolkit.optim.adam import AdamW
from mltoolkit.optim.base import LearningRate
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_fraction, check_int

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
MIN_NORM = 1e-7  # of the divisor, so that a zero matrix stays zero
ADAMW_UPDATE_RMS = 0.2  # the typical root mean square of AdamW's update, in units of lr


def orthogonalize_matrix(matrix: Array, iteration_count: int) -> Array:
    """Approximate U·Vᵀ, where ``matrix`` = U·S·Vᵀ, by the Newton-Schulz iteration.

    ::

        X = matrix / ‖matrix‖
        X = a·X + (b·A + c·A²)·X,  A = X·Xᵀ       repeated

    An iteration maps each singular value s to a·s + b·s³ + c·s⁵. Five bring all but the smallest to about 0.7 to 1.2.
    """
    row_count, column_count = matrix.shape[-2:]
    if row_count > column_count:  # A is smaller for the transpose
        return orthogonalize_matrix(matrix.mT, iteration_count).mT
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    norm = np.sqrt(np.add.reduce(matrix * matrix, axis=(-2, -1), keepdims=True))
    x = matrix / np.maximum(norm, MIN_NORM)
    for _ in range(iteration_count):
        gram = x @ x.mT
        x = a * x + (b * gram + c * (gram @ gram)) @ x
    return x


class Muon(AdamW):
    """Nesterov momentum, orthogonalized for each hidden weight matrix W of shape (F, U) (Jordan et al. 2024).

    ::

        M = μ·M + G
        O = orthogonalize(G + μ·M)                 ``ns_steps`` Newton-Schulz iterations
        W = W·(1 − lr·λ) − lr·0.2·√max(F, U)·O

    The hidden matrices are those of dense, recurrent and convolution layers; a kernel is a matrix with one column
    per filter. AdamW, with ``betas`` and ``eps``, updates the rest: biases, norms, embeddings, the output layer
    and the parameters that custom layers add. The factor 0.2·√max(F, U) gives both rules updates of a similar
    size, so they share ``lr``. It is PyTorch's ``adjust_lr_fn="match_rms_adamw"``.
    """

    stackable = True
    uses_matrices = True

    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0.95,
        *,
        ns_steps: int = 5,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(lr, betas, eps=eps, weight_decay=weight_decay)
        self.momentum = check_fraction("momentum", momentum)
        self.ns_steps = check_int("ns_steps", ns_steps)

    def update(
        self, w: Array, g: Array, lr: LearningRate, t: int, m: Array, v: Array, v_max: Array | None = None
    ) -> None:
        is_stacked = isinstance(lr, np.ndarray)  # the arrays then have a leading axis of runs
        if w.ndim - is_stacked == 1:  # not a hidden matrix
            super().update(w, g, lr, t, m, v, v_max)
            return
        if isinstance(lr, np.ndarray):
            lr = lr[..., None]
        m *= self.momentum
        m += g
        direction = orthogonalize_matrix(g + self.momentum * m, self.ns_steps)
        step_size = lr * ADAMW_UPDATE_RMS * math.sqrt(max(w.shape[-2:]))
        w *= 1 - lr * self.weight_decay
        w -= step_size * direction
