"""Count the writes that do not follow from the update counts: of skipping layers' gradients, and to the swap file."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from mltoolkit.extensions.skipping.layer_skipper import LayerSkipper
from mltoolkit.storage.swap_storage import SwapStorage
from mltoolkit.training.parameters import LearningRate
from mltoolkit.training.step import StepBuilder, StepFunction
from mltoolkit.utils.arrays import Array


class WriteCounter:
    """``WorkCounter`` reads the counts and resets them."""

    def __init__(self) -> None:
        self.gradient_write_counts = Counter[str]()  # by layer name: the products stored in its gradient array
        self.swap_bytes = 0  # written within steps

    def attach_to_skipper(self, skipper: LayerSkipper) -> None:
        skipper.param_grads = partial(self._compute_and_count, skipper.param_grads, skipper.parameters.layer.name)

    def _compute_and_count(self, param_grads: Callable[[Array], None], layer_name: str, dy: Array) -> None:
        param_grads(dy)
        self.gradient_write_counts[layer_name] += 1

    def attach_to_storage(self, builder: StepBuilder, storage: SwapStorage) -> None:
        builder.step_wrappers.append(lambda run: partial(self._run_and_measure, run, storage))

    def _run_and_measure(
        self, run: StepFunction, storage: SwapStorage, x: Array, target: Array, lr: LearningRate
    ) -> Array:
        initial_bytes = storage.bytes_written
        output = run(x, target, lr)
        self.swap_bytes += storage.bytes_written - initial_bytes
        return output

    def reset_counts(self) -> None:
        self.gradient_write_counts.clear()
        self.swap_bytes = 0
