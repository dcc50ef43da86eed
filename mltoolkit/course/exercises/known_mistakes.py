"""Comparison of an answer's result with the expected value and with the results of known mistakes."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np

from mltoolkit.course.exercises import WrongAnswerError, format_value, is_close


class AnswerCall:
    """Calls ``answer`` with copies of ``arguments``, in order, and stores its ``result``."""

    def __init__(self, answer: Callable[..., Any], **arguments: Any) -> None:
        self.arguments = arguments
        self.passed_values = deepcopy(list(arguments.values()))
        with np.errstate(all="ignore"):
            self.result = answer(*self.passed_values)

    def create_error(self, hint: str) -> WrongAnswerError:
        """An error that shows the arguments and the result."""
        argument_text = ", ".join(f"{name}={format_argument(value)}" for name, value in self.arguments.items())
        return WrongAnswerError(f"For {argument_text}, your function returned {format_argument(self.result)}.", hint)

    def require_result(self, expected: Any, mistakes: dict[str, Any], default_hint: str) -> None:
        """Raise WrongAnswerError unless the result is ``expected``. ``mistakes`` maps hints to wrong results."""
        if self.result is None:
            raise self.create_error("End the function with a return statement.")
        if matches_value(self.result, expected):
            return
        for hint, wrong_result in mistakes.items():
            if matches_value(self.result, wrong_result):
                raise self.create_error(hint)
        raise self.create_error(default_hint)

    def require_unmodified_arguments(self) -> None:
        """Raise WrongAnswerError if the answer modified an argument in place."""
        for (name, value), passed_value in zip(self.arguments.items(), self.passed_values, strict=True):
            if not np.array_equal(value, passed_value):
                raise self.create_error(f"Your function modified {name} in place. Create a new object instead.")


def matches_value(actual: Any, expected: Any) -> bool:
    """Compare a tuple by element and an int exactly. Other values may differ by float32 rounding."""
    if isinstance(expected, tuple):
        if not isinstance(actual, tuple | list | np.ndarray) or len(actual) != len(expected):
            return False
        return all(map(matches_value, actual, expected))
    if isinstance(expected, int):
        return is_close(actual, expected, tolerance=1e-12)
    return is_close(actual, expected, tolerance=1e-3)


def format_argument(value: Any) -> str:
    """Like ``format_value``, but formats each element of a sequence, and shows only the shape of a large array."""
    if isinstance(value, tuple | list) and len(value) <= 4:
        return "(" + ", ".join(map(format_argument, value)) + ")"
    if isinstance(value, np.ndarray) and value.size > 40:
        return f"an array shaped {value.shape} that starts with {format_value(value.ravel()[:3])}"
    return format_value(value)
