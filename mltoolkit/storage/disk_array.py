"""A file-backed array with the ndarray interface. Its data is read on demand."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from mltoolkit.storage.swap_storage import Extent, SwapStorage
from mltoolkit.utils.arrays import Array, Shape


@dataclass(eq=False, repr=False)
class DiskArray(NDArrayOperatorsMixin):
    """Matrix products, row indexing and in-place arithmetic run in chunks. Other operations read the full array.

    A row is an index along the first axis of ``stored_shape``, even if the array is ``transposed``.
    """

    storage: SwapStorage
    extent: Extent
    stored_shape: Shape
    dtypes: tuple[np.dtype[Any], ...]  # the stored dtype, followed by the casts that each read applies
    offset: int = 0  # in elements, from the start of the extent
    transposed: bool = False

    @classmethod
    def zeros(cls, disk: SwapStorage, shape: Shape, dtype: np.dtype[Any]) -> Self:
        extent = disk.allocate(math.prod(shape) * dtype.itemsize, writable=True)
        return cls(disk, extent, shape, (dtype,))

    @classmethod
    def from_chunks(
        cls, disk: SwapStorage, shape: Shape, dtype: np.dtype[Any], get_chunk: Callable[[slice], Array]
    ) -> Self:
        """Create a read-only array. ``get_chunk`` returns the values for a slice of the first axis."""
        extent = disk.allocate(math.prod(shape) * dtype.itemsize, writable=False)
        array = cls(disk, extent, shape, (dtype,))
        for row_slice in array._split_rows(disk.chunk_bytes):
            array.write(row_slice.start, get_chunk(row_slice))
        return array

    @property
    def shape(self) -> Shape:
        if self.transposed:
            return self.stored_shape[::-1]
        return self.stored_shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.dtypes[-1]

    @property
    def ndim(self) -> int:
        return len(self.stored_shape)

    @property
    def size(self) -> int:
        return math.prod(self.stored_shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def mT(self) -> Any:
        if self.ndim == 2:
            return replace(self, transposed=not self.transposed)
        return self.to_numpy().mT

    T = mT

    def transpose(self, *axes: Any) -> Any:
        if axes:
            return self.to_numpy().transpose(*axes)
        return replace(self, transposed=self.ndim > 1 and not self.transposed)

    @property
    def row_bytes(self) -> int:
        """The memory that reading one row requires, including its casts."""
        return math.prod(self.stored_shape[1:]) * sum(dtype.itemsize for dtype in self.dtypes)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape}, on disk; np.asarray reads it>"

    def _get_file_offset(self, row_index: int) -> int:
        element_offset = self.offset + row_index * math.prod(self.stored_shape[1:])
        return self.extent.start + element_offset * self.dtypes[0].itemsize

    def _split_rows(self, max_bytes: int) -> list[slice]:
        row_count = self.stored_shape[0]
        step = max(1, max_bytes // self.row_bytes)
        return [slice(start, min(start + step, row_count)) for start in range(0, row_count, step)]

    def _prefetch(self) -> None:
        self.storage.prefetch(self.extent.file, self._get_file_offset(0), self.size * self.dtypes[0].itemsize)

    def iter_row_chunks(self, max_bytes: int) -> Iterator[tuple[slice, Array]]:
        """Yield (row slice, values). The buffers are reused, so each chunk is valid only until the next."""
        self._prefetch()
        row_slices = self._split_rows(max_bytes)
        buffer_shape = (row_slices[0].stop, *self.stored_shape[1:])
        buffers = [self.storage.track_resident(np.empty(buffer_shape, dtype)) for dtype in self.dtypes]
        for row_slice in row_slices:
            row_count = row_slice.stop - row_slice.start
            chunk = buffers[0][:row_count]
            self.storage.read(self.extent.file, self._get_file_offset(row_slice.start), chunk)
            for buffer in buffers[1:]:
                buffer[:row_count] = chunk
                chunk = buffer[:row_count]
            yield row_slice, chunk

    def write(self, row_index: int, values: Any) -> None:
        stored_values = np.ascontiguousarray(values, self.dtypes[0])
        self.storage.write(self.extent.file, self._get_file_offset(row_index), stored_values)

    def to_numpy(self) -> Array:
        """Read the full array. The result is read-only, because changes to it would not be written to the file."""
        self._prefetch()
        values = self.storage.track_resident(np.empty(self.stored_shape, self.dtypes[0]))
        self.storage.read(self.extent.file, self._get_file_offset(0), values)
        for dtype in self.dtypes[1:]:
            values = self.storage.track_resident(values.astype(dtype))
        values.flags.writeable = False
        if self.transposed:
            return values.T
        return values

    # Operations that return a view of an ndarray return a DiskArray here, without I/O.

    def reshape(self, *shape: Any) -> Any:
        shape = np.broadcast_to(0, self.shape).reshape(*shape).shape  # validates the shape, and resolves -1
        if shape and not self.transposed:
            return replace(self, stored_shape=shape)
        return self.to_numpy().reshape(shape)

    def astype(self, dtype: DTypeLike, copy: bool = True, order: str = "K") -> Any:
        if order != "K":
            return self.to_numpy().astype(dtype, order="C")
        source = self
        if copy:
            source = self.copy()
        if dtype == self.dtype:
            return source
        return replace(source, dtypes=(*source.dtypes, np.dtype(dtype)))

    def copy(self) -> "DiskArray":
        if not self.extent.writable:
            return self
        extent = self.storage.allocate(self.nbytes, writable=False)
        result = replace(self, extent=extent, dtypes=(self.dtype,), offset=0)
        for row_slice, chunk in self.iter_row_chunks(self.storage.chunk_bytes):
            result.write(row_slice.start, chunk)
        return result

    def __deepcopy__(self, memo: Any) -> "DiskArray":
        return self.copy()

    def _get_view(self, key: Any) -> "DiskArray | None":
        """``self[key]`` if ``key`` is ``...`` or a contiguous slice of a 1-D array, otherwise None."""
        if self.ndim == 1 and isinstance(key, tuple) and len(key) == 2 and key[0] is ...:
            key = key[1]
        if key is ...:
            return self
        if self.ndim != 1 or not isinstance(key, slice) or key.step is not None:
            return None
        start, stop, _ = key.indices(self.size)
        return replace(self, stored_shape=(stop - start,), offset=self.offset + start)

    def _is_row_index_array(self, key: Any) -> bool:
        return isinstance(key, np.ndarray) and key.dtype.kind in "iu" and not self.transposed

    def __getitem__(self, key: Any) -> Any:
        if self._is_row_index_array(key):
            return self._gather_rows(key)
        view = self._get_view(key)
        if view is None:
            return self.to_numpy()[key]
        return view

    def _gather_rows(self, indices: Array) -> Array:
        """Read each distinct row once. The result is a layer's output, so it is not tracked as resident."""
        distinct_indices, inverse = np.unique(np.arange(len(self))[indices], return_inverse=True)
        rows = np.empty((len(distinct_indices), *self.stored_shape[1:]), self.dtypes[0])
        for index, row_index in enumerate(distinct_indices.tolist()):
            self.storage.read(self.extent.file, self._get_file_offset(row_index), rows[index : index + 1])
        for dtype in self.dtypes[1:]:
            rows = rows.astype(dtype)
        return rows[inverse]

    def __setitem__(self, key: Any, values: Any) -> None:
        if not self.extent.writable:
            raise ValueError("These weights are on disk, and read-only.")
        view = self._get_view(key)
        if self.transposed and key is ...:
            self.transpose()[...] = np.broadcast_to(values, self.shape).T
        elif self._is_row_index_array(key) and key.ndim == 1:
            row_indices = np.arange(len(self))[key].tolist()
            rows = np.broadcast_to(values, (len(row_indices), *self.shape[1:]))
            for row_index, row in zip(row_indices, rows, strict=True):
                self.write(row_index, row)
        elif view is None:
            updated = self.storage.track_resident(self.to_numpy().copy())
            updated[key] = values
            self[...] = updated
        else:
            view._assign_in_chunks(values)

    def _assign_in_chunks(self, values: Any) -> None:
        if isinstance(values, DiskArray) and values.transposed and values.ndim > 2:
            values = values.to_numpy()
        if not isinstance(values, DiskArray):
            for row_slice in self._split_rows(self.storage.chunk_bytes):
                self.write(row_slice.start, np.broadcast_to(values, self.shape)[row_slice])
        elif values.transposed:  # the stored rows of values are columns of self
            for column_slice, chunk in values.iter_row_chunks(self.storage.chunk_bytes):
                for row_index, row_chunk in enumerate(chunk.T):
                    self.reshape(-1).write(row_index * self.shape[1] + column_slice.start, row_chunk)
        else:
            for row_slice, chunk in values.iter_row_chunks(self.storage.chunk_bytes):
                self.write(row_slice.start, chunk)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.to_numpy(), dtype, copy=copy or None)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self.to_numpy(), name)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        out = kwargs.get("out", [None])[0]
        if method == "__call__" and kwargs.keys() <= {"out"}:
            result = self._apply_ufunc_in_chunks(ufunc, inputs, out)
            if result is not None:
                return result
        if method == "at" and isinstance(inputs[0], DiskArray):
            raise ValueError(f"{ufunc.__name__}.at cannot modify an array on disk. Modify a copy, and assign it.")
        inputs = tuple(map(_read_operand, inputs))
        if not isinstance(out, DiskArray):
            return getattr(ufunc, method)(*inputs, **kwargs)
        buffer = np.empty(out.shape, out.dtype)
        if "where" in kwargs:
            buffer[...] = out.to_numpy()  # unselected elements keep their values
        kwargs["out"] = self.storage.track_resident(buffer)
        out[...] = getattr(ufunc, method)(*inputs, **kwargs)
        return out

    def _apply_ufunc_in_chunks(self, ufunc: np.ufunc, inputs: tuple[Any, ...], out: Any) -> Any:
        """``ufunc(*inputs, out=out)``, or None if this call has no chunked implementation."""
        is_on_disk = [isinstance(operand, DiskArray) for operand in inputs]
        if ufunc is np.matmul and is_on_disk == [False, True] and out is None and inputs[1].ndim == 2:
            return _matmul_in_chunks(*inputs)
        if ufunc is np.matmul and not any(is_on_disk) and out.ndim == 2 and out.extent.writable and not out.transposed:
            for row_slice in out._split_rows(self.storage.chunk_bytes):
                out.write(row_slice.start, self.storage.track_resident(inputs[0][row_slice] @ inputs[1]))
            return out

        # In-place arithmetic on a flat buffer, such as grad += accumulated_grad or grad *= 2.
        is_in_place = out is self and inputs[0] is self and self.ndim == 1 and self.extent.writable
        if is_in_place and all(isinstance(operand, DiskArray) or np.size(operand) == 1 for operand in inputs):
            disk_operand_count = sum(is_on_disk)
            for chunks in iter_chunks(*inputs[:disk_operand_count], write=[0]):
                ufunc(*chunks, *inputs[disk_operand_count:], out=chunks[0])
            return out
        return None


