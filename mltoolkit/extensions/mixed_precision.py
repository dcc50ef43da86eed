"""16-bit dtypes. They are for storage: all arithmetic stays float32, which numpy computes far faster."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lowering import NodeOperations, Operation
from mltoolkit.nn.quantization import find_integer_tensor_names
from mltoolkit.training.parameters import LearningRate, ParameterBuffer
from mltoolkit.training.step import StepBuilder, StepFunction
from mltoolkit.utils.arrays import Array

INITIAL_LOSS_SCALE = 2.0**12
MIN_LOSS_SCALE = 2.0**-14
MAX_LOSS_SCALE = 2.0**24
GROWTH_INTERVAL = 200  # the steps without an overflow before the loss scale doubles


def get_storage_dtype(name: str | None) -> np.dtype[Any] | None:
    """The 16-bit dtype with this name, or None for any other name."""
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    if name == "float16":
        return np.dtype(name)
    return None


class GradientOverflowError(ArithmeticError):
    """Ends a step's backward pass, so that no update follows."""


class LossScaler:
    """float16 has a short range, so gradients are multiplied by ``scale`` before rounding and divided after.

    A step that overflows is dropped, and the scale is halved. ``reduce_any`` makes all workers drop the same steps.
    """

    def __init__(self, reduce_any: Callable[[bool], bool]) -> None:
        self.reduce_any = reduce_any
        self.scale = INITIAL_LOSS_SCALE
        self.steps_since_overflow = 0
        self.overflow_count = 0  # in this epoch

    def round_gradient(self, dy: Array) -> Array:
        dy = (dy * self.scale).astype(np.float16).astype(np.float32)
        dy /= self.scale
        if self.reduce_any(not np.isfinite(dy.sum())):
            raise GradientOverflowError
        return dy

    def wrap_step(self, run: StepFunction, get_last_output: Callable[[], Array]) -> StepFunction:
        def run_and_update_scale(x: Array, target: Array, lr: LearningRate) -> Array:
            with suppress(GradientOverflowError):
                output = run(x, target, lr)
                self.steps_since_overflow += 1
                if self.steps_since_overflow % GROWTH_INTERVAL == 0:
                    self.scale = min(self.scale * 2, MAX_LOSS_SCALE)
                return output
            self.overflow_count += 1
            self.steps_since_overflow = 0
            self.scale = max(self.scale / 2, MIN_LOSS_SCALE)
            return get_last_output()

        return run_and_update_scale

    def pop_overflow_count(self) -> int:
        overflow_count = self.overflow_count
        self.overflow_count = 0
        return overflow_count

    def state_dict(self) -> dict[str, Any]:
        return {
            "scale": self.scale,
            "steps_since_overflow": self.steps_since_overflow,
            "overflow_count": self.overflow_count,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.scale = state["scale"]
        self.steps_since_overflow = state["steps_since_overflow"]
        self.overflow_count = state["overflow_count"]


class MixedPrecision:
    """Rounds what passes between layers to ``storage_dtype``, and stores their saved tensors in it."""

    def __init__(self, storage_dtype: np.dtype[Any], reduce_any: Callable[[bool], bool] = bool) -> None:
        self.storage_dtype = storage_dtype
        self.loss_scaler: LossScaler | None = None
        if storage_dtype == np.float16:
            self.loss_scaler = LossScaler(reduce_any)
        self._last_output: list[tuple[Array, Array]] = []  # the same values in 32 bits and in 16

    def round_frozen_parameters(self, layers: Sequence[Layer], trainable: Mapping[Layer, Mapping[str, Any]]) -> None:
        for layer in layers:
            for name in layer.param_shapes.keys() - trainable.get(layer, {}).keys() - find_integer_tensor_names(layer):
                layer.set_tensor(name, layer.get_tensor(name).astype(self.storage_dtype))

    def round_updated_weights(self, buffer: ParameterBuffer) -> None:
        """Keep no float32 master weights, so that small updates vanish."""
        update_rule = buffer.update_rule

        def update_and_round(w: Array, *arguments: Any) -> Any:
            result = update_rule(w, *arguments)
            w[...] = w.astype(self.storage_dtype)
            return result

        buffer.update_rule = update_and_round

    def attach(self, builder: StepBuilder) -> None:
        for node in builder.nodes:
            self._attach_to_node(node)
        sum_gradients = builder.sum_gradients
        builder.sum_gradients = lambda gradients: sum_gradients([self._round_gradient(dy) for dy in gradients])
        if self.loss_scaler:
            outputs: dict[str, Array] = {}
            builder.loss_grad = partial(_store_output, builder.loss_grad, outputs)
            builder.step_wrappers.append(partial(self.loss_scaler.wrap_step, get_last_output=lambda: outputs["last"]))

    def _attach_to_node(self, node: NodeOperations) -> None:
        node.forward = partial(self._forward, node.layer, node.forward)
        node.input_grad = partial(self._backward, node.layer, node.param_grads, node.input_grad)
        node.param_grads = None

    def _forward(self, layer: Layer, forward: Operation, x: Array) -> Array:
        y: Array = forward(x)
        if y is x:
            return y
        stored = y.astype(self.storage_dtype)
        known = {id(original): rounded for original, rounded in [*self._last_output, (y, stored)]}
        for name, tensor in layer.get_saved_tensors().items():
            if id(tensor) in known:  # two layers that save one array share its 16-bit copy too
                layer.set_tensor(name, known[id(tensor)])
            elif tensor.dtype == np.float32:
                layer.set_tensor(name, tensor.astype(self.storage_dtype))
        y = stored.astype(np.float32)
        self._last_output = [(y, stored)]
        return y

    def _backward(self, layer: Layer, param_grads: Operation | None, input_grad: Operation | None, dy: Array) -> Any:
        """Cast the layer's saved tensors to float32, and compute its gradients from the rounded ``dy``."""
        for name, tensor in layer.get_saved_tensors().items():
            if tensor.dtype == self.storage_dtype:
                layer.set_tensor(name, tensor.astype(np.float32))
        dy = self._round_gradient(dy)
        if param_grads:
            param_grads(dy)
        if input_grad:
            dy = input_grad(dy)
        layer.clear_saved_tensors()
        return dy

    def _round_gradient(self, dy: Array) -> Array:
        if self.loss_scaler:
            return self.loss_scaler.round_gradient(dy)
        return dy.astype(self.storage_dtype).astype(np.float32)


def _store_output(loss_grad: Callable[..., Array], outputs: dict[str, Array], output: Array, target: Array) -> Array:
    outputs["last"] = output
    return loss_grad(output, target)
