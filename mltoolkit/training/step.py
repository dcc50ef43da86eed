"""One training step: the forward pass, the loss's gradient, the backward pass and the update."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from mltoolkit.nn.lowering import (
    BackwardOperation,
    NodeOperations,
    Operation,
    lower_backward,
    lower_forward,
    sum_gradients,
)
from mltoolkit.optim.schedules import Schedule
from mltoolkit.training.parameters import LayerParameters, LearningRate
from mltoolkit.utils.arrays import Array

StepFunction = Callable[[Array, Array, LearningRate], Array]  # (x, target, lr) → output


@dataclass
class TrainStep:
    """In a plain run, the operations are the layers' own ``forward``, ``param_grads`` and ``input_grad``."""

    forward_ops: list[Operation]  # x → y, first layer first
    loss_grad: Callable[[Array, Array], Array]  # (output, target) → dy
    backward_ops: list[BackwardOperation]  # (param_grads, input_grad), last layer first; None if not needed
    update_parameters: Callable[[LearningRate], None]

    def run(self, x: Array, target: Array, lr: LearningRate) -> Array:
        """Train on one batch, and return the model's output for it."""
        for forward in self.forward_ops:
            x = forward(x)
        dy = self.loss_grad(x, target)
        for param_grads, input_grad in self.backward_ops:
            if param_grads:
                param_grads(dy)
            if input_grad:
                dy = input_grad(dy)
        self.update_parameters(lr)
        return x


@dataclass
class StepBuilder:
    """The parts of a step. An optional feature replaces some of them, once, before ``build``."""

    nodes: list[NodeOperations]
    loss_grad: Callable[[Array, Array], Array]
    update_layers: Callable[[Sequence[LayerParameters], LearningRate], None]
    layers_to_update: list[LayerParameters]  # read at every update, so a feature may change it within a step
    sum_gradients: Callable[[Sequence[Array]], Array] = sum_gradients
    after_backward: list[Operation] = field(default_factory=list)
    step_wrappers: list[Callable[[StepFunction], StepFunction]] = field(default_factory=list)

    def build(self) -> tuple[TrainStep, StepFunction]:
        """Return the step, and its ``run`` method inside the wrappers."""
        backward_ops = lower_backward(self.nodes, self.sum_gradients)
        backward_ops += [(operation, None) for operation in self.after_backward]
        update_parameters = partial(self.update_layers, self.layers_to_update)
        step = TrainStep(lower_forward(self.nodes), self.loss_grad, backward_ops, update_parameters)
        run: StepFunction = step.run
        for wrap in self.step_wrappers:
            run = wrap(run)
        return step, run


class ScheduledStep:
    """Calls a step at the learning rate that the schedule gives, and counts the steps."""

    step_function: StepFunction

    def __init__(self, base_lr: LearningRate, schedule: Schedule | None, steps_per_epoch: int) -> None:
        self.base_lr = base_lr
        self.current_lr = base_lr  # of the last step, after the schedule
        self.schedule = schedule
        self.steps_per_epoch = steps_per_epoch
        self.schedule_offset = 0  # the steps by which the caller's epochs were longer than the schedule's
        self.step_count = 0
        self.sample_count = 0
        self.batch_sample_count = 0  # of the current step, over all workers
        self.last_batch: tuple[Array, Array] | None = None  # the output and the target

    def run(self, x: Array, target: Array, sample_count: int) -> Array:
        lr = self.base_lr
        if self.schedule:
            lr = lr * self.schedule.get_lr_multiplier(self.step_count - self.schedule_offset, self.steps_per_epoch)
        self.current_lr = lr
        self.batch_sample_count = sample_count
        output = self.step_function(x, target, lr)
        self.step_count += 1
        self.sample_count += sample_count
        self.last_batch = (output, target)
        return output

    def state_dict(self) -> dict[str, Any]:
        return {
            "step_count": self.step_count,
            "sample_count": self.sample_count,
            "base_lr": self.base_lr,
            "current_lr": self.current_lr,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step_count = state["step_count"]
        self.sample_count = state["sample_count"]
        self.base_lr = state["base_lr"]
        self.current_lr = state["current_lr"]
