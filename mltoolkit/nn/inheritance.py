"""Which hand-written gradients belong to a class's ``forward`` or ``value``, and which only to a parent's."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def find_defining_class(cls: type, name: str) -> type:
    return next(parent for parent in cls.__mro__ if name in vars(parent))


def has_handwritten_gradient(cls: type, base: type, function_name: str, gradient_name: str) -> bool:
    """Whether the method ``gradient_name`` was written for the method ``function_name`` that ``cls`` has.

    ``base`` is Layer or Loss, whose methods are the defaults.
    """
    if getattr(cls, gradient_name) is getattr(base, gradient_name):
        return False
    owner = find_defining_class(cls, gradient_name)
    default = getattr(base, function_name)
    function = getattr(owner, function_name, default)
    return function is default or inspect.unwrap(function) is inspect.unwrap(getattr(cls, function_name))


@contextmanager
def replace_class_method(cls: type, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """Within the block, ``super().<name>(...)`` in a subclass of ``cls`` calls ``function``."""
    owner = find_defining_class(cls, name)
    original = vars(owner)[name]
    setattr(owner, name, function)
    try:
        yield
    finally:
        setattr(owner, name, original)
