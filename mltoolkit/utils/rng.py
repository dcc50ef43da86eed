"""Independent seeded random streams, so that adding dropout never changes the batch order."""

import math
from collections.abc import Sequence

import numpy as np

from mltoolkit.utils.arrays import Array, Shape

# The index of a name seeds its stream, so the order must not change.
STREAM_NAMES = ("split", "init", "shuffle", "dropout", "skip", "toys", "sampling", "augment")


def create_bit_generator(seed: int, stream_name: str, *substream_ids: int) -> np.random.PCG64:
    return np.random.PCG64([seed, STREAM_NAMES.index(stream_name), *substream_ids])


def create_rng(seed: int, stream_name: str) -> np.random.RandomState:
    """``RandomState``, because numpy freezes its algorithms; ``Generator``'s may change in any release."""
    return np.random.RandomState(create_bit_generator(seed, stream_name))


class LayerRNG:
    """Random numbers for layers. In a stack, each run gets the same values as it would unstacked."""

    def __init__(self, seeds: Sequence[int]) -> None:
        distinct_seeds = list(dict.fromkeys(seeds))
        self.bit_generators = [create_bit_generator(seed, "dropout") for seed in distinct_seeds]
        self.generator_indices = [distinct_seeds.index(seed) for seed in seeds]

    def _draw_uint16(self, shape: Shape) -> Array:
        """Uniform integers in [0, 2¹⁶), four from each 64-bit draw."""
        count_per_run = math.prod(shape) // len(self.generator_indices)
        uint64_count = (count_per_run + 3) // 4
        draws = [
            generator.random_raw(uint64_count).view(np.uint16)[:count_per_run] for generator in self.bit_generators
        ]
        if len(self.generator_indices) == 1:
            return draws[0].reshape(shape)
        return np.array(draws)[self.generator_indices].reshape(shape)

    def bernoulli(self, probability: float, shape: Shape) -> Array:
        """Booleans, each True with probability ``probability``."""
        return self._draw_uint16(shape) < round(probability * 2**16)

    def uniform(self, shape: Shape) -> Array:
        """Uniform float32 values in (0, 1)."""
        return (self._draw_uint16(shape) + np.float32(0.5)) / 2**16
