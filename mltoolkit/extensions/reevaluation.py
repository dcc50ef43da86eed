"""The step of L-BFGS, which evaluates the loss and its gradient several times on one batch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mltoolkit.nn.losses import Loss
from mltoolkit.optim.lbfgs import LBFGS
from mltoolkit.training.parameters import LayerParameters, LearningRate, ParameterBuffer
from mltoolkit.training.step import StepBuilder, StepFunction
from mltoolkit.utils.arrays import Array


class ReevaluatingStep:
    batch: tuple[Array, Array]  # x and the target of the current step

    def __init__(self, optimizer: LBFGS, buffer: ParameterBuffer, loss: Loss, sample_counts: list[int]) -> None:
        """Each evaluation appends its batch size to ``sample_counts``, for the FLOP count."""
        self.sample_counts = sample_counts
        self.optimizer = optimizer
        self.buffer = buffer
        self.loss = loss

    def attach(self, builder: StepBuilder) -> None:
        """Replace the update with a minimization, whose objective runs a copy of the step that updates nothing."""
        _, self.compute_gradients = replace(builder, update_layers=lambda layers, lr: None).build()
        builder.update_layers = self._minimize_loss
        builder.step_wrappers.append(lambda run: partial(self._store_batch_and_run, run))

    def _store_batch_and_run(self, run: StepFunction, x: Array, target: Array, lr: LearningRate) -> Array:
        self.batch = (x, target)
        return run(x, target, lr)

    def _minimize_loss(self, layers: Sequence[LayerParameters], lr: LearningRate) -> None:
        weights = self.buffer.weights
        weights[...] = self.optimizer.minimize_loss(self._evaluate_objective, weights.copy(), lr, self.buffer.slots)
        for parameters in layers:
            parameters.update_count += 1

    def _evaluate_objective(self, w: Array) -> tuple[float, Array]:
        """Return loss + ½·λ·‖w‖² and its gradient."""
        x, target = self.batch
        weight_decay = self.optimizer.weight_decay
        self.buffer.weights[...] = w
        output = self.compute_gradients(x, target, 0.0)
        self.sample_counts.append(len(x))
        loss = float(self.loss.value(output, target)) + 0.5 * weight_decay * float(w @ w)
        return loss, self.buffer.grads + weight_decay * w
