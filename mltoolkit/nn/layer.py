"""The base class of every layer."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.random import RandomState
from numpy.typing import ArrayLike

from mltoolkit.autodiff.tensor import Tensor, map_nested
from mltoolkit.nn.kv_cache import KVCache
from mltoolkit.nn.symbols import Symbol
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.component import Component
from mltoolkit.utils.rng import LayerRNG


class Gradients(dict[str, Array]):
    """A layer's gradient arrays. Assigning to a name fills its array, which the optimizer reads."""

    def __setitem__(self, name: str, value: Array) -> None:
        if name not in self:  # a frozen parameter has no array
            return
        shape = self[name].shape
        if [size for size in np.shape(value) if size != 1] != [size for size in shape if size != 1]:
            raise ValueError(
                f"The gradient of {name!r} must have its parameter's shape, {shape}; "
                f"got {np.shape(value)}. Sum it over the samples of the batch."
            )
        self[name][...] = np.reshape(value, shape)


class Layer(Component):
    """One operation of a network. Write ``forward`` in numpy, and ``build`` if it has parameters::

        class Scale(mt.Layer):
            def build(self, shape, rng):
                self.add_param("gain", np.ones(shape))

            def forward(self, x):
                return x * self.gain

    The gradients are automatic, unless the class defines ``input_grad`` and ``param_grads``.
    Never change ``x`` or ``dy`` in place: other layers hold them too.
    """

    _capability_flags = ("stackable", "supports_batch_merging", "supports_partial_units", "supports_kv_cache")
    #: ``param_grads`` reads only ``self.x`` and ``dy`` and sums over samples, so batches may be concatenated.
    supports_batch_merging = False
    #: ``param_grads`` works when ``dy`` has only the first output units.
    supports_partial_units = False
    #: ``decode`` on new tokens gives what ``forward`` would give them in the full sequence.
    supports_kv_cache = False
    #: ``forward`` takes a tuple of arrays, ``build`` a tuple of shapes, and ``input_grad`` returns a tuple.
    has_multiple_inputs: ClassVar[bool] = False
    input_ndim: int | None = None  # the number of axes that one sample must have
    name_prefix: ClassVar[str]  # of the layer's name; by default, the class name in lower case

    name = ""
    training = False  # whether this pass is part of a training step
    trained = False  # whether any run has updated the parameters
    is_stochastic = False  # whether forward is random in training
    input_shape: Shape | None = None  # of one sample; None until the layer is built
    output_shape: Shape
    param_shapes: dict[str, Shape]
    buffer_shapes: dict[str, Shape]
    grads: Gradients
    noise: LayerRNG | None = None
    #: Attribute path → each layer that this one holds. Their tensors count as its own, named "<path>.<tensor>".
    registered_sublayers: dict[str, "Layer"]
    alias_attributes: tuple[str, ...] = ()  # the other attributes that refer to its tensors, such as a list of them
    # nn/automatic.py sets these three.
    automatic_methods: tuple[str, ...] = ()  # the gradient methods that the tape computes
    handwritten_parent: type | None = None  # the built-in class whose forward this layer overrides
    trace: Any = None  # the record of the last forward

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        self = super().__new__(cls, *args, **keywords)  # here, so that subclasses need no super().__init__()
        self.param_shapes = {}
        self.buffer_shapes = {}
        self.registered_sublayers = {}
        self.grads = Gradients()
        return self

    def __call__(self, *inputs: Any) -> Any:
        """Apply the layer to the symbols of a ``Graph``, or to a batch."""
        if len(inputs) == 1 and isinstance(inputs[0], list | tuple):
            inputs = tuple(inputs[0])
        if inputs and all(isinstance(value, Symbol) for value in inputs):
            return Symbol(self, inputs)
        if all(isinstance(value, np.ndarray | Tensor) for value in inputs) and self.is_callable_on_arrays():
            if len(inputs) == 1:
                return self.forward(inputs[0])
            if inputs and self.has_multiple_inputs:
                return self.forward(inputs)  # type: ignore[arg-type]
        raise TypeError(
            f"{self!r} takes mt.Input() or the output of another layer, as in {self!r}(mt.Input()); "
            f"got {', '.join(type(value).__name__ for value in inputs) or 'nothing'}."
        )

    def is_callable_on_arrays(self) -> bool:
        """Whether the layer is built, or is being built as a sublayer."""
        return self.input_shape is not None or "forward" in vars(self)

    # The methods that a subclass writes

    def build(self, shape: Shape, rng: RandomState) -> None:
        """Add the parameters, given the shape of one sample."""

    def forward(self, x: Array) -> Array:
        """Return the output for a batch. Save on ``self`` whatever the gradients need."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward(self, x) method.")

    def input_grad(self, dy: Array) -> Array:
        """Return ∂loss/∂x, given ``dy`` = ∂loss/∂y for the last ``forward``."""
        if self.trace is None:
            raise NotImplementedError(f"{type(self).__name__}.input_grad needs a built layer, and a call of forward.")
        return self.trace.compute_input_grad(self, dy)

    def param_grads(self, dy: Array) -> None:
        """Set ``self.grads[name]`` to ∂loss/∂parameter, for each parameter."""
        if self.trace is not None:
            self.trace.compute_param_grads(self, dy)
        elif any("." not in name for name in self.param_shapes):
            raise NotImplementedError(f"{type(self).__name__}.param_grads needs a built layer, and a call of forward.")

    def decode(self, x: Array, past: KVCache) -> Array:
        """``forward`` for the newest tokens only. A layer that treats positions separately ignores ``past``."""
        return self.forward(x)

    def is_compatible_shape(self, shape: Shape) -> bool:
        """Whether the layer's existing weights suit samples of this shape."""
        return shape == self.input_shape

    def flops(self) -> int:
        """The arithmetic of ``forward`` on one sample, for ``plan``. By default, one operation for each output."""
        return math.prod(self.output_shape) + sum(sublayer.flops() for sublayer in self.registered_sublayers.values())

    def get_workspace_size(self, backward: bool) -> int:
        """The number of temporary elements for one sample. ``backward`` says whether ``input_grad`` runs."""
        return 0

    # Parameters and buffers

    def add_param(self, name: str, value: ArrayLike) -> None:
        """Register a trainable array, as the attribute ``name``."""
        if not isinstance(value, NDArrayOperatorsMixin):  # an allocator's own array type stays as it is
            value = np.asarray(value)
        self.param_shapes[name] = np.shape(value)
        setattr(self, name, value)

    def add_statistic(self, name: str, value: ArrayLike) -> None:
        """Register a buffer: an array that is saved with the weights, but that ``forward`` updates in place."""
        self.buffer_shapes[name] = np.shape(value)
        setattr(self, name, np.asarray(value))

    def _find_owner(self, name: str) -> tuple["Layer", str]:
        for path, sublayer in self.registered_sublayers.items():
            if name.startswith(f"{path}."):
                return sublayer._find_owner(name.removeprefix(f"{path}."))
        return self, name

    def get_tensor(self, name: str) -> Array:
        if self.registered_sublayers:
            return getattr(*self._find_owner(name))
        return getattr(self, name)

    def set_tensor(self, name: str, tensor: Array) -> None:
        owner, attribute = self._find_owner(name)
        if owner.alias_attributes:
            owner._update_aliases(getattr(owner, attribute), tensor)
        setattr(owner, attribute, tensor)

    def _update_aliases(self, previous: Array, tensor: Array) -> None:
        replacements = {id(previous): tensor}
        for name in self.alias_attributes:
            setattr(self, name, map_nested(lambda item: replacements.get(id(item), item), getattr(self, name)))

    def get_tensors(self) -> dict[str, Array]:
        """Name → array, for the parameters and then the buffers."""
        return {name: self.get_tensor(name) for name in self.param_shapes | self.buffer_shapes}

    def bind_grads(self, arrays: Mapping[str, Array]) -> None:
        """Make ``param_grads`` write into ``arrays``. A parameter that is not among them is frozen."""
        self.grads = Gradients(arrays)
        for path, sublayer in self.registered_sublayers.items():
            prefix = f"{path}."
            sublayer.bind_grads({name[len(prefix) :]: arrays[name] for name in arrays if name.startswith(prefix)})

    def stack_tensors(self, copies: Sequence["Layer"]) -> None:
        """Take the tensors of several copies of this layer, on a new leading axis of runs."""
        for name in self.get_tensors():
            self.set_tensor(name, np.array([layer.get_tensor(name) for layer in copies]))

    def slice_output_units(self, dy: Array, unit_count: int) -> Array:
        """The part of an output that belongs to the first units: an image's channels, or else the last axis."""
        axis = -(self.input_ndim or 1)
        return dy.swapaxes(axis, -1)[..., :unit_count].swapaxes(axis, -1)

    # The state of one pass

    def set_training(self, training: bool, noise: LayerRNG | None) -> None:
        self.training = training
        self.noise = noise
        for sublayer in self.registered_sublayers.values():
            sublayer.set_training(training, noise)

    def run_inference(self, x: Array) -> Array:
        """``forward`` as at prediction time: no dropout, stored statistics, nothing saved."""
        if self.training:
            self.set_training(False, self.noise)
            y = self.forward(x)
            self.set_training(True, self.noise)
        else:
            y = self.forward(x)
        self.clear_saved_tensors()
        return y

    def mark_attributes_persistent(self) -> None:
        """Every attribute that is set after this call counts as saved by ``forward``."""
        self._persistent_attributes = {*vars(self), "_persistent_attributes", "name", "trained", "is_stochastic"}
        self._persistent_attributes.discard("trace")

    def get_saved_tensors(self) -> dict[str, Array]:
        """The arrays that ``forward`` saved for the gradients."""
        attributes = vars(self)
        names = attributes.keys() - self._persistent_attributes
        saved = {name: attributes[name] for name in names if isinstance(attributes[name], np.ndarray)}
        for path, sublayer in self.registered_sublayers.items():
            saved |= {f"{path}.{name}": tensor for name, tensor in sublayer.get_saved_tensors().items()}
        return saved

    def restore_input(self, x: Array) -> None:
        """Make ``param_grads`` read ``x`` as the last input. This needs ``supports_batch_merging``."""
        self.x = x

    def clear_saved_tensors(self) -> None:
        for name in vars(self).keys() - self._persistent_attributes:
            delattr(self, name)
        for sublayer in self.registered_sublayers.values():
            sublayer.clear_saved_tensors()

    # Structure and copies

    def get_leaf_layers(self) -> list["Layer"]:
        """The layers that compute, in order and each once. A container lists its contents."""
        return [self]

    def get_all_layers(self) -> list["Layer"]:
        return [
            self,
            *(layer for sublayer in self.registered_sublayers.values() for layer in sublayer.get_all_layers()),
        ]

    def copy(self, memo: dict[int, Any] | None = None) -> Self:
        """An independent layer with the same weights. Calls that share ``memo`` copy each object once."""
        if memo is None:
            memo = {}
        for layer in self.get_all_layers():
            memo.setdefault(id(layer.grads), Gradients())
            memo[id(layer.noise)] = layer.noise
        return copy.deepcopy(self, memo)

    def copy_without_tensors(self) -> Self:
        """A layer that shares this one's tensors and gradients, but saves its own values in ``forward``."""
        if self.is_built_in():
            return copy.copy(self)
        memo: dict[int, Any] = {id(tensor): tensor for tensor in self.get_tensors().values()}
        for layer in self.get_all_layers():
            memo[id(layer.grads)] = layer.grads
        return self.copy(memo)

    def with_weights(self, weights: Mapping[str, Array]) -> Self:
        """A copy of this layer that uses ``weights``, which are named as in ``model.weights()``."""
        if self.registered_sublayers or any(map(callable, vars(self).values())):  # a bound method refers to self
            layer = self.copy_without_tensors()
        else:
            layer = copy.copy(self)
        layer.clear_saved_tensors()
        layer.bind_grads({})
        layer.set_training(False, self.noise)
        for name in self.param_shapes | self.buffer_shapes:
            layer.set_tensor(name, weights[f"{self.name}.{name}"])
        return layer
