"""The tape: the operations of a forward pass, in order. The backward pass reads it in reverse."""

from collections.abc import Callable, Sequence
from typing import Any

from mltoolkit.utils.arrays import Array

#: ∂loss/∂output of one operation → ∂loss/∂input, for each of its inputs.
BackwardFunction = Callable[[Array], Sequence[Any]]


class NotDifferentiableError(TypeError):
    """An operation on a Tensor cannot be recorded, so its gradient would be lost."""


class Tape:
    """A value is identified by the index of the entry that computed it. A constant's index is None."""

    def __init__(self) -> None:
        self.entries: list[tuple[Sequence[int | None], BackwardFunction | None]] = []
        self.saved_bytes = 0  # of the outputs that the entries keep for the backward pass

    def append(self, input_indices: Sequence[int | None] = (), backward: BackwardFunction | None = None) -> int:
        """Record an operation, or without arguments an independent variable. Return its index."""
        self.entries.append((input_indices, backward))
        return len(self.entries) - 1

    def backpropagate(self, output_index: int | None, dy: Array) -> dict[int | None, Array]:
        """Apply the chain rule. Return index → gradient, for the variables on which the output depends."""
        gradients = {output_index: dy}
        for index in reversed(range(len(self.entries))):
            input_indices, backward = self.entries[index]
            if backward is None or index not in gradients:
                continue
            input_gradients = backward(gradients.pop(index))
            for input_index, gradient in zip(input_indices, input_gradients, strict=True):
                if input_index is None:
                    continue
                if input_index in gradients:  # a value with several consumers gets the sum
                    gradient = gradients[input_index] + gradient
                gradients[input_index] = gradient
        gradients.pop(None, None)
        return gradients
