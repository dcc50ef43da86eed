"""A layer that occurs at several nodes. Its gradient is the sum over its uses."""

from collections.abc import Sequence

from mltoolkit.nn.layer import Layer
from mltoolkit.nn.sublayers import compute_param_grads
from mltoolkit.utils.arrays import Array


class RepeatedUse(Layer):
    """A second or later use of ``layer``. It runs on a copy, so that it does not overwrite what the first use saved."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.name = layer.name

    def forward(self, x: Array) -> Array:
        self.active_copy = self.layer.copy_without_tensors()
        return self.active_copy.forward(x)

    def input_grad(self, dy: Array) -> Array:
        return self.active_copy.input_grad(dy)

    def param_grads(self, dy: Array) -> None:
        """The backward pass reaches the first use last, and that computes the gradient of all."""
        self.dy = dy

    def get_saved_tensors(self) -> dict[str, Array]:
        return {}

    def clear_saved_tensors(self) -> None:
        """The first use still needs them."""


def compute_shared_grads(layer: Layer, repeated_uses: Sequence[RepeatedUse], dy: Array) -> None:
    """dW = Σ dW(use), where ``dy`` belongs to the first use."""
    compute_param_grads(layer, dy)
    for use in repeated_uses:
        partial_sums = {name: grad.copy() for name, grad in layer.grads.items()}
        use.active_copy.bind_grads(layer.grads)
        compute_param_grads(use.active_copy, use.dy)
        for name, grad in layer.grads.items():
            grad += partial_sums[name]
