"""Give a shape to samples that are stored as flat rows, such as the pixels in a CSV file."""

import math
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.columns import convert_to_numbers
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_int, check_type, format_names


def reshape_flat_samples(x: Array | pd.DataFrame, shape: Any) -> tuple[Array, list[str]]:
    """Return the rows of ``x`` reshaped in row-major order, and the column names."""
    check_type("shape", shape, (tuple, list), "(1, 28, 28)")
    shape = tuple(check_int("Each size in shape", size) for size in shape)
    if len(shape) not in (2, 3):
        raise ValueError(f"shape must have two or three sizes, as in (1, 28, 28); got {shape}.")
    if x.ndim != 2:
        raise ValueError(f"shape= applies to flat rows, and x is shaped {x.shape}. Remove shape=.")
    names = [str(name) for name in getattr(x, "columns", range(x.shape[1]))]
    if len(names) != math.prod(shape):
        raise ValueError(
            f"shape={shape} needs {math.prod(shape):,} columns, and x has {len(names):,}: {format_names(names)}. "
            'Correct shape, or exclude the other columns, as in roles={"id": "ignore"}.'
        )
    if isinstance(x, pd.DataFrame):
        x = np.column_stack([convert_to_numbers(x[name]) for name in x])
    return x.reshape(len(x), *shape), names
