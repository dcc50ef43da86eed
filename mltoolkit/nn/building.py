"""Build one layer: create its parameters, and infer its output shape from a forward pass on two zero samples."""

import gc
import itertools
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import DTypeLike

from mltoolkit.autodiff.tensor import map_nested
from mltoolkit.nn.automatic import enable_automatic_gradients
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.pruning import remove_mask
from mltoolkit.nn.quantization import QuantizedLayer, dequantize_layer, find_integer_tensor_names
from mltoolkit.nn.stale_references import check_captured_arrays, check_captured_layers, collect_parameter_arrays
from mltoolkit.nn.sublayers import find_children, register_sublayers, replace_method
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.foreign_names import explain_tensor_errors
from mltoolkit.utils.rng import LayerRNG

PROBE_SAMPLE_COUNT = 2
STOCHASTIC_PROBE_COUNT = 8


def build_layer(layer: Layer, shape: Any, rng: RandomState, dtype: DTypeLike) -> Shape:
    """Build ``layer`` unless it has weights already, and return the shape of one output.

    ``shape`` is that of one sample, or a tuple of such shapes for a layer with multiple inputs.
    """
    _create_parameters(layer, shape, rng)
    initial_arrays = None
    if not layer.is_built_in():
        if layer.input_shape is None:
            layer.alias_attributes = _find_alias_attributes(layer)
            check_captured_layers(layer)
            initial_arrays = collect_parameter_arrays(layer)
        enable_automatic_gradients(layer)
    integer_names = find_integer_tensor_names(layer)
    for name, tensor in layer.get_tensors().items():
        if name not in integer_names:
            layer.set_tensor(name, tensor.astype(dtype, copy=False))
    x: Any
    if layer.has_multiple_inputs:
        x = tuple(np.zeros((PROBE_SAMPLE_COUNT, *input_shape), dtype) for input_shape in shape)
        shape = shape[0]
    else:
        x = np.zeros((PROBE_SAMPLE_COUNT, *shape), dtype)
    layer.input_shape = shape
    layer.output_shape = shape
    layer.set_training(False, LayerRNG([0]))
    layer.mark_attributes_persistent()
    with np.errstate(all="ignore"):
        if layer.is_built_in():
            output = layer.forward(x)
        else:
            output = _probe_user_layer(layer, x, rng, dtype)
    layer.clear_saved_tensors()
    if not isinstance(output, np.ndarray) or output.shape[:1] != (PROBE_SAMPLE_COUNT,):
        raise ValueError("forward must return an array with one row for each sample of x.")
    layer.output_shape = output.shape[1:]
    if initial_arrays is not None:
        check_captured_arrays(layer, map_nested(_create_mixed_probe, x), initial_arrays)
    return layer.output_shape


def _create_mixed_probe(x: Array) -> Array:
    """A sample of zeros and a sample of ones, which take different branches of ``np.where(x > 0, ...)``."""
    return np.stack([x[0], x[1] + 1])


def _create_parameters(layer: Layer, shape: Any, rng: RandomState) -> None:
    if layer.input_ndim not in (None, len(shape)) and not layer.has_multiple_inputs:
        expected = "sequences or signals, with two axes"
        if layer.input_ndim == 3:
            expected = "images shaped (C, H, W)"
        raise ValueError(f"it expects {expected}, and got samples shaped {shape}.")
    if layer.input_shape is None or not layer.param_shapes:
        if isinstance(layer, QuantizedLayer):  # a head that is replaced gets new float weights, with no mask
            dequantize_layer(layer)
        remove_mask(layer)
        layer.build(shape, rng)
        return
    if layer.has_multiple_inputs:
        shape = shape[0]
    if not layer.is_compatible_shape(shape):
        raise ValueError(f"it was built for samples shaped {layer.input_shape}, and got {shape}.")


def _find_alias_attributes(layer: Layer) -> tuple[str, ...]:
    """Training replaces the arrays of the parameters, so every other reference to them must follow."""
    tensors = layer.get_tensors()
    aliases = []
    for attribute in sorted(vars(layer).keys() - tensors.keys() - {"_init_args"}):
        items: list[Any] = []
        map_nested(items.append, getattr(layer, attribute))
        for item, (name, tensor) in itertools.product(items, tensors.items()):
            if item is tensor:
                aliases.append(attribute)
            elif _refers_to(item, tensor):
                raise ValueError(
                    f"its attribute {attribute!r} holds a view of {name!r}, or an object that holds {name!r}, which "
                    "would not follow training. Create it in forward, or use a list, a tuple or a dict."
                )
    return tuple(dict.fromkeys(aliases))


def _refers_to(item: Any, tensor: Array) -> bool:
    if isinstance(item, np.ndarray):
        return item.base is tensor
    references = [*gc.get_referents(item), *getattr(item, "__dict__", {}).values()]
    return not isinstance(item, Layer) and any(reference is tensor for reference in references)


def _probe_user_layer(layer: Layer, x: Array, rng: RandomState, dtype: DTypeLike) -> Array:
    """Run ``forward``, and build each layer that ``layer`` holds on the input that reaches it."""
    children = find_children(layer)
    paths = {child: path for path, child in children.items()}
    built_children = set()

    def build_and_forward(child: Layer, child_x: Any) -> Array:
        if child in built_children and "input_grad" not in layer.automatic_methods:
            raise ValueError(
                f"its forward calls {paths[child]} twice, and the second call would overwrite what the first saved. "
                "Create two layers, or use mt.Graph, which shares weights between uses."
            )
        built_children.add(child)
        replacement = vars(child).pop("forward")
        if hasattr(child, "build_and_infer_shape"):
            child.build_and_infer_shape(child_x.shape[1:], rng, dtype)
        elif child.has_multiple_inputs:
            build_layer(child, tuple(array.shape[1:] for array in child_x), rng, dtype)
        else:
            build_layer(child, child_x.shape[1:], rng, dtype)
        y = child.forward(child_x)
        vars(child)["forward"] = replacement
        return y

    with (
        replace_method(list(paths), "forward", build_and_forward),
        explain_tensor_errors(f"{type(layer).__name__}.forward"),
    ):
        output = layer.forward(x)
    if output is None:
        raise ValueError("forward returned None. Add a return statement.")
    register_sublayers(layer, children)
    if not layer.get_tensors() and not layer.has_multiple_inputs:
        layer.is_stochastic = _differs_in_training(layer, np.ones_like(x))
    return output


def _differs_in_training(layer: Layer, x: Array) -> bool:
    inference_output = layer.forward(x)
    layer.set_training(True, layer.noise)
    outputs = [layer.forward(x) for _ in range(STOCHASTIC_PROBE_COUNT)]
    layer.set_training(False, layer.noise)
    return not all(np.array_equal(output, inference_output, equal_nan=True) for output in outputs)
