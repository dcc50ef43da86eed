"""Generate Python code that trains runs again. Users' text enters it only as string literals."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from mltoolkit.data.bundled import DATASET_NAMES, load_dataset
from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.settings import Settings
from mltoolkit.results.dataset_info import DatasetInfo
from mltoolkit.results.retraining import (
    RetrainingError,
    check_initial_state,
    check_retrainable,
    get_retraining_settings,
    is_start_recorded,
)
from mltoolkit.results.run_protocol import RunLike
from mltoolkit.serialization.components import serialize_value
from mltoolkit.serialization.registry import CLASSES_BY_STORED_NAME

INDENT = "    "


class _ExpressionWriter:
    """Converts the nodes of serialization/values.py to expressions, and collects the imports that they need."""

    def __init__(self) -> None:
        self.imports = {"import mltoolkit as mt"}
        self.shared_layer_ids: set[int] = set()

    def format_value(self, value: Any) -> str:
        try:
            node = serialize_value(value)
        except TypeError as error:
            raise RetrainingError(str(error)) from error
        self.shared_layer_ids = set()
        self._format_node(node)  # the first pass finds the shared layers
        return self._format_node(node)

    def _format_node(self, node: Any) -> str:
        if isinstance(node, np.ndarray | np.generic):
            self.imports.add("import numpy as np")
            if isinstance(node, np.generic):
                return f"np.{node.dtype.type.__name__}({self._format_node(node.item())})"
            return f"np.array({self._format_node(node.tolist())}, {node.dtype.str!r})"
        if isinstance(node, float) and not math.isfinite(node):
            return f"float('{node}')"
        if isinstance(node, list):
            return f"[{', '.join(map(self._format_node, node))}]"
        if not isinstance(node, dict):
            return repr(node)
        if "tuple" in node:
            return f"tuple({self._format_node(node['tuple'])})"
        if "mapping" in node:
            items = [f"{self._format_node(key)}: {self._format_node(value)}" for key, value in node["mapping"]]
            return f"{{{', '.join(items)}}}"
        if "reference" in node:
            self.shared_layer_ids.add(node["reference"])
            return f"shared_{node['reference']}"
        return self._format_component(node)

    def _format_component(self, node: dict[str, Any]) -> str:
        if "custom_class" in node:
            raise RetrainingError(f"It uses the custom class {node['custom_class']}, whose source is not stored.")
        if node["class"] == "FunctionInitializer":
            raise RetrainingError(f"It uses the initializer {node['args'][0]!r}, whose source is not stored.")
        cls = CLASSES_BY_STORED_NAME[node["class"]]
        name = cls.__name__
        if name in sys.modules["mltoolkit"].__all__:
            name = f"mt.{name}"
        else:
            self.imports.add(f"from {cls.__module__} import {name}")
        arguments = [self._format_node(item) for item in node.get("layers") or node["args"]]
        if "layers" in node and node["class"] not in ("Sequential", "Residual"):
            keywords = self._format_node({"mapping": node["keywords"].items()})
            return _format_call(f"{name}.from_structure", [f"[{', '.join(arguments)}]", keywords])
        arguments += [f"{key}={self._format_node(value)}" for key, value in node["keywords"].items()]
        if "layers" in node:
            return _format_call(name, arguments)
        expression = f"{name}({', '.join(arguments)})"
        if node.get("id") in self.shared_layer_ids:
            return f"(shared_{node['id']} := {expression})"
        return expression


def _format_call(function_name: str, arguments: Sequence[str]) -> str:
    lines = "".join(f"\n{argument}," for argument in arguments)
    return f"{function_name}({_indent_lines(lines)}\n)"


def _indent_lines(code: str) -> str:
    return code.replace("\n", f"\n{INDENT}")


def generate_code(
    runs: Sequence[RunLike], is_comparison: bool, origin: DatasetInfo, fold_origins: Sequence[DatasetInfo]
) -> str:
    """Return code that assigns ``run``, or for a comparison the list ``runs``. Raise RetrainingError if none can."""
    if not runs:
        raise RetrainingError("No run was completed.")
    writer = _ExpressionWriter()
    fold_fingerprints = [fold.get_fingerprint() for fold in fold_origins]
    groups: list[tuple[list[str], list[RunLike]]] = []  # consecutive runs that differ only in lr and seed
    for run in runs:
        check_retrainable(run)
        data_expression = "data"
        if fold_origins:
            data_expression = f"folds[{fold_fingerprints.index(run.origin.get_fingerprint())}]"
        arguments = [writer.format_value(run.model.network), data_expression, *_format_settings(run, writer)]
        if not groups or groups[-1][0] != arguments:
            groups.append((arguments, []))
        groups[-1][1].append(run)

    bundled_data = _find_bundled_dataset(runs[0], origin, len(fold_origins))
    blocks = [_format_data_code(origin, bundled_data)]
    if fold_origins:
        blocks.append(f"folds = data.create_folds({len(fold_origins)})")
    if is_comparison:
        blocks.append("runs = []")
    for arguments, group_runs in groups:
        first_run = min(group_runs, key=lambda run: run.status == "diverged")
        data = first_run.origin.dataset
        if bundled_data is not None:
            data = _select_run_dataset(first_run, bundled_data, len(fold_origins))
        if data is not None:
            check_initial_state(first_run, first_run.origin.resolve_dataset(data))
        elif not is_start_recorded(first_run):
            raise RetrainingError("Checking its initial weights needs the samples. Use load(path, data=data).")
        blocks.append(_format_training_code(arguments, group_runs, is_comparison))
    imports = sorted(writer.imports, key=lambda line: (line.startswith("from"), line))
    return "\n\n".join(["\n".join(imports), *blocks]) + "\n"


def _format_settings(run: RunLike, writer: _ExpressionWriter) -> list[str]:
    """The keywords other than ``lr`` and ``seed`` whose values are not the defaults."""
    defaults = vars(Settings())
    keywords = []
    for name, value in vars(get_retraining_settings(run)).items():
        if name in ("lr", "seed", "callbacks"):
            continue
        if name in ("epochs", "batch_size") or value != defaults[name]:
            keywords.append(f"{name}={writer.format_value(value)}")
    return keywords


def _format_training_code(arguments: list[str], runs: Sequence[RunLike], is_comparison: bool) -> str:
    if not is_comparison:
        settings = runs[0].settings
        return "run = " + _format_call("mt.train", [*arguments, f"lr={settings.base_lr!r}", f"seed={settings.seed}"])
    pairs = [(run.settings.base_lr, run.settings.seed) for run in runs]
    call = _format_call("mt.train", [*arguments, "lr=lr", "seed=seed"])
    return _indent_lines(f"for lr, seed in {pairs!r}:\nrun = {call}\nruns.append(run)")


def _select_run_dataset(run: RunLike, data: Dataset, fold_count: int) -> Dataset:
    """``data``, or the fold of it that ``run`` was trained on."""
    if not fold_count:
        return data
    for fold in data.create_folds(fold_count):
        if fold.fingerprint == run.origin.get_fingerprint():
            return fold
    raise RetrainingError("The run's fold is not one of the dataset's.")


def _find_bundled_dataset(run: RunLike, origin: DatasetInfo, fold_count: int) -> Dataset | None:
    """The bundled dataset with default options, if it has the samples, split and preprocessing of ``run``."""
    if run.origin.name not in DATASET_NAMES:
        return None
    data = load_dataset(run.origin.name)
    if data.fingerprint != origin.get_fingerprint():
        return None
    try:
        check_initial_state(run, _select_run_dataset(run, data, fold_count))
    except RetrainingError:
        return None
    return data


def _format_data_code(origin: DatasetInfo, bundled_data: Dataset | None) -> str:
    assertion = f"assert data.fingerprint == {origin.get_fingerprint()!r}, 'data has other samples or splits'"
    if bundled_data is not None:
        return f"data = mt.load_dataset({bundled_data.name!r})\n{assertion}"
    return f"# First create `data` with the original samples and options, including scale= and layout=.\n{assertion}"
