"""Copy callback objects, so that the runs of a comparison share no callback state."""

import copy
import inspect
from contextlib import suppress
from functools import partial
from typing import Any

from mltoolkit.data.dataset import Dataset


def copy_callback(callback: Any, data: Dataset) -> Any:
    """Return a deep copy of a callback object. Functions, ``data`` and attributes that cannot be copied are shared."""
    if inspect.isroutine(callback) or isinstance(callback, partial):
        return callback
    with suppress(TypeError):
        return copy.deepcopy(callback, memo={id(data): data})

    # An attribute, such as an open file or a lock, cannot be copied. Copy the others one by one.
    duplicate = copy.copy(callback)
    for name, value in vars(callback).items():
        with suppress(TypeError):
            vars(duplicate)[name] = copy.deepcopy(value, memo={id(data): data, id(callback): duplicate})
    return duplicate
