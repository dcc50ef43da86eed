"""Choose the next token from a model's logits."""

from dataclasses import dataclass

import numpy as np
from numpy.random import RandomState

from mltoolkit.nn.activations import softmax
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_int, check_non_negative, check_positive


@dataclass
class Sampler:
    """p = softmax(logits / temperature), cut to the ``top_k`` largest, then to the fewest that sum to ``top_p``.

    A temperature of 0 takes the most probable token. Left out, it is 1 if either cut is given, and 0 otherwise.
    """

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if self.top_k is not None:
            check_int("top_k", self.top_k)
        if self.top_p is not None and check_positive("top_p", self.top_p) > 1:
            raise ValueError(f"top_p is a probability, at most 1; got {self.top_p}.")
        if self.temperature is None:
            self.temperature = float(bool(self.top_k or self.top_p))
        check_non_negative("temperature", self.temperature)

    def sample_token(self, logits: Array, rng: RandomState) -> int:
        if not self.temperature:
            return int(logits.argmax())
        candidates = np.argsort(-logits)[: self.top_k]
        cumulative = np.cumsum(softmax(logits[None, candidates].astype(np.float64) / self.temperature))
        if self.top_p:
            cumulative = cumulative[: np.searchsorted(cumulative, self.top_p) + 1]
        return int(candidates[np.searchsorted(cumulative, rng.random_sample() * cumulative[-1])])
