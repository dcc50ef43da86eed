"""Checks of the arguments of layer constructors."""

import numpy as np


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def format_positional_error(class_name: str, args: tuple[object, ...]) -> str:
    """PyTorch's layers take the input size first, so a call in that order has one positional argument too many."""
    return (
        f"{class_name}({', '.join(map(repr, args))}) has too many positional arguments. "
        "The input size is inferred from the data."
    )
