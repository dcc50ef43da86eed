"""Schedule-Free AdamW: averaging of the iterates in place of a learning-rate schedule."""

import numpy as np

from mltoolkit.optim.averaging import AveragingOptimizer
from mltoolkit.optim.base import LearningRate, check_betas
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_int, check_positive


class ScheduleFreeAdamW(AveragingOptimizer):
    """AdamW without momentum on z, with gradients taken between z and its average x (Defazio et al. 2024).

    ::

        r = min(1, t / warmup_steps)
        v = β₂·v + (1 − β₂)·g²,  v̂ = v / (1 − β₂ᵗ)
        z = z − lr·r·(g / (√v̂ + ε) + λ·w)
        x = x + c·(z − x),  c = rₜ² / (r₁² + … + rₜ²)
        w = β₁·x + (1 − β₁)·z

    Training evaluates gradients at w. Validation, early stopping and the resulting model use x.
    """

    stackable = True
    decoupled = True
    slots = ("z", "v", "average")
    flops = 18

    def __init__(
        self,
        lr: float = 1e-2,
        betas: tuple[float, float] = (0.9, 0.999),
        *,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        warmup_steps: int = 0,
    ) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.betas = check_betas(betas)
        self.eps = check_positive("eps", eps)
        self.warmup_steps = check_int("warmup_steps", warmup_steps, 0)

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, z: Array, v: Array, average: Array) -> None:
        beta1, beta2 = self.betas
        if t == 1:
            z[...] = w

        # r, and r₁² + … + rₜ² in closed form
        warmup_steps = max(1, self.warmup_steps)
        n = min(t, warmup_steps)
        warmup_factor = n / warmup_steps
        square_sum = n * (n + 1) * (2 * n + 1) / (6 * warmup_steps**2) + (t - n)

        v *= beta2
        v += (1 - beta2) * np.square(g)
        g /= np.sqrt(v / (1 - beta2**t)) + self.eps
        if self.weight_decay:
            g += self.weight_decay * w
        z -= (lr * warmup_factor) * g
        average += (warmup_factor**2 / square_sum) * (z - average)
        w[...] = z + beta1 * (average - z)
