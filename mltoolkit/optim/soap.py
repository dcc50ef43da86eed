"""SOAP: Adam in the eigenbasis of Shampoo's preconditioner for hidden weight matrices, and AdamW for the rest."""

import numpy as np

from mltoolkit.optim.adam import AdamW
from mltoolkit.optim.base import LearningRate
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.validation import check_int


def compute_eigenvectors(covariance: Array) -> Array:
    """Return the eigenvectors as columns, by decreasing eigenvalue."""
    finite_covariance = np.nan_to_num(covariance, posinf=0, neginf=0)  # eigh would raise in a run that diverges
    return np.linalg.eigh(finite_covariance).eigenvectors[:, ::-1]


def rotate_matrix(matrix: Array, left: Array, right: Array) -> Array:
    """Return left·matrix·right. An empty factor is the identity."""
    if left.size:
        matrix = left @ matrix
    if right.size:
        matrix = matrix @ right
    return matrix


class SOAP(AdamW):
    """Adam in the eigenbasis of Shampoo's preconditioner, for each hidden weight matrix W (Vyas et al. 2024).

    ::

        M = β₁·M + (1 − β₁)·G
        V = β₂·V + (1 − β₂)·(Q_Lᵀ·G·Q_R)²
        N = Q_Lᵀ·M̂·Q_R / (√V̂ + ε)                M̂ and V̂ are bias-corrected, as in Adam
        W = W·(1 − lr·λ) − lr·Q_L·N·Q_Rᵀ
        L = β₂·L + (1 − β₂)·G·Gᵀ,  R = β₂·R + (1 − β₂)·Gᵀ·G
        Q_L = qr(L·Q_L),  Q_R = qr(R·Q_R)         every ``precondition_interval`` updates

    Before each QR step, the columns of Q are sorted by estimated eigenvalue, and V is permuted with them.
    The first gradient only initializes L and R, and Q_L and Q_R as their eigenvectors; it leaves W unchanged.
    A side of W longer than ``max_precondition_size`` is not rotated, and stores no matrices.
    The hidden matrices are the same as Muon's. AdamW updates all other parameters.
    """

    uses_matrices = True

    def __init__(
        self,
        lr: float = 3e-3,
        betas: tuple[float, float] = (0.95, 0.95),
        *,
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        precondition_interval: int = 10,
        max_precondition_size: int = 1024,
    ) -> None:
        super().__init__(lr, betas, eps=eps, weight_decay=weight_decay)
        self.precondition_interval = check_int("precondition_interval", precondition_interval)
        self.max_precondition_size = check_int("max_precondition_size", max_precondition_size)

    def get_matrix_state_shapes(self, shape: Shape) -> list[Shape]:
        """Return the shapes of L, Q_L, R and Q_R."""
        shapes: list[Shape] = []
        for size in shape:
            if size > self.max_precondition_size:
                size = 0
            shapes += [(size, size), (size, size)]
        return shapes

    def update(  # type: ignore[override]
        self, w: Array, g: Array, lr: LearningRate, t: int, *state: Array
    ) -> None:
        *matrix_state, m, v = state
        if w.ndim == 1:  # not a hidden matrix
            super().update(w, g, lr, t, m, v)
            return
        left_covariance, left_basis, right_covariance, right_basis = matrix_state
        update_count = t - 1  # the first gradient only initializes the bases
        if update_count > 0:
            direction = self._compute_direction(g, update_count, m, v, left_basis, right_basis)
            w *= 1 - lr * self.weight_decay
            w -= lr * direction
        self._update_preconditioner(g, update_count, left_covariance, left_basis, v)
        self._update_preconditioner(g.T, update_count, right_covariance, right_basis, v.T)

    def _compute_direction(
        self, g: Array, update_count: int, m: Array, v: Array, left_basis: Array, right_basis: Array
    ) -> Array:
        """Update M and V, and return Q_L·N·Q_Rᵀ."""
        beta1, beta2 = self.betas
        m *= beta1
        m += (1 - beta1) * g
        v *= beta2
        v += (1 - beta2) * rotate_matrix(g, left_basis.T, right_basis) ** 2
        corrected_m = rotate_matrix(m, left_basis.T, right_basis) / (1 - beta1**update_count)
        corrected_v = v / (1 - beta2**update_count)
        return rotate_matrix(corrected_m / (np.sqrt(corrected_v) + self.eps), left_basis, right_basis.T)

    def _update_preconditioner(self, g: Array, update_count: int, covariance: Array, basis: Array, v: Array) -> None:
        """Update L and Q_L from G, or R and Q_R from Gᵀ. Each row of ``v`` belongs to a column of ``basis``."""
        if not covariance.size:
            return
        beta2 = self.betas[1]
        covariance *= beta2
        covariance += (1 - beta2) * (g @ g.T)
        if update_count == 0:
            basis[...] = compute_eigenvectors(covariance)
        elif update_count % self.precondition_interval == 0:
            product = covariance @ basis
            eigenvalues = (basis * product).sum(axis=0)  # estimated as the diagonal of Qᵀ·L·Q
            order = np.argsort(-eigenvalues, kind="stable")
            v[...] = v[order]
            basis[...] = np.linalg.qr(product[:, order]).Q  # one step of orthogonal iteration
