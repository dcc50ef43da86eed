"""Skip the updates that would change a layer least (nntrainer's dynamic training)."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.random import RandomState

from mltoolkit.extensions.skipping.layer_skipper import BatchReductions, LayerSkipper
from mltoolkit.extensions.skipping.rule import SkipUpdates
from mltoolkit.nn.lowering import Operation
from mltoolkit.training.parameters import LayerParameters, LearningRate, ParameterBuffer
from mltoolkit.training.step import ScheduledStep, StepBuilder, StepFunction
from mltoolkit.utils.arrays import Array


class UpdateSkipper:
    """Puts a decision in place of each layer's ``param_grads``, and updates only the layers that pass."""

    def __init__(self, rng: RandomState, step: ScheduledStep, reductions: BatchReductions) -> None:
        self.rng = rng
        self.step = weakref.proxy(step)  # the step refers to this skipper
        self.reductions = reductions
        self.layers: list[LayerSkipper] = []
        self.skip_counts: dict[str, int] = {}  # by layer name, in this epoch

    def attach(
        self, builder: StepBuilder, rule: SkipUpdates, buffer: ParameterBuffer, batch_size: int, max_buffer_size: int
    ) -> None:
        """``max_buffer_size`` limits the elements that each layer may hold of its skipped batches."""
        nodes = {node.layer: node for node in builder.nodes}
        accepted = builder.layers_to_update
        for parameters in buffer.layers:
            node = nodes[parameters.layer]
            assert node.param_grads is not None
            grads = buffer.grads[parameters.start : parameters.stop]
            skipper = LayerSkipper(rule, parameters, grads, node.param_grads, self.rng, self.reductions)
            skipper.allocate_batch_buffer(batch_size, max_buffer_size)
            node.forward = partial(_record_input, skipper, node.forward)
            node.param_grads = partial(self._decide, skipper, accepted)
            self.layers.append(skipper)
        builder.step_wrappers.append(partial(_clear_before_step, accepted.clear))

    def _decide(self, skipper: LayerSkipper, accepted: list[LayerParameters], dy: Array) -> None:
        if skipper.should_update(dy, self.step.current_lr, self.step.step_count):
            accepted.insert(0, skipper.parameters)
        else:
            name = skipper.parameters.layer.name
            self.skip_counts[name] = self.skip_counts.get(name, 0) + 1

    def state_dict(self) -> dict[str, Any]:
        """Carried gradients are saved as they are, never flushed into the weights."""
        return {
            "rng": self.rng.get_state(legacy=False),
            "skip_counts": dict(self.skip_counts),
            "layers": [skipper.state_dict() for skipper in self.layers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.set_state(state["rng"])
        self.skip_counts = dict(state["skip_counts"])
        for skipper, layer_state in zip(self.layers, state["layers"], strict=True):
            skipper.load_state_dict(layer_state)


def _record_input(skipper: LayerSkipper, forward: Operation, x: Array) -> Any:
    skipper.x = x
    return forward(x)


def _clear_before_step(clear: Callable[[], None], run: StepFunction) -> StepFunction:
    def clear_and_run(x: Array, target: Array, lr: LearningRate) -> Array:
        clear()
        return run(x, target, lr)

    return clear_and_run
