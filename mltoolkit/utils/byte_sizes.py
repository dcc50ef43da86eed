"""Parse, format and check byte counts. 1 KB is 1,000 bytes and 1 KiB is 1,024."""

import re
from typing import Any

from mltoolkit.utils.validation import check_positive

MIN_CHECKED_BYTES = 2**28
PREFIX_EXPONENTS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


class InsufficientMemoryError(ValueError, MemoryError):
    """An operation requires more memory than the machine or the process has."""


def parse_bytes(name: str, size: Any) -> int:
    """Convert a number, or a string such as "25MB", to a byte count. ``name`` is the parameter, for error messages."""
    if not isinstance(size, str):
        return int(check_positive(name, size))
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", size.lower())
    if not match:
        raise ValueError(f'{name} must be a number of bytes, or a size such as "256KB" or "25MB"; got {size!r}.')
    number, prefix, binary_marker = match.groups(default="")
    base = 1000
    if binary_marker:
        base = 1024
    return round(float(number) * base ** PREFIX_EXPONENTS[prefix])


def check_available_memory(byte_count: float, operation: str, remedy: str = "") -> None:
    """Raise InsufficientMemoryError if ``byte_count`` exceeds the machine's memory or the address-space limit.

    The check is skipped if psutil is not installed.
    """
    if byte_count < MIN_CHECKED_BYTES:
        return
    try:
        import psutil
    except ImportError:
        return

    limit = psutil.virtual_memory().total
    limit_description = "this machine has"
    if hasattr(psutil, "RLIMIT_AS"):  # Linux and FreeBSD
        process_limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        if 0 < process_limit < limit:
            limit = process_limit
            limit_description = "this process is limited to"
    if byte_count > limit:
        message = f"{operation} would need {format_bytes(byte_count)}, and {limit_description} {format_bytes(limit)}."
        raise InsufficientMemoryError(f"{message} {remedy}".strip())


def format_bytes(byte_count: float) -> str:
    size = byte_count
    for unit in "B", "KB", "MB", "GB":
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
