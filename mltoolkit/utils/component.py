"""The base class of layers, losses, optimizers and schedules."""

import inspect
from functools import cache
from typing import Any, ClassVar, Self

from mltoolkit.utils.foreign_names import check_keywords, suggest_keyword


@cache
def _get_parameters(constructor: Any) -> list[inspect.Parameter]:
    """The constructor's parameters, without ``self``."""
    return list(inspect.signature(constructor).parameters.values())[1:]


def _check_argument_count(cls: type["Component"], argument_count: int) -> None:
    """An extra positional argument is usually an input size, as in PyTorch's ``LSTM(10, 20)``."""
    parameters = _get_parameters(cls.__init__)
    if any(parameter.kind == parameter.VAR_POSITIONAL for parameter in parameters):
        return
    names = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
    if argument_count > len(names) and cls.is_built_in():
        raise TypeError(
            f"{cls.__name__}({', '.join(names)}) got {argument_count} positional arguments. Pass other settings "
            "by keyword, and omit input sizes and parameter lists, which are inferred."
        )


class Component:
    """An object whose ``repr`` is its constructor call.

    The capability flag ``stackable = True`` declares that the class computes each run along a leading axis
    independently. The flag is not inherited: a subclass trains one run at a time unless it sets the flag too.
    """

    stackable: ClassVar[bool] = False
    _capability_flags: ClassVar[tuple[str, ...]] = ("stackable",)
    _init_args: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls) -> None:
        for flag in cls._capability_flags:
            setattr(cls, flag, vars(cls).get(flag, False))

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if kwargs:
            check_keywords(cls.__name__, cls.__init__, kwargs)
        if args:
            _check_argument_count(cls, len(args))
        self = super().__new__(cls)
        self._init_args = (args, kwargs)
        return self

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Reject arguments to a subclass that defines no constructor. ``object`` would ignore them."""
        if args or kwargs:
            arguments = [*map(repr, args), *(f"{name}=" for name in kwargs)]
            advice = "".join(suggest_keyword(name, ()) for name in kwargs) or " Remove them."
            raise TypeError(f"{type(self).__name__}() takes no arguments; got {', '.join(arguments)}.{advice}")

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("mltoolkit.")

    def get_config(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The constructor's positional and keyword arguments that reproduce this object."""
        args = list(self._init_args[0])
        kwargs = dict(self._init_args[1])
        for index, parameter in enumerate(_get_parameters(type(self).__init__)):
            current_value = vars(self).get(parameter.name)  # the attribute may have changed since construction
            if not isinstance(current_value, int | float | str):
                continue
            default = parameter.default
            if default is None:
                default = vars(type(self)).get(parameter.name)
            if index < len(args) and parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                args[index] = current_value
            elif parameter.name in kwargs or current_value != default:
                kwargs[parameter.name] = current_value
        return tuple(args), kwargs

    def __repr__(self) -> str:
        args, kwargs = self.get_config()
        arguments = [repr(value) for value in args]
        arguments += [f"{name}={value!r}" for name, value in kwargs.items()]
        return f"{type(self).__name__}({', '.join(arguments)})"
