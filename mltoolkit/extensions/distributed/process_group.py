"""The collective operations of a group of MPI workers."""

import sys
import time
import traceback
from typing import Any, NoReturn, TypeVar

import numpy as np

from mltoolkit.utils.arrays import Array
from mltoolkit.utils.blas_threads import get_cores_per_worker, get_supported_limit
from mltoolkit.utils.optional import import_optional

T = TypeVar("T")


class ProcessGroup:
    """Every method that communicates is collective: all workers must call it, in the same order."""

    def __init__(self, comm: Any) -> None:
        self.mpi = import_optional("mpi4py.MPI", "mpi")
        self.comm = comm
        self.rank = comm.Get_rank()
        self.world_size = comm.Get_size()
        self.bytes_sent = 0  # what this worker has passed to MPI in training steps
        sys.excepthook = self._abort_job
        local_comm = comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        self.thread_count = get_supported_limit(get_cores_per_worker(local_comm.Get_size()))  # the default for threads=
        local_comm.Free()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a trainer on several workers cannot go to another process")

    def _abort_job(self, *error: Any) -> None:
        """Without this, the other workers would wait forever for one that has failed."""
        message = "".join(traceback.format_exception(*error))
        print(f"Worker {self.rank} of {self.world_size} failed:", message, file=sys.stderr, flush=True)
        time.sleep(0.3)  # for mpiexec to forward the message
        self.comm.Abort(1)

    def get_shard_slice(self, sample_count: int) -> slice:
        """This worker's samples. The first workers get one more if ``world_size`` does not divide the count."""
        shard_size, remainder = divmod(sample_count, self.world_size)
        start = self.rank * shard_size + min(self.rank, remainder)
        stop = (self.rank + 1) * shard_size + min(self.rank + 1, remainder)
        return slice(start, stop)

    def all_reduce(self, values: Array, operation: str = "SUM") -> Array:
        """Replace each element by its "SUM" or "MAX" over the workers."""
        self.bytes_sent += values.nbytes
        self.comm.Allreduce(self.mpi.IN_PLACE, values, getattr(self.mpi, operation))
        return values

    def reduce_any(self, flag: Any) -> bool:
        return bool(self.all_reduce(np.array([bool(flag)], np.uint8), "MAX")[0])

    def all_gather(self, message: Array) -> Array:
        """Every worker's message, a row each."""
        self.bytes_sent += message.nbytes
        messages = np.empty((self.world_size, message.size), message.dtype)
        self.comm.Allgather(message, messages)
        return messages

    def all_gather_object(self, value: T) -> list[T]:
        """Every worker's value. This is for bookkeeping between steps, and is a barrier too."""
        return list(self.comm.allgather(value))

    def broadcast_object(self, value: T) -> T:
        """The value of rank 0."""
        return self.all_gather_object(value)[0]
