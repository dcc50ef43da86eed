"""The pruning mask of a Dense or convolution layer, stored as one bit for each weight."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mltoolkit.nn.convolution import Conv2d
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.layer import Layer
from mltoolkit.utils.arrays import Array

MASK_ATTRIBUTE = "packed_weight_mask"


def find_prunable_layers(layers: Sequence[Layer]) -> dict[str, Layer]:
    """Name → layer, for each built Dense and convolution layer. A sublayer is named "<layer>.<path>"."""
    return {
        f"{layer.name}.{name}".removesuffix(".weight"): owner for layer in layers for name, owner in iter_weights(layer)
    }


def iter_weights(layer: Layer) -> Iterator[tuple[str, Layer]]:
    """Yield the parameter name and the owner of each Dense or convolution weight in ``layer`` and its sublayers."""
    if isinstance(layer, Dense | Conv2d) and "weight" in layer.param_shapes:
        yield "weight", layer
    for path, sublayer in layer.registered_sublayers.items():
        for name, owner in iter_weights(sublayer):
            yield f"{path}.{name}", owner


def get_packed_mask(layer: Layer) -> Array | None:
    return vars(layer).get(MASK_ATTRIBUTE)


def set_packed_mask(layer: Layer, packed_mask: Array) -> None:
    """``packed_mask`` is ``np.packbits`` of a boolean array that is false for each pruned weight."""
    expected_shape = (math.ceil(math.prod(layer.param_shapes["weight"]) / 8),)
    if packed_mask.shape != expected_shape or packed_mask.dtype != np.uint8:
        raise ValueError(
            f"the pruning mask of {layer.name} is {packed_mask.dtype} shaped {packed_mask.shape}; "
            f"expected uint8 shaped {expected_shape}."
        )
    layer.clear_saved_tensors()
    setattr(layer, MASK_ATTRIBUTE, packed_mask)
    layer.mark_attributes_persistent()


def remove_mask(layer: Layer) -> None:
    vars(layer).pop(MASK_ATTRIBUTE, None)


def unpack_mask(layer: Layer) -> Array:
    """Return a boolean array shaped like the weight, which is false for each pruned weight."""
    shape = layer.param_shapes["weight"]
    packed_mask = get_packed_mask(layer)
    if packed_mask is None:
        return np.ones(shape, bool)
    return np.unpackbits(packed_mask, count=math.prod(shape)).view(bool).reshape(shape)


def count_mask_bytes(layer: Layer) -> int:
    packed_masks = [get_packed_mask(owner) for _, owner in iter_weights(layer)]
    return sum(mask.nbytes for mask in packed_masks if mask is not None)


def insert_weight_rows(layer: Dense, indices: Sequence[int]) -> None:
    """Insert an unpruned row of zeros into the weight before each of ``indices``."""
    mask = np.insert(unpack_mask(layer), indices, True, axis=0)
    layer.add_param("weight", np.insert(np.asarray(layer.weight), indices, 0, axis=0))
    if get_packed_mask(layer) is not None:
        set_packed_mask(layer, np.packbits(mask))
