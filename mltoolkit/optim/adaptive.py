"""Adagrad, RMSprop, Adadelta, and the updates they share with Adam. Each follows PyTorch's variant of its paper."""

import numpy as np

from mltoolkit.optim.base import LearningRate, Optimizer
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_fraction, check_positive


def apply_adaptive_update(
    w: Array, step_size: LearningRate, numerator: Array, second_moment: Array, eps: float, workspace: Array
) -> None:
    """w = w − step_size·numerator / (√second_moment + ε)

    Intermediate results overwrite ``workspace``, so no temporary array is allocated.
    """
    np.sqrt(second_moment, out=workspace)
    workspace += eps
    np.divide(numerator, workspace, out=workspace)
    workspace *= step_size
    w -= workspace


def update_moving_average(average: Array, value: Array, decay: float) -> None:
    """average = decay·average + (1 − decay)·value"""
    average *= decay
    average += (1 - decay) * value


class Adagrad(Optimizer):
    """s = s + g²,  w = w − lr·g / (√s + ε)  (Duchi et al. 2011)"""

    stackable = True
    accepts_count_columns = True
    slots = ("sum",)
    flops = 7

    def __init__(self, lr: float = 1e-2, *, eps: float = 1e-10, weight_decay: float = 0.0) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.eps = check_positive("eps", eps)

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, s: Array) -> None:
        squared_grad = g * g
        s += squared_grad
        apply_adaptive_update(w, lr, g, s, self.eps, workspace=squared_grad)


class RMSprop(Optimizer):
    """v = α·v + (1 − α)·g²,  w = w − lr·g / (√v + ε)  (Tieleman and Hinton 2012)"""

    stackable = True
    accepts_count_columns = True
    slots = ("square",)
    flops = 9

    def __init__(self, lr: float = 1e-3, alpha: float = 0.99, *, eps: float = 1e-8, weight_decay: float = 0.0) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.alpha = check_fraction("alpha", alpha)
        self.eps = check_positive("eps", eps)

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, v: Array) -> None:
        squared_grad = g * g
        squared_grad *= 1 - self.alpha
        v *= self.alpha
        v += squared_grad
        apply_adaptive_update(w, lr, g, v, self.eps, workspace=squared_grad)


class Adadelta(Optimizer):
    """RMSprop with a step that is scaled by the size of recent updates (Zeiler 2012).

    ::

        v = ρ·v + (1 − ρ)·g²
        Δ = g·√(u + ε) / √(v + ε)
        u = ρ·u + (1 − ρ)·Δ²
        w = w − lr·Δ
    """

    stackable = True
    accepts_count_columns = True
    slots = ("v", "u")
    flops = 15

    def __init__(self, lr: float = 1.0, rho: float = 0.9, *, eps: float = 1e-6, weight_decay: float = 0.0) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.rho = check_fraction("rho", rho)
        self.eps = check_positive("eps", eps)

    def update(self, w: Array, g: Array, lr: LearningRate, t: int, v: Array, u: Array) -> None:
        update_moving_average(v, g * g, self.rho)
        delta = g * np.sqrt((u + self.eps) / (v + self.eps))
        update_moving_average(u, delta * delta, self.rho)
        w -= lr * delta
