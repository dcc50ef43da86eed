"""Automatic gradients for a user's layer that lacks ``input_grad``, ``param_grads`` or both.

The tape covers one layer. In a training step, its ``forward`` runs with Tensors in place of the input and the
parameters. To the rest of the network, it is a layer like any other.
"""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import numpy as np

from mltoolkit.autodiff.gradient import call_traced
from mltoolkit.autodiff.tape import NotDifferentiableError, Tape
from mltoolkit.autodiff.tensor import Tensor, create_variable, map_nested
from mltoolkit.nn.inheritance import find_defining_class, has_handwritten_gradient, replace_class_method
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.recorded_calls import RecordedCall, as_tuple, replace_tensor_attributes
from mltoolkit.nn.sublayers import find_children, replace_method
from mltoolkit.utils.arrays import Array

GRADIENT_METHODS = ("input_grad", "param_grads")
IS_RECORDING = ContextVar("is_recording", default=False)  # whether a backward pass will follow this forward pass


def enable_automatic_gradients(layer: Layer) -> None:
    """Make ``forward`` leave a ``Trace``, which the default gradient methods of ``Layer`` read."""
    cls = type(layer)
    layer.automatic_methods = ()
    if find_defining_class(cls, "forward").__module__.startswith("mltoolkit."):
        return
    names = [name for name in GRADIENT_METHODS if not has_handwritten_gradient(cls, Layer, "forward", name)]
    if "input_grad" in names and callable(getattr(cls, "backward", None)):
        raise TypeError(
            f"{cls.__name__}.backward would never be called. Define input_grad(self, dy), which returns ∂loss/∂x, and "
            "param_grads(self, dy), which sets self.grads[name]. Or remove backward to get automatic gradients."
        )
    for name in names:
        setattr(cls, name, getattr(Layer, name))  # an inherited method belongs to another forward
    has_own_parameters = any("." not in name for name in layer.param_shapes)
    if not names or (names == ["param_grads"] and not has_own_parameters):
        return  # a hand-written input_grad reaches the sublayers
    layer.automatic_methods = tuple(names)
    layer.supports_batch_merging = False
    layer.supports_partial_units = False
    owner: Any = find_defining_class(cls, "forward")
    if not hasattr(owner.forward, "leaves_trace"):
        owner.forward = _wrap_forward(owner.forward)
    layer.handwritten_parent = _find_handwritten_parent(cls)


def _find_handwritten_parent(cls: type) -> type | None:
    """The class whose gradient methods apply to a call of ``super().forward``."""
    for parent in cls.__mro__[1:]:
        if issubclass(parent, Layer) and parent.is_built_in() and parent.forward is not Layer.forward:
            return parent
    return None


