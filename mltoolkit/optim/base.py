"""The base class of every optimizer."""

import copy
from collections.abc import Callable
from types import MappingProxyType
from typing import Self

import numpy as np

from mltoolkit.optim.groups import ParameterGroups, check_groups
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.component import Component
from mltoolkit.utils.validation import check_fraction, check_non_negative, check_positive

LearningRate = float | Array  # for a stack of runs, a column with one learning rate per run


def check_betas(betas: tuple[float, float]) -> tuple[float, float]:
    """Return the two decay rates as floats in [0, 1)."""
    if np.shape(betas) != (2,):
        raise ValueError(f"betas must be a pair, such as (0.9, 0.999); got {betas!r}.")
    return (check_fraction("betas[0]", betas[0]), check_fraction("betas[1]", betas[1]))


class Optimizer(Component):
    """An update rule for the weights. Subclasses list their state arrays in ``slots`` and implement ``update``::

        class Signum(mt.Optimizer):
            slots = ("m",)

            def update(self, w, g, lr, t, m):
                m += 0.1 * (g - m)
                w -= lr * np.sign(m)

    ``update`` changes the weights ``w`` and each slot in place. Slots are shaped like ``w`` and start
    at zero; the engine owns them, so one optimizer object can serve any number of runs. ``t`` counts
    this layer's updates from 1. The gradient ``g`` may be overwritten as scratch space.

    ``update`` is called once for each parameter tensor. An elementwise rule can set
    ``stackable = True``, and then receives flat blocks that span tensors and runs, which is much faster;
    ``lr`` is then a scalar, or a column with one learning rate per run.

    ``weight_decay`` adds λ·w to the gradient before ``update``.
    """

    _capability_flags = ("stackable", "accepts_count_columns")
    #: ``t`` may be a column, with an update count for each row of ``w``. That makes skipping by unit faster.
    accepts_count_columns = False
    slots: tuple[str, ...] = ()
    lr = 1e-3
    weight_decay = 0.0
    flops = 2  # operations per element in an update, for ``plan``
    decoupled = False  # if true, ``update`` applies the weight decay
    # If true, ``update`` gets each hidden matrix as (fan_in, fan_out) and every other tensor as a vector.
    uses_matrices = False  # if true, ``update`` gets one tensor at a time, also in a stack
    supports_groups = True  # false if the step bypasses ``update``, so that groups and L1 would have no effect
    parameter_groups: ParameterGroups = MappingProxyType({})
    l1_coefficient = 0.0
    update: Callable[..., None]

    def __init__(self, lr: float | None = None, *, weight_decay: float = 0.0) -> None:
        if lr is None:
            lr = self.lr  # the subclass's default
        self.lr = check_positive("lr", lr)
        self.weight_decay = check_non_negative("weight_decay", weight_decay)

    @property
    def is_elementwise(self) -> bool:
        """Whether ``update`` accepts flat blocks that span tensors."""
        return self.stackable and not self.uses_matrices

    def with_groups(self, groups: ParameterGroups) -> Self:
        """Return a copy with options per parameter group, such as ``{"bias": {"weight_decay": 0}}``.

        A key is a role ("weight", "bias", "norm", "embedding", "head"), a layer ("dense1") or a parameter
        ("dense1.weight"). The options are ``lr_scale``, which multiplies the learning rate, ``weight_decay`` and
        ``l1``. If several groups set an option of one parameter, the last applies. ``groups`` replaces earlier groups.
        """
        optimizer = self._copy_for_groups()
        optimizer.parameter_groups = check_groups(groups)
        return optimizer

    def with_l1(self, coefficient: float) -> Self:
        """Return a copy that adds coefficient·sign(w), the gradient of coefficient·Σ|w|, to each gradient."""
        optimizer = self._copy_for_groups()
        optimizer.l1_coefficient = check_non_negative("coefficient", coefficient)
        return optimizer

    def _copy_for_groups(self) -> Self:
        if not self.supports_groups:
            raise ValueError(f"{type(self).__name__} supports neither with_groups nor with_l1. Use Adam or SGD.")
        return copy.copy(self)

    def get_matrix_state_shapes(self, shape: Shape) -> list[Shape]:
        """Return the shapes of the arrays that ``update`` gets before the slots, for a hidden matrix of ``shape``."""
        return []

    def __repr__(self) -> str:
        text = super().__repr__()
        if self.parameter_groups:
            text += f".with_groups({self.parameter_groups!r})"
        if self.l1_coefficient:
            text += f".with_l1({self.l1_coefficient!r})"
        return text
