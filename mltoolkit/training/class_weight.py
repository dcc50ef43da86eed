"""Validate the ``class_weight`` keyword of ``train``."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mltoolkit.utils.validation import check_non_negative


def check_class_weight(class_weight: Any) -> str | dict[Any, float] | None:
    """Return None, "balanced", or a copy of the mapping with Python scalars as labels and weights."""
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return class_weight
    if not isinstance(class_weight, Mapping):
        raise ValueError(f'class_weight must be "balanced" or a dict from labels to weights; got {class_weight!r}.')
    weights = {}
    for label, weight in class_weight.items():
        if isinstance(label, np.generic):
            label = label.item()
        weights[label] = check_non_negative(f"class_weight[{label!r}]", weight)
    return weights
