"""A user's function of the epoch as a learning-rate schedule."""

from collections.abc import Callable
from typing import Self

from mltoolkit.optim.schedules import Schedule
from mltoolkit.utils.validation import check_non_negative


class FunctionSchedule(Schedule):
    """multiplier = function(epoch), for the integer epoch from 0. A file stores only the function's ``name``."""

    function: Callable[[int], float] | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @classmethod
    def from_function(cls, function: Callable[[int], float]) -> Self:
        schedule = cls(getattr(function, "__name__", type(function).__name__))
        schedule.function = function
        return schedule

    def get_function(self) -> Callable[[int], float]:
        if self.function is None:
            raise ValueError(
                f"This run's schedule was the function {self.name}, and a file stores no code. "
                "Pass the same function again: resume(run, data, schedule=...)."
            )
        return self.function

    def decay(self, epoch: float) -> float:
        epoch_index = int(epoch)
        return check_non_negative(f"schedule({epoch_index})", self.get_function()(epoch_index))
