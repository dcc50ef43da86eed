"""The self-checks that a lab calls."""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mltoolkit.course.exercises import WrongAnswerError

T = TypeVar("T")


class CheckResult(int):
    """A truth value that a notebook does not display when it is the last expression of a cell."""

    def _ipython_display_(self) -> None:
        pass


def check(answer: Any, test: Callable[[Any], Any], hint: str) -> CheckResult:
    """Print whether ``test(answer)`` is true.

    An ``answer`` that is ``...`` or raises NotImplementedError is reported as not done yet.
    """
    try:
        if answer is ...:
            raise NotImplementedError
        result = test(answer)
        if result:
            print("Correct.")
            return CheckResult(True)
        details = ""
        if not isinstance(result, bool | np.bool):  # for example, the report of check_gradients
            details = f"{result}\n"
        print(f"Not right yet. {details}Hint: {hint}")
    except NotImplementedError:
        print("This exercise is not done yet.")
    except Exception as error:  # An exception in an answer must not stop the remaining cells.
        print(f"Not right yet: it raised {type(error).__name__}: {error}\nHint: {hint}")
    return CheckResult(False)


def optional(work: Callable[[], T]) -> T | None:
    """Return ``work()``. If it needs an extra or a download that is unavailable, print the error and return None."""
    try:
        return work()
    except (ImportError, OSError) as error:
        print(f"This section is skipped. {error}")
        return None


def check_exercise(lab: int, exercise: int, answer: Any, seed: int = 0) -> CheckResult:
    """Print whether ``answer`` solves an exercise of the bundled labs. ``seed`` selects the random inputs."""
    checks = importlib.import_module(f"mltoolkit.course.exercises.lab{lab:02}").CHECKS
    if exercise not in checks:
        raise ValueError(f"Lab {lab} has the exercises {list(checks)}; got {exercise!r}.")
    try:
        if answer is ...:
            raise NotImplementedError
        checks[exercise](answer, np.random.RandomState(seed))
    except NotImplementedError:
        print("This exercise is not done yet.")
    except WrongAnswerError as error:
        print(f"Not right yet. {error.observation}\nHint: {error.hint}")
    except Exception as error:  # An exception in an answer must not stop the remaining cells.
        print(f"Not right yet: it raised {type(error).__name__}: {error}")
    else:
        print("Correct.")
        return CheckResult(True)
    return CheckResult(False)
