"""Expand ``compare``'s arguments into the runs to train."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mltoolkit.engine.settings import Settings
from mltoolkit.models.model import Model
from mltoolkit.nn.layer import Layer
from mltoolkit.optim.base import Optimizer
from mltoolkit.results.labels import format_optimizer_label, format_value_label
from mltoolkit.utils.component import Component
from mltoolkit.utils.validation import check_int, check_positive

LR_MULTIPLIERS = (0.1, 0.3, 1, 3, 10)  # of each optimizer's own learning rate
LIST_VALUED_SETTINGS = ("callbacks", "train_only")  # these vary as a list of lists
MAX_RUNS = 20_000

Option = tuple[str, Any]  # the label and the value of a varied setting


@dataclass
class Variant:
    """One combination of the varied settings, with a run for each learning rate and seed."""

    name: str
    labels: dict[str, Any]  # the varied settings, as a table shows them
    model: Layer | Model
    runs: list[Settings]
    keywords: dict[str, Any]  # from which the settings were created

    def add_runs(self, runs: list[Settings]) -> None:
        """Keep the order: by seed as given, then by learning rate."""
        seeds = list(dict.fromkeys(run.seed for run in self.runs))
        self.runs = sorted(self.runs + runs, key=lambda run: (seeds.index(run.seed), run.base_lr))

    def copy_for_fold(self, fold: int) -> "Variant":
        return replace(self, labels=self.labels | {"fold": fold}, runs=[replace(run) for run in self.runs])


def create_variants(model: Any, lr: Any, seeds: Any, keywords: dict[str, Any], fold_count: int) -> list[Variant]:
    seeds = _get_varied_values("seeds", seeds) or _get_varied_values("seeds", range(check_int("seeds", seeds)))
    seeds = list(dict.fromkeys(seeds))
    learning_rates = []
    if lr is not None:
        learning_rates = sorted({check_positive("lr", value) for value in _get_varied_values("lr", lr) or [lr]})
    arguments = {"model": model} | keywords
    options = _find_options(arguments)
    multipliers: tuple[float, ...] = LR_MULTIPLIERS
    optimizers = [value for _, value in options.get("optimizer", [])]
    if lr is None and _has_varied_rate(optimizers):
        multipliers = (1,)
    elif optimizers:
        options["optimizer"] = [(format_optimizer_label(optimizer), optimizer) for optimizer in optimizers]
    run_count = math.prod(map(len, options.values())) * len(learning_rates or multipliers) * len(seeds) * fold_count
    if run_count > MAX_RUNS:
        raise ValueError(f"That makes {run_count:,} runs, and the limit is {MAX_RUNS:,}. Vary fewer settings at once.")

    numeric_names = {name for name in options if all(_is_number(name, value) for _, value in options[name])}
    variants = []
    name_counts = Counter[str]()
    for combination in itertools.product(*options.values()):
        selected = dict(zip(options, combination, strict=True))
        values = arguments | {name: value for name, (_, value) in selected.items()}
        variant_model = values.pop("model")
        settings = Settings.from_keywords(values)
        if settings.exchange and "workers" not in values:
            raise ValueError("exchange= is a setting of data parallelism. Add workers=2.")
        name = _format_variant_name(selected) or format_optimizer_label(settings.optimizer)
        name_counts[name] += 1
        if name_counts[name] > 1:
            name = f"{name} #{name_counts[name]}"
        labels: dict[str, Any] = {key: label for key, (label, _) in selected.items()}
        labels |= {key: selected[key][1] for key in numeric_names}
        rates = learning_rates or [float(f"{settings.optimizer.lr * factor:.6g}") for factor in multipliers]
        runs = [replace(settings, lr=rate, seed=seed) for seed in seeds for rate in rates]
        variants.append(Variant(name, labels, variant_model, runs, values))
    return variants


def _has_varied_rate(optimizers: list[Any]) -> bool:
    """Whether two optimizers differ only in ``lr``. The rates are then the subject of the comparison."""
    rates_by_label: dict[str, set[float]] = {}
    for optimizer in optimizers:
        if isinstance(optimizer, Optimizer):
            rates_by_label.setdefault(format_optimizer_label(optimizer), set()).add(optimizer.lr)
    return any(len(rates) > 1 for rates in rates_by_label.values())


def _get_varied_values(name: str, value: Any) -> list[Any] | None:
    """The values to try, or None if this setting is not varied."""
    if not isinstance(value, list | tuple | range | np.ndarray):
        return None
    if len(value[: MAX_RUNS + 1]) > MAX_RUNS:  # len() of the full range could overflow
        raise ValueError(f"{name} alone makes too many runs: the limit is {MAX_RUNS:,}. Give it fewer values.")
    if name in LIST_VALUED_SETTINGS and not any(isinstance(item, list | tuple | Mapping | None) for item in value):
        return None
    if not len(value):
        raise ValueError(f"{name} is an empty list, so there is nothing to compare. Give it at least one value.")
    if isinstance(value, np.ndarray):
        return list(value.tolist())
    return list(value)


def _find_options(arguments: dict[str, Any]) -> dict[str, list[Option]]:
    options = {}
    for name, argument in arguments.items():
        if name == "model" and isinstance(argument, Mapping):
            _get_varied_values(name, list(argument))
            options[name] = [(str(label), model) for label, model in argument.items()]
        elif values := _get_varied_values(name, argument):
            options[name] = [(format_value_label(name, value), value) for value in values]
    return options


def _format_variant_name(selected: dict[str, Option]) -> str:
    parts = []
    for name, (label, value) in selected.items():
        if name == "model" or isinstance(value, Component):
            parts.append(label)
        else:
            parts.append(f"{name}={label}")
    return ", ".join(parts)


def _is_number(name: str, value: Any) -> bool:
    """``train_last=0`` is shown as "all"."""
    return isinstance(value, int | float) and (name != "train_last" or value > 0)
