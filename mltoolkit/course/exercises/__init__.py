"""A module for each lab. Its ``CHECKS`` maps each exercise's number to a function ``(answer, rng)``."""

import reprlib
from typing import Any

import numpy as np


class WrongAnswerError(Exception):
    """``observation`` says what the answer gave for which input, and ``hint`` addresses that mistake."""

    def __init__(self, observation: str, hint: str) -> None:
        super().__init__(observation)
        self.observation = observation
        self.hint = hint


def is_close(actual: Any, expected: Any, tolerance: float = 1e-6) -> bool:
    """Whether ``actual`` is numeric, and has the shape and the values of ``expected``."""
    actual = np.asarray(actual)
    if actual.dtype.kind not in "biuf" or actual.shape != np.shape(expected):
        return False
    return bool(np.allclose(actual, expected, rtol=tolerance, atol=tolerance**2))


def format_value(value: Any) -> str:
    """A short text for a student's result."""
    if isinstance(value, np.ndarray | np.generic | float):
        return np.array2string(np.asarray(value), precision=4, threshold=12, separator=", ")
    return reprlib.repr(value)
