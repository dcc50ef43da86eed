"""Optimizers and losses that are given as strings, as in ``train(optimizer="adam", loss="mae")``."""

import copy
from collections.abc import Mapping
from typing import Any

from mltoolkit.nn.distribution_losses import GaussianNLL
from mltoolkit.nn.hinge import Hinge
from mltoolkit.nn.losses import MAE, MSE, BerHu, BinaryCrossEntropy, CrossEntropy, Huber, Loss
from mltoolkit.optim.base import Optimizer
from mltoolkit.optim.lbfgs import LBFGS
from mltoolkit.optim.registry import OPTIMIZERS_BY_NAME
from mltoolkit.utils.foreign_names import FOREIGN_LOSS_NAMES
from mltoolkit.utils.validation import check_choice

OPTIMIZERS: dict[str, Optimizer] = {name.lower(): optimizer for name, optimizer in OPTIMIZERS_BY_NAME.items()}
OPTIMIZERS["lbfgs"] = LBFGS()  # not in the playground, which trains on minibatches

LOSSES: dict[str, Loss] = {
    "mse": MSE(),
    "mae": MAE(),
    "huber": Huber(),
    "hinge": Hinge(),
    "gaussian_nll": GaussianNLL(),
    "berhu": BerHu(),
    "cross_entropy": CrossEntropy(),
    "binary_cross_entropy": BinaryCrossEntropy(),
}
COMPONENTS_BY_SETTING: dict[str, Mapping[str, Any]] = {"optimizer": OPTIMIZERS, "loss": LOSSES}


def resolve_name(setting: str, value: Any) -> Any:
    """The optimizer or loss that the string ``value`` names, in any letter case. Other values are unchanged."""
    if setting not in COMPONENTS_BY_SETTING or not isinstance(value, str):
        return value
    name = value.lower()
    if setting == "loss" and name in FOREIGN_LOSS_NAMES:
        raise ValueError(f"There is no loss {value!r}. Use loss={FOREIGN_LOSS_NAMES[name]!r}.")
    components = COMPONENTS_BY_SETTING[setting]
    return copy.deepcopy(components[check_choice(setting, name, components)])
