"""Keep pruned weights at zero during training."""

from collections.abc import Callable, Sequence
from functools import partial

from mltoolkit.nn.lowering import Operation
from mltoolkit.nn.pruning import get_packed_mask, iter_weights, unpack_mask
from mltoolkit.optim.averaging import AveragingOptimizer
from mltoolkit.training.parameters import LayerParameters, LearningRate, ParameterBuffer
from mltoolkit.training.step import StepBuilder
from mltoolkit.utils.arrays import Array


class WeightMasks:
    """g = g·mask after each layer's gradient, and w = w·mask after each update.

    The first hides pruned weights from clipping, skipping and the optimizer's state. The second is for updates
    that mix elements, such as Muon's.
    """

    def __init__(self, buffer: ParameterBuffer, copy_to_layers: Callable[[Sequence[LayerParameters]], None]) -> None:
        """``copy_to_layers`` updates the layers whose tensors are not views of ``buffer``."""
        self.copy_to_layers = copy_to_layers
        self.has_average = isinstance(buffer.optimizer, AveragingOptimizer)
        self.masks: dict[LayerParameters, dict[str, Array]] = {}
        for parameters in buffer.layers:
            for name, owner in iter_weights(parameters.layer):
                if name in parameters.views and get_packed_mask(owner) is not None:
                    unit_count = parameters.views[name][0].shape[-1]  # only the first units may train
                    self.masks.setdefault(parameters, {})[name] = unpack_mask(owner)[..., :unit_count]

    def attach(self, builder: StepBuilder) -> None:
        if not self.masks:
            return
        for parameters in self.masks:
            node = next(node for node in builder.nodes if node.layer is parameters.layer)
            assert node.param_grads is not None
            node.param_grads = partial(self._compute_masked_grads, node.param_grads, parameters)
        builder.update_layers = partial(self._update_and_mask, builder.update_layers)

    def _compute_masked_grads(self, param_grads: Operation, parameters: LayerParameters, dy: Array) -> None:
        param_grads(dy)
        for name, mask in self.masks[parameters].items():
            grads = parameters.views[name][1]
            grads *= mask

    def _update_and_mask(
        self, update: Callable[..., None], layers: Sequence[LayerParameters], lr: LearningRate
    ) -> None:
        update(layers, lr)
        for parameters in layers:
            for name, mask in self.masks.get(parameters, {}).items():
                weights, _, *slots = parameters.views[name]
                weights *= mask
                if self.has_average:
                    slots[-1] *= mask
        self.copy_to_layers(layers)
