"""Import of the dependencies that only an extra installs."""

import importlib
from types import ModuleType


def describe_install(extra: str) -> str:
    """The instruction for installing `extra`, for use in an error message."""
    return f"Install the {extra!r} extra: run `pip install '.[{extra}]'` in the mltoolkit source directory."


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`. If it is not installed, raise ImportError with the command that installs `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f"{error.name} is not installed. {describe_install(extra)}") from error
