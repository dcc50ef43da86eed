"""L-BFGS: a quasi-Newton method for a deterministic, full-batch loss."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mltoolkit.optim.base import Optimizer
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_int, check_type

SUFFICIENT_DECREASE = 1e-4  # c₁ of the Wolfe conditions
CURVATURE = 0.9  # c₂
MAX_LINE_SEARCH_EVALUATIONS = 25
MAX_HISTORY_SIZE = 1000

Objective = Callable[[Array], tuple[float, Array]]  # w → (loss, gradient)


def compute_direction(g: Array, pairs: Sequence[tuple[Array, Array]]) -> Array:
    """Return −H·g by the two-loop recursion. ``pairs`` has (s, y) = (Δw, Δg) with s·y > 0, newest first."""
    direction = -g
    alphas = []
    for s, y in pairs:
        alphas.append((s @ direction) / (s @ y))
        direction -= alphas[-1] * y
    if pairs:
        s, y = pairs[0]
        direction *= (s @ y) / (y @ y)
    for (s, y), alpha in zip(reversed(pairs), reversed(alphas), strict=True):
        direction += (alpha - (y @ direction) / (s @ y)) * s
    return direction


def search_line(
    objective: Objective, w: Array, loss: float, slope: float, direction: Array, step_size: float
) -> tuple[Array, float, Array] | None:
    """Double or bisect the step size α until it meets the weak Wolfe conditions, with d = ``direction``::

        f(w + α·d) < f(w) + c₁·α·slope        ∇f(w + α·d)·d ≥ c₂·slope

    Return the weights, loss and gradient of the last point that met the first condition, or None if none did.
    """
    lower_bound = 0.0
    upper_bound = math.inf
    result = None
    for _ in range(MAX_LINE_SEARCH_EVALUATIONS):
        new_w = w + step_size * direction
        new_loss, new_g = objective(new_w)
        if new_loss < loss + SUFFICIENT_DECREASE * step_size * slope:  # false for NaN
            result = (new_w, new_loss, new_g)
            if new_g @ direction >= CURVATURE * slope:
                break
            lower_bound = step_size
        else:
            upper_bound = step_size
        step_size = min(2 * step_size, (lower_bound + upper_bound) / 2)
    return result


class LBFGS(Optimizer):
    """w = w − α·H·g, where H estimates the inverse Hessian from the last ``history_size`` changes in w and g.

    An epoch is one step on all training samples, with up to ``max_iter`` iterations. The line search for α starts
    at ``lr``; with ``line_search=False``, α = ``lr``. ``weight_decay`` adds ½·λ·‖w‖² to the minimized loss.
    """

    supports_groups = False

    def __init__(
        self,
        lr: float = 1.0,
        *,
        max_iter: int = 4,
        history_size: int = 10,
        line_search: bool = True,
        weight_decay: float = 1e-3,
    ) -> None:
        super().__init__(lr, weight_decay=weight_decay)
        self.max_iter = check_int("max_iter", max_iter)
        self.history_size = check_int("history_size", history_size)
        if history_size > MAX_HISTORY_SIZE:
            raise ValueError(f"history_size is at most {MAX_HISTORY_SIZE}; got {history_size}.")
        check_type("line_search", line_search, (bool, np.bool_), "True")
        self.line_search = bool(line_search)
        self.flops = self.max_iter * (16 * self.history_size + 12)  # with a full history
        self.slots = tuple(f"{name}{index}" for index in range(history_size) for name in "sy")

    def update(self, *arguments: Any) -> None:
        raise TypeError("LBFGS re-evaluates the loss, so it has no update from one gradient. Pass it to train.")

    def minimize_loss(self, objective: Objective, w: Array, lr: float, slots: Sequence[Array]) -> Array:
        """Return the weights after up to ``max_iter`` iterations from ``w``. ``slots`` holds s₀, y₀, s₁, y₁, …"""
        loss, g = objective(w)
        for _ in range(self.max_iter):
            pairs = [(s, y) for s, y in zip(slots[::2], slots[1::2], strict=True) if _has_positive_curvature(s, y)]
            direction = compute_direction(g, pairs)
            step_size = lr
            if not pairs:
                step_size = lr / max(1.0, float(np.abs(g).sum()))
            if self.line_search:
                result = search_line(objective, w, loss, float(g @ direction), direction, step_size)
            else:
                new_w = w + step_size * direction
                result = (new_w, *objective(new_w))
            if result is None:  # the next step restarts from steepest descent
                for slot in slots:
                    slot[...] = 0
                break
            new_w, loss, new_g = result
            _record_pair(slots, new_w - w, new_g - g)
            w = new_w
            g = new_g
        return w


def _has_positive_curvature(s: Array, y: Array) -> bool:
    """False for an unused pair of slots, which is zero, and where a divisor of the recursion would underflow."""
    return bool(min(s @ y, y @ y) > np.finfo(s.dtype).tiny)


def _record_pair(slots: Sequence[Array], s: Array, y: Array) -> None:
    """Insert (s, y) at index 0 and drop the oldest pair, unless H would no longer be positive definite."""
    if not _has_positive_curvature(s, y):
        return
    for index in reversed(range(2, len(slots))):
        slots[index][...] = slots[index - 2]
    slots[0][...] = s
    slots[1][...] = y
