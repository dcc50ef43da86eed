"""Format the labels of plot axes and table cells."""

import inspect
import itertools
from collections.abc import Mapping
from typing import Any

from mltoolkit.models.model import Model
from mltoolkit.nn.graph import Graph
from mltoolkit.optim.base import Optimizer
from mltoolkit.utils.component import Component

SPLIT_PREFIXES = {"val_": "validation", "test_": "test"}


def format_target_units(model: Model, units: str) -> str:
    if units:
        return units
    target_names = ", ".join(model.targets.names) or "y"
    return f"units of {target_names}"


def format_axis_label(column: str, model: Model, units: str) -> str:
    """Return the axis label for a history column, with its units."""
    metric_labels = {
        "loss": f"loss ({type(model.loss).__name__})",
        "mae": f"MAE ({format_target_units(model, units)})",
        "skipped": "fraction skipped",
    }
    for prefix, split_name in SPLIT_PREFIXES.items():
        if column.startswith(prefix):
            metric = column.removeprefix(prefix)
            return f"{split_name} {metric_labels.get(metric, metric)}"
    return metric_labels.get(column, column)


def format_value_label(name: str, value: Any) -> str:
    """Return a short label for the ``value`` of the setting ``name``. List items are formatted with ``name=""``."""
    if name in ("train_last", "train_only") and not value:
        return "all"
    if isinstance(value, Model):
        return f"trained {format_value_label(name, value.network)}"
    if isinstance(value, Graph) and value.name:
        return value.name
    if isinstance(value, Component):
        return repr(value).removesuffix("()")
    if isinstance(value, list | tuple):
        item_labels = [format_value_label("", item) for item in value]
        return f"[{', '.join(item_labels)}]"
    is_list_item = name == ""
    if callable(value) or (is_list_item and not isinstance(value, str)):
        return getattr(value, "__name__", type(value).__name__)
    if value is None:
        return "none"
    return str(value)


def format_setting_history(
    name: str, initial_value: Any, changes: Mapping[int, Mapping[str, Any]] | None, step_count: int
) -> str:
    """Return the values that the setting ``name`` had in the first ``step_count`` steps, such as "0.01 → 0.001"."""
    values_by_step = {0: initial_value}
    for step, change in sorted((changes or {}).items()):
        if name in change and step < step_count:
            values_by_step[step] = change[name]
    labels = []
    for value, _ in itertools.groupby(values_by_step.values()):
        if isinstance(value, float):
            labels.append(f"{value:g}")
        else:
            labels.append(format_value_label(name, value))
    return " → ".join(labels)


def format_optimizer_label(optimizer: Any) -> str:
    """Return a label without the optimizer's ``lr``, for a comparison that selects the rate."""
    if not isinstance(optimizer, Optimizer):
        return format_value_label("optimizer", optimizer)
    args, keywords = optimizer.get_config()
    arguments = inspect.signature(type(optimizer).__init__).bind_partial(optimizer, *args).arguments | keywords
    if "lr" not in arguments:
        return format_value_label("optimizer", optimizer)
    parts = [f"{name}={value!r}" for name, value in arguments.items() if name != "lr" and value is not optimizer]
    return f"{type(optimizer).__name__}({', '.join(parts)})".removesuffix("()")
