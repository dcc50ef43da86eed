"""The playground's input controls, and their conversion to and from a ``PlaygroundConfig``."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import ipywidgets as widgets
import numpy as np
import traitlets

from mltoolkit.optim.registry import OPTIMIZERS_BY_NAME
from mltoolkit.utils.validation import check_choice, check_fraction, check_non_negative, check_positive
from mltoolkit.widgets.config import ACTIVATIONS, PlaygroundConfig
from mltoolkit.widgets.datasets import DATA_FIELDS, FEATURES, NON_TEST_FRACTION, get_supported_fields

MAX_HIDDEN_LAYERS = 8
MAX_LAYER_WIDTH = 1024
BATCH_SIZES = (1, 4, 8, 16, 32, 128, 512)
LEARNING_RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
SKIP_THRESHOLDS = (0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0)
GRANULARITIES = ("layer", "unit")
PENALTIES = (0, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1)
DROPOUT_RATES = (0, 0.1, 0.2, 0.3, 0.5)
NOISE_LEVELS = (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5)
TRAIN_FRACTIONS = (0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.75)


class FeatureSelector(widgets.HBox):
    """A checkbox for each input feature. ``value`` has the names of the selected features."""

    value = traitlets.Tuple()
    disabled = traitlets.Bool()

    def __init__(self, value: tuple[str, ...]) -> None:
        self.checkboxes = {
            name: widgets.Checkbox(description=feature.label, indent=False, layout={"width": "84px"})
            for name, feature in FEATURES.items()
        }
        label = widgets.Label(
            "Features",
            layout={"width": "94px", "margin": "2px 8px 2px 2px", "display": "flex", "justify_content": "flex-end"},
        )
        super().__init__([label, *self.checkboxes.values()], layout={"flex_flow": "row wrap"})
        self.value = value
        for checkbox in self.checkboxes.values():
            checkbox.observe(self._read_checkboxes, "value")
            traitlets.dlink((self, "disabled"), (checkbox, "disabled"))

    def _read_checkboxes(self, change: Any) -> None:
        selection = {name: name in self.value for name in FEATURES}
        for name, checkbox in self.checkboxes.items():
            if checkbox is change.owner:
                selection[name] = change.new
        self.value = tuple(name for name in FEATURES if selection[name])

    @traitlets.observe("value")
    def _write_checkboxes(self, _change: Any) -> None:
        for name, checkbox in self.checkboxes.items():
            checkbox.value = name in self.value


def create_controls(
    dataset_names: Sequence[str], dataset_name: str, config: PlaygroundConfig
) -> dict[str, widgets.Widget]:
    """Return a control for the dataset and for each field of ``config``. In a dropdown, 0 represents None."""
    check_choice("data", dataset_name, dataset_names)
    _check_config(config)
    values = get_control_values(config)
    layer_counts = range(MAX_HIDDEN_LAYERS + 2)  # from 0 to all hidden layers plus the output layer
    return {
        "data": _create_dropdown("Data", dataset_names, dataset_name),
        "noise": _create_dropdown("Noise", NOISE_LEVELS, config.noise, zero_label="0"),
        "train_fraction": _create_dropdown("Train fraction", TRAIN_FRACTIONS, config.train_fraction),
        "hidden": widgets.Text(values["hidden"], description="Layers", continuous_update=False),
        "activation": _create_dropdown("Activation", ACTIVATIONS, config.activation),
        "optimizer": _create_dropdown("Optimizer", OPTIMIZERS_BY_NAME, config.optimizer),
        "batch_size": _create_dropdown("Batch size", BATCH_SIZES, config.batch_size),
        "lr": _create_dropdown("Learning rate", LEARNING_RATES, config.lr),
        "l1": _create_dropdown("L1", PENALTIES, config.l1),
        "l2": _create_dropdown("L2", PENALTIES, config.l2),
        "dropout": _create_dropdown("Dropout", DROPOUT_RATES, config.dropout),
        "train_last": _create_dropdown("Train last", layer_counts, values["train_last"], zero_label="all"),
        "threshold": _create_dropdown("Skip threshold", SKIP_THRESHOLDS, values["threshold"]),
        "granularity": _create_dropdown("Skip by", GRANULARITIES, config.granularity),
        "features": FeatureSelector(values["features"]),
    }


def get_control_values(config: PlaygroundConfig) -> dict[str, Any]:
    """Return the value of each control for ``config``, whose ``hidden`` may also be one width or a string."""
    values = asdict(config)
    if not isinstance(config.hidden, str):
        values["hidden"] = ", ".join(str(width) for width in np.atleast_1d(config.hidden))
    values["train_last"] = config.train_last or 0
    values["threshold"] = config.threshold or 0
    feature_names = [check_choice("features", name, FEATURES) for name in np.atleast_1d(config.features).tolist()]
    values["features"] = tuple(name for name in FEATURES if name in feature_names)
    return values


def read_config(controls: Mapping[str, widgets.Widget]) -> PlaygroundConfig:
    """Return the configuration that ``controls`` show, with defaults for those that do not apply to the dataset."""
    unsupported_fields = set(DATA_FIELDS) - set(get_supported_fields(controls["data"].value))
    values = {name: control.value for name, control in controls.items() if name not in {"data", *unsupported_fields}}
    widths = _parse_layer_widths(values.pop("hidden"))
    train_last = min(values.pop("train_last"), len(widths) + 1)
    config = replace(PlaygroundConfig(**values), hidden=widths, train_last=train_last or None)
    if not config.features:
        raise ValueError("Select at least one of the features.")
    return config


def _check_config(config: PlaygroundConfig) -> None:
    check_choice("activation", config.activation, ACTIVATIONS)
    check_choice("optimizer", config.optimizer, OPTIMIZERS_BY_NAME)
    check_choice("granularity", config.granularity, GRANULARITIES)
    for name in "l1", "l2", "noise":
        check_non_negative(name, getattr(config, name))
    check_fraction("dropout", config.dropout)
    if check_positive("train_fraction", config.train_fraction) > NON_TEST_FRACTION:
        raise ValueError(
            f"train_fraction must be at most {NON_TEST_FRACTION}, because the test split has the other samples; "
            f"got {config.train_fraction}."
        )


def _create_dropdown(
    description: str, options: Collection[Any], value: Any, zero_label: str = "off"
) -> widgets.Dropdown:
    """Create a dropdown with ``value`` selected. If ``options`` lacks ``value``, it is inserted in sorted order."""
    if value not in options:
        options = sorted([*options, np.asarray(value).item()])
    labeled_options = [(_format_option(option, zero_label), option) for option in options]
    dropdown = widgets.Dropdown(options=labeled_options, description=description)
    dropdown.index = list(options).index(value)
    return dropdown


def _format_option(option: str | float, zero_label: str) -> str:
    if isinstance(option, str):
        return option
    if not option:
        return zero_label
    return f"{option:g}"


def _parse_layer_widths(text: str) -> tuple[int, ...]:
    tokens = re.findall(r"[^\s,;]+", text)
    are_widths_valid = all(token.isdecimal() and 1 <= int(token) <= MAX_LAYER_WIDTH for token in tokens)
    if len(tokens) > MAX_HIDDEN_LAYERS or not are_widths_valid:
        raise ValueError(f"Layers takes up to {MAX_HIDDEN_LAYERS} widths from 1 to {MAX_LAYER_WIDTH}, such as 8, 8.")
    return tuple(int(token) for token in tokens)
