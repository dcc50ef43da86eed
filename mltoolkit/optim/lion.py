"""Lion, an optimizer that uses only the sign of its momentum."""

import numpy as np

from mltoolkit.optim.adaptive import update_moving_average
from mltoolkit.optim.base import LearningRate, Optimizer, check_betas
from mltoolkit.utils.arrays import Array


class Lion(Optimizer):
    """Sign descent with momentum and decoupled weight decay (Chen et al. 2023).

    ::

        c = β₁·m + (1 − β₁)·g
        w = w·(1 − lr·λ) − lr·sign(c)
        m = β₂·m + (1 − β₂)·g

    Every weight changes by ``lr`` in each update, so the default is about a third of Adam's.
    """

    stackable = True
    accepts_count_columns = True
    decoupled = True
    slots = ("m",)
    flops = 10

    def __init__(
        self, lr: float = 3e-4, betas: tuple[float, float] = (0.9, 0.99), *, weight_decay: float = 0.0
    ) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.betas = check_betas(betas)

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, m: Array) -> None:
        beta1, beta2 = self.betas
        direction = np.sign(beta1 * m + (1 - beta1) * g)
        w *= 1 - lr * self.weight_decay
        w -= lr * direction
        update_moving_average(m, g, beta2)