def _wrap_forward(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def forward_and_trace(layer: Layer, x: Any, *arguments: Any, **keywords: Any) -> Any:
        is_outermost = type(layer).forward is forward_and_trace  # and not reached through super()
        if not is_outermost or not layer.automatic_methods or arguments or keywords:
            return forward(layer, x, *arguments, **keywords)
        trace = Trace(forward, x)
        if IS_RECORDING.get():
            trace.y = trace.record(layer)
        else:
            trace.y = forward(layer, x)
        layer.trace = trace
        return trace.y

    vars(forward_and_trace)["leaves_trace"] = True
    return forward_and_trace


def enable_recording(forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return ``forward`` for a pass that a backward pass follows. Without this, ``forward`` sees plain arrays."""

    def forward_and_record(x: Any) -> Any:
        token = IS_RECORDING.set(True)
        try:
            return forward(x)
        finally:
            IS_RECORDING.reset(token)

    forward_and_record.__qualname__ = getattr(forward, "__qualname__", "forward")
    return forward_and_record


def measure_tape_bytes(layer: Layer) -> int:
    """The bytes that the tape keeps for the samples of the last ``forward``, without those that are constant."""
    if layer.trace is None:
        return 0
    byte_counts = []
    for copy_count in 1, 2:
        trace = Trace(layer.trace.forward, map_nested(partial(np.repeat, repeats=copy_count, axis=0), layer.trace.x))
        try:
            with np.errstate(all="ignore"):
                trace.record(layer)
        except NotDifferentiableError:  # training raises it, if it needs this layer's gradient
            return 0
        assert trace.tape is not None
        byte_counts.append(trace.tape.saved_bytes)
    return max(0, byte_counts[1] - byte_counts[0])


class Trace:
    """One forward pass of one layer. If it ran on plain arrays, the first request for a gradient repeats it."""

    y: Any
    tape: Tape | None = None
    dy: Array | None = None  # the argument of the last param_grads, whose backward pass input_grad reuses

    def __init__(self, forward: Callable[..., Any], x: Any) -> None:
        self.forward = forward
        self.x = x

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the layer has no trace."""
        return type(None), ()

    def record(self, layer: Layer) -> Any:
        """Run ``forward`` on Tensors, and return its output as a plain array."""
        tape = Tape()
        inputs = [create_variable(array, tape) for array in as_tuple(self.x)]  # the first entries of the tape
        parameters = {name: layer.get_tensor(name) for name in layer.param_shapes}
        buffers = {name: layer.get_tensor(name) for name in layer.buffer_shapes if "." not in name}
        self.parameter_indices = {}
        for name, array in parameters.items():
            variable = create_variable(np.asarray(array), tape)
            self.parameter_indices[name] = variable.index
            layer.set_tensor(name, variable)  # type: ignore[arg-type]
        for name, array in buffers.items():
            layer.set_tensor(name, Tensor(np.array(array), tape))  # type: ignore[arg-type]
        called_layers = {layer}
        try:
            y = self._call_forward(layer, inputs, tape, called_layers)
        except NotDifferentiableError as error:
            methods = " and ".join(layer.automatic_methods)
            raise NotDifferentiableError(f"In {type(layer).__name__}.forward: {error} Or define {methods}.") from error
        finally:
            for name, array in parameters.items():
                layer.set_tensor(name, array)
            for called_layer in called_layers:
                replace_tensor_attributes(called_layer)
            for name, array in buffers.items():
                if layer.training:
                    array[...] = layer.get_tensor(name)
                layer.set_tensor(name, array)
        self.tape = tape
        self.output_index = None
        if isinstance(y, Tensor):
            self.output_index = y.get_index(tape)
            return y.value
        return y

    def _call_forward(self, layer: Layer, inputs: list[Tensor], tape: Tape, called_layers: set[Layer]) -> Any:
        """Each sublayer that runs is added to ``called_layers``: its attributes then hold Tensors."""
        x: Any = inputs[0]
        if layer.has_multiple_inputs:
            x = tuple(inputs)
        parent: Any = layer.handwritten_parent
        if not layer.registered_sublayers and parent is None:
            return call_traced(self.forward, layer, x)
        dtype = inputs[0].dtype

        def record_child(child: Layer, child_x: Any) -> Tensor:
            call = RecordedCall(child, type(child), tape, dtype)
            called_layers.update(call.layers)
            return call.run(type(child).forward, child_x)

        def record_parent(instance: Layer, parent_x: Any) -> Any:
            if instance is not layer:
                return parent_forward(instance, parent_x)
            return RecordedCall(layer, parent, tape, dtype).run(parent_forward, parent_x)

        with ExitStack() as stack:
            stack.enter_context(replace_method(list(find_children(layer).values()), "forward", record_child))
            if parent is not None:
                parent_forward = parent.forward
                stack.enter_context(replace_class_method(parent, "forward", record_parent))
            return call_traced(self.forward, layer, x)

    def _backpropagate(self, layer: Layer, dy: Array) -> dict[int | None, Array]:
        if self.tape is None:
            y = enable_recording(self.record)(layer)
            if not np.allclose(y, self.y, rtol=1e-3, atol=1e-5, equal_nan=True):
                raise NotDifferentiableError(
                    f"{type(layer).__name__}.forward ran outside a training step, and a second call gives another "
                    "output, so the gradient of the first is unknown."
                )
        assert self.tape is not None
        return self.tape.backpropagate(self.output_index, dy)

    def compute_param_grads(self, layer: Layer, dy: Array) -> None:
        self.gradients = self._backpropagate(layer, dy)
        self.dy = dy
        for name, grad in layer.grads.items():
            grad[...] = self.gradients.get(self.parameter_indices[name], 0)

    def compute_input_grad(self, layer: Layer, dy: Array) -> Any:
        if dy is not self.dy:
            self.gradients = self._backpropagate(layer, dy)
        self.dy = None
        input_grads = []
        for index, x in enumerate(as_tuple(self.x)):
            if index in self.gradients:
                input_grads.append(self.gradients[index])
            else:
                input_grads.append(np.zeros_like(x))
        if layer.has_multiple_inputs:
            return tuple(input_grads)
        return input_grads[0]
