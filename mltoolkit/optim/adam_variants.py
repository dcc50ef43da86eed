"""Adamax, NAdam and RAdam. Each follows PyTorch's variant of its paper."""

import math

import numpy as np

from mltoolkit.optim.adaptive import apply_adaptive_update, update_moving_average
from mltoolkit.optim.base import LearningRate, Optimizer, check_betas
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_non_negative, check_positive

NEGLIGIBLE_PRODUCT = 1e-17  # below this, 1 − product rounds to 1 in float64


class Adamax(Optimizer):
    """Adam with a decaying maximum of |g| in place of √v (Kingma and Ba 2015).

    ::

        m = β₁·m + (1 − β₁)·g
        u = max(β₂·u, |g| + ε)
        w = w − lr·m / ((1 − β₁ᵗ)·u)
    """

    stackable = True
    accepts_count_columns = True
    slots = ("m", "u")
    flops = 10

    def __init__(
        self,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        *,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.betas = check_betas(betas)
        self.eps = check_positive("eps", eps)

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, m: Array, u: Array) -> None:
        beta1, beta2 = self.betas
        update_moving_average(m, g, beta1)
        np.maximum(beta2 * u, np.abs(g) + self.eps, out=u)
        step_size = lr / (1 - beta1**t)
        w -= step_size * (m / u)


class NAdam(Optimizer):
    """Adam with Nesterov momentum, whose coefficient μ rises from β₁/2 to β₁ (Dozat 2016).

    ::

        m = β₁·m + (1 − β₁)·g
        v = β₂·v + (1 − β₂)·g²               v̂ = v / (1 − β₂ᵗ)
        μₜ = β₁·(1 − ½·0.96^(t·ψ))           Πₜ = μ₁·μ₂·…·μₜ,  ψ = momentum_decay
        m̂ = μₜ₊₁·m / (1 − Πₜ₊₁) + (1 − μₜ)·g / (1 − Πₜ)
        w = w − lr·m̂ / (√v̂ + ε)
    """

    stackable = True
    slots = ("m", "v")
    flops = 15

    def __init__(
        self,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        *,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum_decay: float = 4e-3,
    ) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.betas = check_betas(betas)
        self.eps = check_positive("eps", eps)
        self.momentum_decay = check_non_negative("momentum_decay", momentum_decay)

    def _compute_momentum(self, t: int) -> float:
        """Return μₜ."""
        return self.betas[0] * (1 - 0.5 * 0.96 ** (t * self.momentum_decay))

    def _compute_momentum_product(self, t: int) -> float:
        """Return Πₜ, or 0 if it is negligible. It depends only on ``t``, so it needs no slot."""
        if self.betas[0] ** t < NEGLIGIBLE_PRODUCT:  # Πₜ ≤ β₁ᵗ
            return 0.0
        product = 1.0
        for step in range(1, t + 1):
            product *= self._compute_momentum(step)
            if product < NEGLIGIBLE_PRODUCT:
                return 0.0
        return product

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, m: Array, v: Array) -> None:
        beta1, beta2 = self.betas
        update_moving_average(m, g, beta1)
        update_moving_average(v, g * g, beta2)

        momentum = self._compute_momentum(t)
        next_momentum = self._compute_momentum(t + 1)
        product = self._compute_momentum_product(t)
        next_product = product * next_momentum
        corrected_m = next_momentum / (1 - next_product) * m + (1 - momentum) / (1 - product) * g
        corrected_v = v / (1 - beta2**t)
        apply_adaptive_update(w, lr, corrected_m, corrected_v, self.eps, workspace=g)


class RAdam(Optimizer):
    """Adam with a step that is rectified for the variance of v in the first updates (Liu et al. 2020).

    ::

        m = β₁·m + (1 − β₁)·g        m̂ = m / (1 − β₁ᵗ)
        v = β₂·v + (1 − β₂)·g²
        ρ∞ = 2 / (1 − β₂) − 1        ρ = ρ∞ − 2t·β₂ᵗ / (1 − β₂ᵗ)
        r = √((ρ − 4)(ρ − 2)·ρ∞ / ((ρ∞ − 4)(ρ∞ − 2)·ρ))
        w = w − lr·m̂                               if ρ ≤ 5
        w = w − lr·r·m̂·√(1 − β₂ᵗ) / (√v + ε)       otherwise
    """

    stackable = True
    slots = ("m", "v")
    flops = 12

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        *,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.betas = check_betas(betas)
        self.eps = check_positive("eps", eps)

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, m: Array, v: Array) -> None:
        beta1, beta2 = self.betas
        update_moving_average(m, g, beta1)
        update_moving_average(v, g * g, beta2)

        step_size = lr / (1 - beta1**t)
        correction2 = 1 - beta2**t
        rho_limit = 2 / (1 - beta2) - 1
        rho = rho_limit - 2 * t * beta2**t / correction2
        if rho <= 5:
            w -= step_size * m
            return
        rectification = math.sqrt((rho - 4) * (rho - 2) * rho_limit / ((rho_limit - 4) * (rho_limit - 2) * rho))
        step_size = step_size * (rectification * math.sqrt(correction2))
        apply_adaptive_update(w, step_size, m, v, self.eps, workspace=g)
