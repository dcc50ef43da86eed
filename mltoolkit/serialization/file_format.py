"""Write and read the files of runs and comparisons. Writing uses the current format; reading migrates format 1."""

import platform
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from mltoolkit.data.dataset import SPLITS
from mltoolkit.engine.auto_selection import AutoSelection
from mltoolkit.engine.settings import Settings
from mltoolkit.serialization import schema
from mltoolkit.serialization.migrations import Tree, migrate_format_1
from mltoolkit.serialization.records import ComparisonRecord, RunRecord
from mltoolkit.serialization.values import UnknownClassError
from mltoolkit.storage.atomic_files import FilePath, rename_file
from mltoolkit.storage.swap_storage import SwapStorage
from mltoolkit.storage.tensor_file import FileError, compute_digest, read_tree, write_tree
from mltoolkit.training.history import History
from mltoolkit.utils.component import Component
from mltoolkit.utils.version import __version__

RESUME_SETTINGS = ("epochs", "max_steps", "worker_count")  # the stored settings that ``resume`` may change
LARGE_STATE_KEYS = {"slots", "carried", "last_weights"}  # their tensors are as large as the weights


class SupportsRunRecord(Protocol):
    def to_record(self, splits: Sequence[str]) -> RunRecord:
        """Return a record with the dataset's fingerprint and the ``saved_`` fields, with scores for ``splits``."""


def get_provenance() -> dict[str, Any]:
    """Return the versions, the thread count and the BLAS kernel, all of which affect floating-point rounding."""
    from threadpoolctl import threadpool_info

    blas: Any = next((pool for pool in threadpool_info() if pool["user_api"] == "blas"), {})
    return {
        "mltoolkit": __version__,
        "numpy": np.__version__,
        "pandas": pd.__version__,
        "python": platform.python_version(),
        "threads": blas.get("num_threads"),
        "kernel": blas.get("architecture"),
    }


def save_run(
    run: SupportsRunRecord,
    path: FilePath,
    *,
    model_only: bool = False,
    scores: bool = True,
    commit: Callable[[Path, Path], None] = rename_file,
) -> None:
    """Write ``run`` to ``path``. ``scores=False`` skips the evaluation; ``commit`` is passed to ``atomic_write``."""
    splits: Sequence[str] = ()
    if scores:
        splits = SPLITS
    record = run.to_record(splits)
    if model_only:
        settings = Settings(epochs=record.run_state.epochs)
        record.run_state = replace(record.run_state, unit_updates={})
        record = replace(record, settings=settings, training_history=History(), training_state=None)
    tree = schema.serialize_run(record)
    _store_selection(tree, record)
    metadata = {"run_id": _compute_run_id(tree), "status": record.run_state.status}
    write_tree(path, tree, metadata, commit)


def _compute_run_id(tree: Tree) -> str:
    """Digest a run at its current step. The result is equal for a rerun, and for a resumed run before it steps."""
    identity = {
        "model": {"network": tree["model"]["network"], "weights": tree["model"]["weights"]},
        "preprocessing": tree["preprocessing"],
        "fingerprint": tree["dataset"]["fingerprint"],
        "settings": {key: value for key, value in tree["settings"].items() if key not in RESUME_SETTINGS},
        "step_count": tree["progress"]["step_count"],
        "history": {name: column for name, column in tree["history"].items() if name != "seconds"},
        "is_resumable": tree["state"] is not None,
    }
    return compute_digest(identity)


def save_comparison(comparison: ComparisonRecord, path: FilePath) -> None:
    tree = schema.serialize_comparison(comparison, get_provenance())
    for run_tree, (_, _, run) in zip(tree["runs"], comparison.entries, strict=True):
        _store_selection(run_tree, run)
    write_tree(path, tree)


def _store_selection(tree: Tree, run: RunRecord) -> None:
    """The settings store the selection of ``train_only="auto"``, and "layer_selection" its candidates."""
    selection = run.settings.train_only
    if isinstance(selection, AutoSelection):
        tree["layer_selection"] = {
            "candidates": selection.columns,
            "flops": selection.flops,
            "full_run_flops": selection.full_run_flops,
        }


def _restore_selection(tree: Tree, run: RunRecord) -> None:
    if "layer_selection" in tree:
        node = tree["layer_selection"]
        fractions: Any = run.settings.train_only
        run.settings.train_only = AutoSelection(fractions, node["candidates"], node["flops"], node["full_run_flops"])


def read_record(path: FilePath, classes: Sequence[type], storage: SwapStorage | None) -> RunRecord | ComparisonRecord:
    """Read the record in a file. With ``storage``, the large tensors remain in the file."""
    tree, version = read_tree(path, storage, _is_large_tensor)
    try:
        if version == 1:
            tree = migrate_format_1(tree, [cls.__name__ for cls in classes if _has_no_constructor(cls)])
        if tree["kind"] == "run":
            run = schema.deserialize_run(tree, classes)
            _restore_selection(tree, run)
            return run
        comparison = schema.deserialize_comparison(tree, classes)
        for run_tree, (_, _, run) in zip(tree["runs"], comparison.entries, strict=True):
            _restore_selection(run_tree, run)
        return comparison
    except UnknownClassError as error:
        raise FileError(f"Cannot load {path}: {error}") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FileError(f"Cannot load {path}: its description is invalid: {error}") from error


def _has_no_constructor(cls: Any) -> bool:
    return cls.__init__ is Component.__init__


def _is_large_tensor(name: str) -> bool:
    """Whether the tensor ``name`` is a weight, or a part of the training state that is as large as the weights."""
    keys = name.split("/")
    if len(keys) == 1:  # a single run's weights have no path
        return True
    if keys[0] == "state":
        return not LARGE_STATE_KEYS.isdisjoint(keys)
    return re.match(r"runs/\d+/model/weights/", name) is not None
