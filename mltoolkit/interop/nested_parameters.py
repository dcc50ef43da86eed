"""Read and replace a component's constructor arguments, for scikit-learn's names such as ``optimizer__lr``."""

import inspect
from collections.abc import Mapping
from typing import Any

from mltoolkit.optim.base import Optimizer
from mltoolkit.utils.component import Component
from mltoolkit.utils.validation import check_choice


def get_arguments(component: Component) -> dict[str, Any]:
    """Every named argument of the constructor, with the defaults filled in."""
    args, keywords = component.get_config()
    signature = inspect.signature(type(component).__init__)
    bound = signature.bind(component, *args, **keywords)
    bound.apply_defaults()
    arguments: dict[str, Any] = {}
    for name, parameter in list(signature.parameters.items())[1:]:
        if parameter.kind == parameter.VAR_KEYWORD:
            arguments |= bound.arguments[name]
        elif parameter.kind != parameter.VAR_POSITIONAL:
            arguments[name] = bound.arguments[name]
    return arguments


def replace_arguments(component: Component, changes: Mapping[str, Any]) -> Component:
    """Construct a new component, so that the arguments are validated and ``component`` is not modified."""
    arguments = get_arguments(component)
    for name in changes:
        check_choice(f"A parameter of {type(component).__name__}", name, list(arguments))
    result = type(component)(**(arguments | dict(changes)))
    if isinstance(component, Optimizer) and isinstance(result, Optimizer) and component.supports_groups:
        return result.with_groups(component.parameter_groups).with_l1(component.l1_coefficient)
    return result
