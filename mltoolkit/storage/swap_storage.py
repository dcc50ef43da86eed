"""Swap files, with counters of their I/O and of resident memory."""

import os
import shutil
import tempfile
import threading
import weakref
from collections import defaultdict
from dataclasses import dataclass
from io import RawIOBase
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from mltoolkit.utils.byte_sizes import format_bytes

MAX_CHUNK_BYTES = 2**20  # a larger chunk would be evicted from the CPU cache before it is used
MIN_PREFETCH_BYTES = 2**16


class File:
    """An open file, which is closed when the last array that references it is garbage-collected."""

    def __init__(self, handle: RawIOBase, swap_directory: str | None = None) -> None:
        self.handle = handle
        self.swap_directory = swap_directory
        self.lock = threading.Lock()
        self._close = weakref.finalize(self, handle.close)
        _open_files.add(self)

    def detach(self) -> None:
        """Switch to an anonymous copy in ``swap_directory``, and close the original."""
        with self.lock:
            copy = tempfile.TemporaryFile(dir=self.swap_directory)  # noqa: SIM115
            self.handle.seek(0)
            shutil.copyfileobj(self.handle, copy)
            copy.flush()
            self._close()
            self.handle = copy.raw
            self._close = weakref.finalize(self, copy.close)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A swapped model cannot be pickled for another process. Save it, and load it in that process.")


_open_files: weakref.WeakSet[File] = weakref.WeakSet()


def detach_open_files(path: Path) -> None:
    """Close this process's handles on ``path``: Windows refuses to rename or replace a file that is open."""
    if not path.exists():
        return
    for file in list(_open_files):
        if os.path.samestat(os.fstat(file.handle.fileno()), path.stat()):
            file.detach()


@dataclass(eq=False)
class Extent:
    """A byte range of a file. Unless it is ``writable``, as training buffers are, it is written only once."""

    file: File
    start: int
    writable: bool = False


class SwapStorage:
    """The disk storage of a model's tensors, with usage statistics.

    bytes_read, bytes_written   totals since the model was loaded, or its run began
    resident_peak               the maximum bytes of weights, gradients and optimizer state in memory at one time
    """

    def __init__(self, budget: int, directory: str | None, lookahead: int) -> None:
        self.budget = budget
        self.directory = directory
        self.lookahead = lookahead
        self.chunk_bytes = min(MAX_CHUNK_BYTES, budget // 4)  # for tensors that are processed in chunks
        self.free_budget_bytes = 0  # available to update skipping
        self.bytes_read = 0
        self.bytes_written = 0
        self.resident_bytes = 0
        self.resident_peak = 0
        self._swap_file: File | None = None
        self._swap_file_size = 0
        self._free_offsets: dict[int, list[int]] = defaultdict(list)  # byte count → offsets of released extents
        self._last_two_reads: tuple[Any, Any] = (None, None)
        self._next_read: dict[tuple[Any, Any], Any] = {}  # two consecutively read tensors → the tensor read next

    def __repr__(self) -> str:
        return (
            f"Swapping read {format_bytes(self.bytes_read)} and wrote {format_bytes(self.bytes_written)}, "
            f"with at most {format_bytes(self.resident_peak)} in memory of a budget of {format_bytes(self.budget)}."
        )

    def track_resident(self, array: NDArray[Any]) -> NDArray[Any]:
        """Add ``array`` to ``resident_bytes`` until it is garbage-collected."""
        self.resident_bytes += array.nbytes
        self.resident_peak = max(self.resident_peak, self.resident_bytes)
        weakref.finalize(array, self._release_resident, array.nbytes)
        return array

    def _release_resident(self, byte_count: int) -> None:
        self.resident_bytes -= byte_count

    def allocate(self, byte_count: int, writable: bool) -> Extent:
        """Allocate an extent in the swap file. The file is anonymous, so it is private and is deleted on close.

        A writable extent is always appended to the file, so its initial content is zeros.
        """
        free_offsets = self._free_offsets[byte_count]
        if free_offsets and not writable:
            start = free_offsets.pop()
        else:
            start = self._swap_file_size
            self._swap_file_size += byte_count
        try:
            if self._swap_file is None:
                self._swap_file = File(tempfile.TemporaryFile(buffering=0, dir=self.directory))  # noqa: SIM115
            self._swap_file.handle.truncate(self._swap_file_size)
        except OSError as error:
            raise self._create_write_error(error) from error
        extent = Extent(self._swap_file, start, writable)
        weakref.finalize(extent, free_offsets.append, start)
        return extent

    def _create_write_error(self, error: OSError) -> OSError:
        directory = self.directory or tempfile.gettempdir()
        return OSError(
            error.errno,
            f"Could not swap to {directory}: {error.strerror}. The swap file requires at least "
            f"{format_bytes(self._swap_file_size)}. Free disk space, or set another directory with Swap(folder=...).",
        )

    def read(self, file: File, start: int, out: NDArray[Any]) -> None:
        """Fill ``out`` from the byte offset ``start`` of ``file``."""
        remaining = out.reshape(-1).view(np.uint8).data
        with file.lock:
            file.handle.seek(start)
            while remaining:
                byte_count = file.handle.readinto(remaining)
                if not byte_count:
                    raise OSError(f"{file.handle.name} was truncated while in use. Load the model again.")  # type: ignore[attr-defined]
                remaining = remaining[byte_count:]
        self.bytes_read += out.nbytes

    def write(self, file: File, start: int, values: NDArray[Any]) -> None:
        """Write ``values`` at the byte offset ``start`` of ``file``."""
        remaining = values.reshape(-1).view(np.uint8).data
        try:
            with file.lock:
                file.handle.seek(start)
                while remaining:
                    byte_count = file.handle.write(remaining)
                    remaining = remaining[byte_count:]
        except OSError as error:
            raise self._create_write_error(error) from error
        self.bytes_written += values.nbytes

    def prefetch(self, file: File, start: int, byte_count: int) -> None:
        """Record a read, and have the OS prefetch the tensor that was read ``lookahead`` reads after it last time."""
        if not self.lookahead or byte_count < MIN_PREFETCH_BYTES or not hasattr(os, "posix_fadvise"):
            return
        tensor = (file, start, byte_count)
        self._next_read[self._last_two_reads] = tensor
        self._last_two_reads = (self._last_two_reads[1], tensor)
        predicted_reads = self._last_two_reads
        for _ in range(self.lookahead):
            if predicted_reads not in self._next_read:
                return
            predicted_reads = (predicted_reads[1], self._next_read[predicted_reads])
        file, start, byte_count = predicted_reads[1]
        os.posix_fadvise(file.handle.fileno(), start, byte_count, os.POSIX_FADV_WILLNEED)
