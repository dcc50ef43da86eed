"""The contents of a file, as plain records. ``Run``, ``Comparison`` and ``DatasetInfo`` add the behavior."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mltoolkit.data.dataset import Dataset
from mltoolkit.engine.settings import Settings
from mltoolkit.models.model import Model
from mltoolkit.training.history import History, RunState
from mltoolkit.utils.arrays import Array


@dataclass
class DatasetRecord:
    """Identifies the dataset of a result. A file stores no samples."""

    name: str
    units: str
    metric: str
    sample_counts: dict[str, int]  # the sample count of each split
    fingerprint: str = ""  # empty until it is needed for saving
    dataset: Dataset | None = None  # never saved
    moved_indices: Array | None = None  # the held-out samples that fine-tuning moved to the training split
    is_format_1: bool = False  # whether the split and the column roles may be those of release 0.1.0


@dataclass(repr=False, eq=False)
class RunRecord:
    """One run. The ``saved_`` fields hold values that cannot be recomputed after loading."""

    model: Model
    origin: DatasetRecord
    settings: Settings
    run_state: RunState
    training_history: History
    stack_index: int  # the run's index on the run axis of training_history
    trainable_summary: str  # the sentence that reports which parameters were trained
    training_state: dict[str, Any] | None = None  # the input of ``resume``; the engine defines its keys
    saved_scores: dict[str, dict[str, float]] = field(default_factory=dict)  # split → metric → value
    saved_memory_bytes: int | None = None
    saved_provenance: dict[str, Any] | None = None


@dataclass(repr=False, eq=False)
class ComparisonRecord:
    entries: Sequence[tuple[str, dict[str, Any], RunRecord]]  # variant name, labels of its settings, run
    origin: DatasetRecord
    planned_run_count: int
    requested_target: float | None  # the ``target`` argument of ``compare``
    timed: bool
    saved_baselines: pd.DataFrame | None = None
    saved_pairwise: pd.DataFrame | None = None
    fold_origins: Sequence[DatasetRecord] = ()  # with ``folds``; the label "fold" of an entry is an index into it
