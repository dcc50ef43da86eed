"""Choose the task of a dataset, and the encoder of its labels."""

import numpy as np
import pandas as pd

from mltoolkit.data.integer_targets import MAX_INFERRED_CLASS_COUNT
from mltoolkit.data.label_arrays import MultiLabelEncoder, StepLabelEncoder, find_labels, is_binary
from mltoolkit.data.target_shapes import TargetShape
from mltoolkit.data.targets import LabelEncoder, infer_task, is_distribution
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_choice

TASK_NAMES = ("regression", "classification", "multilabel", "sequence_labeling")
LabelEncoders = LabelEncoder | MultiLabelEncoder | StepLabelEncoder
Features = Array | pd.DataFrame


def select_task(x: Features, y: Array, task: str | None, is_reconstruction: bool) -> tuple[str, str]:
    """Return the task and the reason for it. ``task`` is the user's argument, and ``is_reconstruction`` is y = x."""
    if task is not None:
        check_choice("task", task, TASK_NAMES)
        if task == "classification" and _has_step_axis(x, y) and _holds_labels(y) and not is_distribution(y):
            return "sequence_labeling", "a label for each step"
        return task, "as asked"
    if is_reconstruction and y.ndim > 1:
        return "regression", "y equals x"
    task, reason = infer_task(y)
    if task == "regression" and _has_step_axis(x, y):
        if y.dtype.kind not in "biuf":
            return "sequence_labeling", "a text label for each step"
        is_sequence = x.ndim == 3 or (isinstance(x, np.ndarray) and x.dtype.kind in "iu")
        if is_sequence and y.dtype.kind in "iu" and len(pd.unique(y.ravel())) <= MAX_INFERRED_CLASS_COUNT:
            raise ValueError(
                f"y has an integer for each of the {y.shape[1]} steps of x, which could be a class id or a "
                'measurement. Pass task="classification" or task="regression".'
            )
    return task, reason


def fit_label_encoder(y: Array, names: list[str], task: str, target_shape: TargetShape | None) -> LabelEncoders | None:
    """Return None for regression."""
    if task == "classification":
        return LabelEncoder.fit(y, names)
    if task == "multilabel":
        return MultiLabelEncoder.fit(y, names, target_shape)
    if task == "sequence_labeling":
        if y.ndim != 2 or not _holds_labels(y):
            raise ValueError(f"task={task!r} needs labels shaped (samples, steps); got {y.dtype} shaped {y.shape}.")
        return StepLabelEncoder(names, find_labels(y), y.shape[1])
    return None


def _has_step_axis(x: Features, y: Array) -> bool:
    """Whether the columns of ``y`` could be the steps of the sequences or token ids in ``x``."""
    if y.ndim != 2 or isinstance(x, pd.DataFrame) or y.shape[1] not in x.shape[1:]:
        return False
    return x.ndim == 3 or (x.ndim == 2 and (x.dtype.kind in "iu" or not is_binary(y)) and _holds_labels(x))


def _holds_labels(y: Array) -> bool:
    return y.dtype.kind != "f" or bool((y == np.round(y)).all())
