"""Keep weights, gradients and optimizer state on disk, with at most a budget in memory (nntrainer's swap)."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mltoolkit.models.model import Model
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.embedding import Embedding
from mltoolkit.nn.initializers import Allocator
from mltoolkit.nn.layer import Layer
from mltoolkit.optim.base import Optimizer
from mltoolkit.storage.atomic_files import FilePath
from mltoolkit.storage.disk_array import DiskArray, iter_chunks
from mltoolkit.storage.swap_storage import MAX_CHUNK_BYTES, SwapStorage
from mltoolkit.training.parameters import Block, ParameterBuffer
from mltoolkit.utils.arrays import Array, Shape
from mltoolkit.utils.byte_sizes import format_bytes, parse_bytes
from mltoolkit.utils.component import Component
from mltoolkit.utils.validation import check_int, check_type

MIN_CHUNK_BYTES = 64


class Swap(Component):
    """Run or train a model from disk: ``train(..., swap=Swap("25MB"))``, ``load(path, swap=...)``, ``load_gpt2``.

    budget     the maximum memory for weights, gradients and optimizer state. It excludes activations and data
    folder     the directory for training's temporary file; by default the system's temporary directory
    lookahead  how many layers ahead the system is asked to prefetch into its file cache
    """

    def __init__(self, budget: Any = "25MB", folder: FilePath | None = None, lookahead: int = 1) -> None:
        self.budget_bytes = parse_bytes("Swap's budget", budget)
        self.folder = None
        if folder is not None:
            self.folder = str(Path(folder).expanduser())
        self.lookahead = check_int("lookahead", lookahead, 0)


def open_swap_storage(swap: Swap | None) -> SwapStorage | None:
    if swap is None:
        return None
    check_type("swap", swap, Swap, 'mt.Swap(budget="25MB")')
    return SwapStorage(swap.budget_bytes, swap.folder, swap.lookahead)


class DiskAllocator(Allocator):
    """Writes initial weights to the disk as they are drawn, so that no tensor is ever entirely in memory."""

    storage: SwapStorage
    dtype: np.dtype[Any]

    def allocate(self, shape: Shape, draw: Callable[[Shape], Array]) -> DiskArray:
        def draw_rows(rows: slice) -> Array:
            return draw((rows.stop - rows.start, *shape[1:]))

        return DiskArray.from_chunks(self.storage, shape, self.dtype, draw_rows)


def move_to_storage(storage: SwapStorage, layers: Sequence[Layer]) -> None:
    """Put the layers' parameters on the disk, unless they are in a file already. Buffers are small, and stay."""
    for layer in layers:
        for name, tensor in layer.get_tensors().items():
            stored: Any = tensor
            if name in layer.buffer_shapes:
                stored = np.array(tensor)
            elif isinstance(stored, DiskArray):
                stored = replace(stored, storage=storage)
            elif tensor.ndim:
                stored = DiskArray.from_chunks(storage, tensor.shape, tensor.dtype, tensor.__getitem__)
            layer.set_tensor(name, stored)


def predict_from_storage(model: Model, storage: SwapStorage) -> None:
    """Prepare ``model`` to predict from the file that its parameters were left in."""
    model.swap = storage
    partition_budget(storage, model.get_leaf_layers(), model.dtype, {}, None)


def partition_budget(
    storage: SwapStorage,
    layers: Sequence[Layer],
    dtype: np.dtype[Any],
    trainable: Mapping[Layer, Mapping[str, Shape]],
    optimizer: Optimizer | None,
) -> None:
    """Divide the budget between the tensors that one layer reads in full, and a chunk of those that are streamed."""
    if optimizer and optimizer.get_matrix_state_shapes((1, 1)):
        raise ValueError(
            f"{type(optimizer).__name__} keeps its preconditioners in memory, so it cannot be combined with swap. "
            "Leave out swap, or use Muon or AdamW."
        )
    resident_bytes = 0
    row_bytes = MIN_CHUNK_BYTES
    for layer in layers:
        element_bytes = {name: _get_element_bytes(layer.get_tensor(name), dtype) for name in layer.param_shapes}
        shapes = dict(layer.param_shapes)
        if isinstance(layer, Dense | Embedding):  # matrix products and lookups stream their weights by rows
            row_size = max(getattr(layer.weight, "stored_shape", ())[1:] + shapes.pop("weight")[1:])
            row_bytes = max(row_bytes, row_size * element_bytes["weight"])
        layer_bytes = sum(math.prod(shape) * element_bytes[name] for name, shape in shapes.items())
        if layer in trainable:
            layer_bytes *= 2  # for the gradient
        resident_bytes = max(resident_bytes, layer_bytes)
        if optimizer and layer in trainable and not optimizer.is_elementwise:  # it gets each tensor in full
            largest_size = max(map(math.prod, trainable[layer].values()))
            resident_bytes = max(resident_bytes, largest_size * dtype.itemsize * (2 + len(optimizer.slots)))
    min_budget = resident_bytes + row_bytes
    if storage.budget < min_budget:
        raise ValueError(
            f"A swap budget of {format_bytes(storage.budget)} is too small for this model, even in chunks. "
            f"The smallest that works is Swap(budget={min_budget}), about {format_bytes(min_budget)}."
        )
    storage.chunk_bytes = max(row_bytes, min(MAX_CHUNK_BYTES, (storage.budget - resident_bytes) // 2))
    storage.free_budget_bytes = storage.budget - resident_bytes - storage.chunk_bytes


def _get_element_bytes(tensor: Any, dtype: np.dtype[Any]) -> int:
    """An element is read in its file's dtype, and converted from there."""
    byte_count = sum(each.itemsize for each in getattr(tensor, "dtypes", ()))
    if tensor.dtype != dtype:
        byte_count += dtype.itemsize
    return byte_count


class DiskParameterBuffer(ParameterBuffer):
    """Flat arrays on disk. Only the layers that update are read and written."""

    def __init__(self, storage: SwapStorage, *arguments: Any) -> None:
        self.storage = storage
        super().__init__(*arguments)

    def allocate(self, size: int, dtype: np.dtype[Any]) -> Any:
        return DiskArray.zeros(self.storage, (size,), dtype)

    def iter_chunks(self, array: Array) -> Iterator[Array]:
        for (chunk,) in iter_chunks(array):
            yield chunk

    def split_into_blocks(self, start: int, stop: int) -> Iterator[Block]:
        """Each block is read before the optimizer gets it, and written after."""
        written_indices = [0, *range(2, len(self.arrays))]  # all but the gradient
        if self.optimizer.is_elementwise:
            yield from iter_chunks(*(array[start:stop] for array in self.arrays), write=written_indices)
            return
        for views in self.get_tensor_blocks(start, stop):
            block = [self.storage.track_resident(np.array(view)) for view in views]
            yield block
            for index in written_indices:
                views[index][...] = block[index]
            block.clear()
