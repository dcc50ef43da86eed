"""Observe a run: the outputs of chosen layers, gradient norms and update ratios."""

import math
import weakref
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mltoolkit.nn.layer import Layer
from mltoolkit.nn.lowering import Operation
from mltoolkit.training.parameters import LayerParameters, LearningRate, ParameterBuffer
from mltoolkit.training.step import StepBuilder, TrainStep
from mltoolkit.utils.arrays import Array

SAMPLE_SIZE = 4096  # the approximate number of weights on which an update ratio is measured


def watch_outputs(builder: StepBuilder, names: Sequence[str], outputs: dict[str, Array]) -> None:
    """Make each step store the outputs of the named layers in ``outputs``."""

    def forward_and_store(forward: Operation, name: str, x: Array) -> Array:
        outputs[name] = forward(x)
        return outputs[name]

    for node in builder.nodes:
        if node.layer.name in names:
            node.forward = partial(forward_and_store, node.forward, node.layer.name)


class UpdateMonitor:
    """Measures ‖G‖ and ‖ΔW‖ / ‖W‖ at each layer's next update. In between, it is no part of the step."""

    def __init__(self, buffer: ParameterBuffer) -> None:
        self.buffer = buffer
        self.pending_rows: dict[Layer, Iterable[Any]] = {}  # with unit skipping: the row updates of this step
        self.requested_names: set[str] = set()
        self.measurements: dict[str, tuple[float, float]] = {}

    def attach(self, step: TrainStep, layers_to_update: Sequence[LayerParameters]) -> None:
        self._step = weakref.proxy(step)  # the step refers to this monitor
        self._layers_to_update = layers_to_update
        self._update_parameters = step.update_parameters
        self._select_update()

    def start_epoch(self, epoch_count: int) -> None:
        """Later epochs are measured ever more rarely, to keep the cost low."""
        if epoch_count % (1 + epoch_count // 10) == 0:
            self.requested_names = {parameters.layer.name for parameters in self.buffer.layers}
            self._select_update()

    def _select_update(self) -> None:
        self._step.update_parameters = self._update_parameters
        if self.requested_names:
            self._step.update_parameters = self._update_and_measure

    def _update_and_measure(self, lr: LearningRate) -> None:
        layers = [parameters for parameters in self._layers_to_update if parameters.layer.name in self.requested_names]
        grad_norms = [self._measure_gradient_norms(parameters) for parameters in layers]
        old_samples = [self._sample_weights(parameters) for parameters in layers]
        self._update_parameters(lr)
        for parameters, norms, old_sample in zip(layers, grad_norms, old_samples, strict=True):
            update_norm = self._compute_norm(self._sample_weights(parameters) - old_sample)
            update_ratio = update_norm / (self._compute_norm(old_sample) or math.nan)
            self.measurements[parameters.layer.name] = (math.hypot(*norms), update_ratio)
            self.requested_names.remove(parameters.layer.name)
        self._select_update()

    def _measure_gradient_norms(self, parameters: LayerParameters) -> list[float]:
        """The norms of the gradient's parts. Those of units are appended during the update, one chunk at a time."""
        if parameters.layer not in self.pending_rows:
            return [self._compute_norm(self.buffer.grads[parameters.start : parameters.stop])]
        norms: list[float] = []

        def measure_rows(update: Any) -> Any:
            norms.extend(self._compute_norm(grad.reshape(-1)) for grad in update.grads.values())
            return update

        self.pending_rows[parameters.layer] = map(measure_rows, self.pending_rows[parameters.layer])
        return norms

    def _sample_weights(self, parameters: LayerParameters) -> Array:
        """Evenly spaced weights, so that no large copy is made."""
        stride = (parameters.stop - parameters.start) // SAMPLE_SIZE | 1
        chunks = self.buffer.iter_chunks(self.buffer.weights[parameters.start : parameters.stop])
        return np.concatenate([chunk[::stride].copy() for chunk in chunks])

    def _compute_norm(self, vector: Array) -> float:
        return math.sqrt(sum(chunk.dot(chunk) for chunk in self.buffer.iter_chunks(vector)))

    def pop_measurements(self, epoch: int) -> list[tuple[int, str, float, float]]:
        """The rows for ``History.probes``, in layer order."""
        names = [parameters.layer.name for parameters in self.buffer.layers]
        return [(epoch, name, *self.measurements.pop(name)) for name in names if name in self.measurements]

    def state_dict(self) -> dict[str, Any]:
        return {"requested_names": sorted(self.requested_names), "measurements": dict(self.measurements)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.requested_names = set(state["requested_names"])
        self.measurements = dict(state["measurements"])
        self._select_update()
