"""Adam and AdamW."""

import numpy as np

from mltoolkit.optim.adaptive import apply_adaptive_update
from mltoolkit.optim.base import LearningRate, Optimizer, check_betas
from mltoolkit.utils.arrays import Array, get_cached_scalar
from mltoolkit.utils.validation import check_positive, check_type


class Adam(Optimizer):
    """Gradient descent with bias-corrected moving averages of g and g² (Kingma and Ba 2015).

    ::

        m = β₁·m + g       m̂ = m / c₁,  c₁ = (1 − β₁ᵗ) / (1 − β₁)
        v = β₂·v + g²      v̂ = v / c₂,  c₂ = (1 − β₂ᵗ) / (1 − β₂)
        w = w − lr·m̂ / (√v̂ + ε)

    m and v are weighted sums, and c = 1 + β + … + βᵗ⁻¹ is the total of their weights,
    so m̂ and v̂ equal the paper's bias-corrected averages.

    With ``amsgrad=True``, v̂ = max(v₁, …, vₜ) / c₂, as in PyTorch (Reddi et al. 2018).
    """

    stackable = True
    accepts_count_columns = True
    slots: tuple[str, ...] = ("m", "v")
    flops = 10

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        *,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.betas = check_betas(betas)
        self.eps = check_positive("eps", eps)
        check_type("amsgrad", amsgrad, (bool, np.bool_), "True")
        self.amsgrad = bool(amsgrad)
        if amsgrad:
            self.slots = (*self.slots, "v_max")
            self.flops += 1

    def update(
        self, w: Array, g: Array, lr: LearningRate, t: int, m: Array, v: Array, v_max: Array | None = None
    ) -> None:
        beta1, beta2 = self.betas

        # m = β₁·m + g
        m *= get_cached_scalar(beta1, m.dtype)
        m += g

        # v = β₂·v + g²
        v *= get_cached_scalar(beta2, v.dtype)
        v += np.square(g, out=g)
        if v_max is not None:
            v = np.maximum(v_max, v, out=v_max)

        # w = w − lr·(√c₂ / c₁)·m / (√v + ε·√c₂). The corrections scale lr and ε, so m̂ and v̂ need no arrays.
        correction1 = (1 - beta1**t) / (1 - beta1)
        correction2 = (1 - beta2**t) / (1 - beta2)
        sqrt_correction2 = correction2**0.5
        step_size = lr * (sqrt_correction2 / correction1)
        apply_adaptive_update(w, step_size, m, v, self.eps * sqrt_correction2, workspace=g)


class AdamW(Adam):
    """Adam with decoupled weight decay: w = w·(1 − lr·λ) before each update (Loshchilov and Hutter 2019)."""

    stackable = True
    accepts_count_columns = True
    decoupled = True
    flops = 11

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        *,
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(lr, betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad)

    def update(
        self, w: Array, g: Array, lr: LearningRate, t: int, m: Array, v: Array, v_max: Array | None = None
    ) -> None:
        w *= 1 - lr * self.weight_decay
        super().update(w, g, lr, t, m, v, v_max)
