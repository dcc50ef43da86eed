"""Evaluate a model at the averaged weights that an ``AveragingOptimizer`` keeps in its last slot."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mltoolkit.training.parameters import LayerParameters, ParameterBuffer


class WeightAverage:
    def __init__(self, buffer: ParameterBuffer, copy_to_layers: Callable[[Sequence[LayerParameters]], None]) -> None:
        """``copy_to_layers`` updates the layers whose tensors are not views of ``buffer``."""
        self.buffer = buffer
        self.copy_to_layers = copy_to_layers

    def copy_to_weights(self, layers: Sequence[LayerParameters]) -> None:
        """Overwrite the training weights of ``layers``. A layer has no average before its first update."""
        average = self.buffer.slots[-1]
        for parameters in layers:
            if parameters.update_count:
                span = slice(parameters.start, parameters.stop)
                self.buffer.weights[..., span] = average[..., span]
        self.copy_to_layers(layers)

    @contextmanager
    def substitute_weights(self) -> Iterator[None]:
        """Give the layers their averaged weights, and restore the training weights bitwise on exit."""
        training_weights = self.buffer.weights.copy()
        try:
            self.copy_to_weights(self.buffer.layers)
            yield
        finally:
            self.buffer.weights[...] = training_weights
            self.copy_to_layers(self.buffer.layers)
