"""Reject a layer whose ``forward`` reads a parameter through a reference that would not follow training.

Training replaces the array of each parameter, and copies layers. A closure or a nested object keeps the old ones.
"""

from types import CodeType, FunctionType
from typing import Any

import numpy as np

from mltoolkit.autodiff.tensor import map_nested
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.sublayers import find_children
from mltoolkit.utils.arrays import Array


def collect_parameter_arrays(layer: Layer) -> list[tuple[str, Array]]:
    """(name, array) for the parameters of ``layer`` and of its children, which need not be registered yet."""
    arrays = [(name, layer.get_tensor(name)) for name in layer.param_shapes]
    for path, child in find_children(layer).items():
        for leaf in child.get_leaf_layers():
            arrays += [(f"{path}.{name}", leaf.get_tensor(name)) for name in leaf.param_shapes]
    return arrays


def check_captured_arrays(layer: Layer, x: Any, initial_arrays: list[tuple[str, Array]]) -> None:
    """Give ``layer`` copies of its tensors. NaN in the previous arrays must then not reach the output for ``x``."""
    tensors = layer.get_tensors()
    if not tensors or any(type(tensor) is not np.ndarray for tensor in tensors.values()):
        return
    candidates = [
        (name, array)
        for name, array in initial_arrays + collect_parameter_arrays(layer)
        if type(array) is np.ndarray and array.dtype.kind == "f" and array.flags.writeable
    ]
    try:
        for name, tensor in tensors.items():
            layer.set_tensor(name, tensor.copy())
        if not _count_output_nans(layer, x, [array for _, array in candidates]):
            return
        baseline_count = _count_output_nans(layer, x, [])
        for name, array in candidates:
            if _count_output_nans(layer, x, [array]) > baseline_count:
                raise ValueError(
                    f"its forward reads the initial array of {name!r} through a closure, a global variable or another "
                    f"object, which would not follow training. Read self.{name} in forward, or keep a .copy() if the "
                    "initial values are intended."
                )
    finally:
        for name, tensor in tensors.items():
            layer.set_tensor(name, tensor)


def _count_output_nans(layer: Layer, x: Any, arrays: list[Array]) -> int:
    """The number of NaNs in the output while ``arrays`` are filled with NaN."""
    backups = [array.copy() for array in arrays]
    try:
        for array in arrays:
            array.fill(np.nan)
        with np.errstate(all="ignore"):
            return int(np.isnan(layer.run_inference(x)).sum())
    finally:
        for array, backup in zip(arrays, backups, strict=True):
            array[...] = backup


def check_captured_layers(layer: Layer) -> None:
    """``copy.deepcopy`` shares functions, so a closure over ``self`` reads the original layer in every copy."""
    children = find_children(layer)
    state_names = {"training", "noise", *layer.alias_attributes}
    state_names.update(path.split(".")[0] for path in [*layer.get_tensors(), *children])
    for attribute in sorted(vars(layer).keys() - {"_init_args"}):
        items: list[Any] = []
        map_nested(items.append, getattr(layer, attribute))
        for function in items:
            if not isinstance(function, FunctionType):
                continue
            reads_state = not state_names.isdisjoint(_collect_names(function.__code__))
            for captured in _get_captured_layers(function):
                if captured in children.values() or (reads_state and type(captured) is type(layer)):
                    raise ValueError(
                        f"its attribute {attribute!r} holds a function that captures self or a sublayer, so a copy of "
                        "the layer would read the state of the original. Write that function as a method."
                    )


def _collect_names(code: CodeType) -> set[str]:
    """The attribute names and global names in ``code`` and in its nested functions."""
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _collect_names(constant)
    return names


def _get_captured_layers(function: FunctionType) -> list[Layer]:
    values = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # the variable is not assigned yet
            continue
    return [value for value in values if isinstance(value, Layer)]