def _read_operand(operand: Any) -> Any:
    if isinstance(operand, DiskArray):
        return operand.to_numpy()
    return operand


def _matmul_in_chunks(a: Array, b: DiskArray) -> Array:
    """a·B = Σₛ a[:, s]·B[s] over slices s of B's rows. If the file stores Bᵀ, each slice yields columns of a·B."""
    product = np.zeros((*a.shape[:-1], b.shape[1]), a.dtype)
    for row_slice, chunk in b.astype(a.dtype, copy=False).iter_row_chunks(b.storage.chunk_bytes):
        if b.transposed:
            product[..., row_slice] = a @ chunk.T
        else:
            product += a[..., row_slice] @ chunk
    return product


def iter_chunks(*arrays: Any, write: Sequence[int] = ()) -> Iterator[Sequence[Array]]:
    """Yield aligned chunks of equal-sized ``arrays``. Those at the indices in ``write`` are then written back.

    In-memory arrays are yielded as a single chunk, so one loop handles both ndarray and DiskArray.
    """
    if not isinstance(arrays[0], DiskArray):
        yield arrays
        return
    flat_arrays = [array.reshape(-1) for array in arrays]
    bytes_per_element = sum(array.row_bytes for array in flat_arrays)
    element_count = max(1, arrays[0].storage.chunk_bytes // bytes_per_element)
    iterators = [array.iter_row_chunks(element_count * array.row_bytes) for array in flat_arrays]
    for sliced_chunks in zip(*iterators, strict=True):
        yield [chunk for _, chunk in sliced_chunks]
        for index in write:
            element_slice, chunk = sliced_chunks[index]
            flat_arrays[index].write(element_slice.start, chunk)
