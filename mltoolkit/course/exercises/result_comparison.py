"""Compare a result with the expected one, and with the results of common mistakes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mltoolkit.course.exercises import WrongAnswerError, format_value, is_close


def check_result(subject: str, actual: Any, expected: Any, hint: str, mistakes: Mapping[str, Any]) -> None:
    """Raise WrongAnswerError unless ``actual`` is close to ``expected``.

    ``subject`` describes ``actual``. ``mistakes`` maps a hint to the result of the mistake that it addresses.
    ``hint`` is for every other wrong result.
    """
    if is_close(actual, expected, 1e-5):
        return
    observation = f"{subject} is {format_value(actual)}."
    if actual is None:
        raise WrongAnswerError(observation, "Add a return statement.")
    if np.ndim(expected) == 0 and np.ndim(actual) > 0:
        raise WrongAnswerError(observation, "Return one number, not an array.")
    for specific_hint, wrong_result in mistakes.items():
        if is_close(actual, wrong_result, 1e-5):
            raise WrongAnswerError(observation, specific_hint)
    raise WrongAnswerError(observation, hint)
