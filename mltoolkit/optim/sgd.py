"""Stochastic gradient descent, with optional momentum. It follows PyTorch's variant."""

import numpy as np

from mltoolkit.optim.base import LearningRate, Optimizer
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_fraction


class SGD(Optimizer):
    """v = μ·v + g,  w = w − lr·v;  with Nesterov momentum, w = w − lr·(g + μ·v)"""

    stackable = True
    accepts_count_columns = True

    def __init__(
        self, lr: float = 1e-2, momentum: float = 0.0, *, nesterov: bool = False, weight_decay: float = 0.0
    ) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.momentum = check_fraction("momentum", momentum)
        self.nesterov = nesterov
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs momentum, as in SGD(momentum=0.9, nesterov=True).")
        self.slots = ()
        self.flops = 2
        if momentum:
            self.slots = ("velocity",)
            self.flops += 2
        if nesterov:
            self.flops += 2

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, v: Array | None = None) -> None:
        direction = g
        if v is not None:
            v *= self.momentum
            v += g
            direction = v
            if self.nesterov:
                direction = g + self.momentum * v
        w -= np.multiply(direction, lr, out=g)  # reusing g avoids a temporary array
