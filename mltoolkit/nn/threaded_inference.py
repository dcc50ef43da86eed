"""Inference in a large convolutional network, with a shard of the batch on each core.

BLAS threads speed up only the matrix products. Python threads also divide the copies and the elementwise operations,
since numpy releases the interpreter lock during them.
"""

import contextvars
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mltoolkit.nn.convolution import Conv2d
from mltoolkit.nn.nodes import Node, run_inference
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.blas_threads import get_blas_thread_count, get_supported_limit, limit_blas_threads

MIN_FLOPS_PER_SHARD = 5 * 10**8  # below this, starting a thread costs more than it saves


def count_shards(nodes: Sequence[Node], sample_count: int) -> int:
    """1 if threads would be slower or unsafe, as with a user's layer or a tensor on disk."""
    convolution_flops = sum(layer.flops() for layer, _ in nodes if isinstance(layer, Conv2d))
    shard_count = min(sample_count // 2, sample_count * convolution_flops // MIN_FLOPS_PER_SHARD)
    if shard_count < 2 or get_supported_limit(1) != 1:
        return 1
    for layer, _ in nodes:
        if not layer.is_built_in() or any(type(tensor) is not np.ndarray for tensor in layer.get_tensors().values()):
            return 1
    return min(shard_count, get_blas_thread_count())


def run_threaded_inference(nodes: Sequence[Node], x: Array) -> Array:
    """``run_inference``, on several threads if that is faster."""
    shard_count = count_shards(nodes, len(x))
    if shard_count == 1:
        return run_inference(nodes, x)
    futures = []
    with limit_blas_threads(1), ThreadPoolExecutor(shard_count) as executor:
        for shard in np.array_split(x, shard_count):
            shard_nodes = [Node(layer.copy_without_tensors(), inputs) for layer, inputs in nodes]
            context = contextvars.copy_context()  # holds the caller's np.errstate
            futures.append(executor.submit(context.run, run_inference, shard_nodes, shard))
    return np.concatenate([future.result() for future in futures])
