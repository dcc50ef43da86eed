"""The geometry of a sliding window, for convolutions and pooling. Each pair is (height, width)."""

import math
from dataclasses import dataclass, replace
from typing import Any

from mltoolkit.nn.limits import check_window_sizes
from mltoolkit.utils.arrays import Shape
from mltoolkit.utils.validation import check_choice, check_int, check_int_pair

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]  # ((top, bottom), (left, right))
NO_PADDING: Padding = ((0, 0), (0, 0))


@dataclass(frozen=True)
class Window:
    size: Pair
    stride: Pair
    padding: Padding = NO_PADDING
    dilation: Pair = (1, 1)

    def get_extent(self, axis: int) -> int:
        """The number of input elements from the window's first to its last: dilation·(size − 1) + 1"""
        return self.dilation[axis] * (self.size[axis] - 1) + 1

    def compute_padded_size(self, input_size: Pair) -> Pair:
        (top, bottom), (left, right) = self.padding
        return top + input_size[0] + bottom, left + input_size[1] + right

    def compute_output_size(self, input_size: Pair) -> Pair:
        """⌊(padded size − extent) / stride⌋ + 1, or 0 where no window fits"""
        padded_height, padded_width = self.compute_padded_size(input_size)
        output_height = (padded_height - self.get_extent(0)) // self.stride[0] + 1
        output_width = (padded_width - self.get_extent(1)) // self.stride[1] + 1
        return max(0, output_height), max(0, output_width)


def get_image_size(shape: Shape) -> Pair:
    """Return (H, W) for an image (C, H, W), and (1, L) for a signal (C, L)."""
    return math.prod(shape[1:-1]), shape[-1]


def create_window(axis_count: int, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> Window:
    """Validate a layer's arguments. With ``axis_count=1`` they describe the width of a window of height 1."""

    def check_sizes(name: str, value: Any) -> Pair:
        if axis_count == 1:
            return 1, check_int(name, value)
        return check_int_pair(name, value, 1)

    window = Window(check_sizes("size", size), check_sizes("stride", stride))
    window = replace(window, dilation=check_sizes("dilation", dilation))
    window = replace(window, padding=_resolve_padding(window, axis_count, padding))
    check_window_sizes(
        size=window.size, stride=window.stride, dilation=window.dilation, padding=window.padding[0] + window.padding[1]
    )
    return window


def _resolve_padding(window: Window, axis_count: int, padding: Any) -> Padding:
    if isinstance(padding, str):
        if padding == "causal" and axis_count == 1:
            raise ValueError(f"There is no padding 'causal'. Use padding=({window.get_extent(1) - 1}, 0).")
        if check_choice("padding", padding, ("same", "valid")) == "valid":
            return NO_PADDING
        return _split_padding(window.get_extent(0) - 1), _split_padding(window.get_extent(1) - 1)
    if axis_count == 1:
        return (0, 0), check_int_pair("padding", padding, 0)
    if isinstance(padding, tuple | list) and len(padding) == 2:
        return check_int_pair("padding", padding[0], 0), check_int_pair("padding", padding[1], 0)
    both_ends = check_int_pair("padding", padding, 0)
    return both_ends, both_ends


def _split_padding(total_padding: int) -> Pair:
    """An odd total has its extra element at the end, as in PyTorch."""
    start_padding = total_padding // 2
    return start_padding, total_padding - start_padding
