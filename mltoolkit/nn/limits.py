"""Size limits that layers check when they are built, before any array of that size is allocated."""

import math

from mltoolkit.utils.arrays import Shape

MAX_SAMPLE_ELEMENTS = 2**26  # of one sample's output, or of one temporary array for it
MAX_WINDOW_SIZE = 2**16 - 1  # of a kernel size, a stride or a padding; MaxPool2d stores indices as uint16
MAX_POOLING_OPERATIONS = 2**30  # for one sample
MAX_RECURRENT_STEPS = 100_000


def check_sample_size(description: str, shape: Shape) -> None:
    if math.prod(shape) > MAX_SAMPLE_ELEMENTS:
        raise ValueError(
            f"its {description} for one sample would be shaped {shape}, "
            f"above the limit of {MAX_SAMPLE_ELEMENTS:,} elements."
        )


def check_window_sizes(**arguments: Shape) -> None:
    for name, sizes in arguments.items():
        if max(sizes) > MAX_WINDOW_SIZE:
            raise ValueError(f"{name}={max(sizes):,} is above the limit of {MAX_WINDOW_SIZE:,}.")
