"""Argument validation. Each error names the parameter, the expected value and the actual value."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any


def check_int(name: str, value: Any, minimum: int = 1) -> int:
    """Return ``value`` as an int. Raise ValueError unless it is an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer, {minimum} or more; got {value!r}.")
    return int(value)


def check_int_pair(name: str, value: Any, minimum: int) -> tuple[int, int]:
    """Return (height, width) from a pair of integers, or from one integer for both."""
    if isinstance(value, tuple | list) and len(value) == 2:
        return check_int(name, value[0], minimum), check_int(name, value[1], minimum)
    size = check_int(name, value, minimum)
    return size, size


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def check_positive(name: str, value: Any) -> float:
    if not _is_finite(value) or value <= 0:
        raise ValueError(f"{name} must be a positive number; got {value!r}.")
    return float(value)


def check_non_negative(name: str, value: Any) -> float:
    if not _is_finite(value) or value < 0:
        raise ValueError(f"{name} must be a number, 0 or more; got {value!r}.")
    return float(value)


def check_fraction(name: str, value: Any) -> float:
    if not _is_finite(value) or not 0 <= value < 1:
        raise ValueError(f"{name} must be at least 0 and below 1, such as 0.2; got {value!r}.")
    return float(value)


def format_names(names: Iterable[Any], max_count: int = 12) -> str:
    """Quote and join ``names`` for a message, truncated to ``max_count`` of them."""
    quoted_names = [repr(name) for name in names]
    text = ", ".join(quoted_names[:max_count])
    if len(quoted_names) > max_count:
        text += f" and {len(quoted_names) - max_count} more"
    return text


def suggest_closest_match(value: Any, options: Iterable[Any]) -> str:
    """A sentence that names the option most similar to ``value``, or "" if none is similar."""
    options_by_lowercase = {str(option).lower(): option for option in options}
    matches = get_close_matches(str(value).lower(), options_by_lowercase, n=1)
    if not matches:
        return ""
    return f" Did you mean {options_by_lowercase[matches[0]]!r}?"


def check_choice(name: str, value: Any, options: Iterable[str]) -> str:
    options = list(options)
    if not isinstance(value, str) or value not in options:
        raise ValueError(
            f"{name} must be one of {format_names(options, 30)}; got {value!r}.{suggest_closest_match(value, options)}"
        )
    return value


def check_type(name: str, value: Any, expected_type: type | tuple[type, ...], example: str) -> None:
    """Raise TypeError unless ``value`` is an instance of ``expected_type``. ``example`` shows a valid argument."""
    if isinstance(value, type) and issubclass(value, expected_type):
        raise TypeError(f"{name} got the class {value.__name__}, not an instance. Pass {value.__name__}().")
    if isinstance(value, expected_type):
        return
    actual = f"a {type(value).__name__}"
    if isinstance(value, str | Real | None):
        actual = repr(value)
    raise TypeError(f"{name} must be something like {example}; got {actual}.")
