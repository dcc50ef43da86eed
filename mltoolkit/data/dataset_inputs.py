"""Validate and convert the ``x``, ``y``, ``validation`` and ``test`` arguments of ``Dataset``."""

import math
import mmap
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from mltoolkit.data.columns import check_index_order, convert_to_array_or_frame
from mltoolkit.data.image_array import ImageArray
from mltoolkit.data.image_files import is_image_path
from mltoolkit.data.targets import LabelEncoder, align_target_columns, convert_targets
from mltoolkit.data.task_selection import LabelEncoders
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import format_names


def check_target_not_in_features(x: Any, y: Any, roles: Any) -> None:
    """Raise ValueError if a column of ``y`` is also a column of ``x``, unless ``roles`` names it."""
    if not isinstance(x, pd.DataFrame) or not isinstance(y, pd.Series | pd.DataFrame):
        return
    for name, target in pd.DataFrame(y).items():
        has_role = isinstance(roles, Mapping) and name in roles
        if name in x and not has_role and x[name].equals(target):
            raise ValueError(
                f"The target {name!r} is also a column of x, so the model would only copy it. Pass "
                f'x.drop(columns={name!r}), or roles={{{name!r}: "number"}} if that is intended.'
            )


def is_reconstruction(x: Any, y: Any) -> bool:
    """Whether ``y`` equals ``x`` and has several values for each sample, as for an autoencoder."""
    shape = getattr(x, "shape", ())
    if math.prod(shape[1:]) < 2 or getattr(y, "shape", ()) != shape:
        return False
    if isinstance(x, pd.DataFrame):
        return x.equals(y)
    return x is y or np.array_equal(x, y)


def convert_samples(x: Any, y: Any, is_image_dataset: bool = False) -> tuple[Array | pd.DataFrame, Array, list[str]]:
    """Return the features, the targets and the target names. Raise ValueError if ``x`` and ``y`` are misaligned."""
    check_index_order(x, y)
    if not is_image_dataset:
        x = _convert_features(x)
    y, target_names = convert_targets(y)
    if len(y) != len(x):
        raise ValueError(f"x is shaped {x.shape} and y {y.shape}. They must have the same number of samples.")
    return x, y, target_names


def append_held_out_samples(
    x: Any, y: Array, target_names: list[str], argument: Any, split_name: str
) -> tuple[Array | pd.DataFrame, Array, Any]:
    """Append the samples of ``argument``, if it is a pair (x, y). Also return the fraction of x that it holds out.

    Raise ValueError if they have other columns or shapes.
    """
    if not isinstance(argument, tuple | list):
        return x, y, argument
    if len(argument) != 2:
        raise ValueError(
            f"{split_name} must be a fraction or a pair (x, y); got {len(argument)} items. To weight its samples, "
            "add a column of weights to each x, and pass its name as sample_weight."
        )
    held_out_x, held_out_y, held_out_names = convert_samples(argument[0], argument[1], isinstance(x, ImageArray))
    held_out_y = align_target_columns(held_out_y, held_out_names, target_names)
    has_same_columns = set(getattr(x, "columns", ())) == set(getattr(held_out_x, "columns", ()))
    has_same_shapes = x.shape[1:] == held_out_x.shape[1:] and y.shape[1:] == held_out_y.shape[1:]
    if not has_same_columns or not has_same_shapes:
        raise ValueError(
            f"{split_name}=(x, y) must have the same columns as x and y; "
            f"got shapes {held_out_x.shape} and {held_out_y.shape} "
            f"for {split_name}, and {x.shape} and {y.shape} for x and y."
        )
    if y.dtype != held_out_y.dtype:
        y = y.astype(object)  # numpy would convert numbers to strings
    if isinstance(x, pd.DataFrame):
        return pd.concat([x, pd.DataFrame(held_out_x)]), np.concatenate([y, held_out_y]), 0
    if isinstance(x, ImageArray) and isinstance(held_out_x, ImageArray):
        images = replace(x, indices=np.concatenate([x.indices, held_out_x.indices]))
        return cast(Array, images), np.concatenate([y, held_out_y]), 0
    return np.concatenate([x, held_out_x]), np.concatenate([y, held_out_y]), 0


def append_held_out_targets(y: Array, held_out_y: Array, label_encoder: LabelEncoders | None, split_name: str) -> Array:
    """Concatenate the targets. Raise ValueError if ``held_out_y`` does not fit the task that ``y`` defines."""
    if not len(held_out_y):
        return y
    if label_encoder is None:
        if y.dtype.kind in "biuf" and held_out_y.dtype.kind not in "biuf":
            values = format_names(pd.unique(held_out_y.ravel()).tolist())
            raise ValueError(f"y is numeric, so the targets in {split_name}=(x, y) must be numbers too; got {values}.")
        return np.concatenate([y, held_out_y])
    if not isinstance(label_encoder, LabelEncoder) or label_encoder.is_soft:
        label_encoder.encode_targets(held_out_y)  # validates them
        return np.concatenate([y, held_out_y])
    if y.ndim == 1:
        known_labels = set(label_encoder.labels.tolist())
        unknown_labels = [label for label in pd.unique(held_out_y).tolist() if label not in known_labels]
        if unknown_labels:
            raise ValueError(
                f"{split_name}=(x, y) has the label {format_names(unknown_labels)}, "
                "which is not among the classes of y: "
                f"{format_names(label_encoder.labels.tolist())}. Correct or drop those samples, or pass "
                'task="regression" if the target is continuous.'
            )
    held_out_labels = label_encoder.inverse_transform(label_encoder.encode_targets(held_out_y))
    return np.concatenate([y, held_out_labels.astype(y.dtype)])


def _convert_features(x: Any) -> Array | pd.DataFrame:
    """Convert ``x`` to an array or a DataFrame. A mutable array is copied, so that the caller may modify it later."""
    if _is_image_path_list(x):
        raise ValueError(
            "x contains paths of image files, which Dataset does not read. "
            "Move the files into a subdirectory for each class, and use mt.read_images(directory)."
        )
    x = convert_to_array_or_frame(x)
    if 0 in x.shape:
        raise ValueError(f"x is empty: its shape is {x.shape}. Check the code that loads or filters it.")
    if isinstance(x, pd.DataFrame):
        return x  # assign_roles copies the columns in use
    if not _can_share_memory(x):
        x = np.array(x, order="C")
    if x.ndim == 1:
        return x[:, None]
    return x


def _is_image_path_list(x: Any) -> bool:
    """Whether ``x`` has one axis, and its first item is the path of an existing image file."""
    if not isinstance(x, list | tuple | pd.Series | np.ndarray) or getattr(x, "ndim", 1) != 1:
        return False
    first_item = next(iter(x), None)
    return isinstance(first_item, str | os.PathLike) and is_image_path(Path(first_item)) and os.path.isfile(first_item)


def _can_share_memory(x: Array) -> bool:
    """Whether ``x`` is a view of immutable bytes or of a memory-mapped file. A read-only flag is not enough."""
    owner: Any = x
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        return isinstance(x, np.memmap) or not x.flags.writeable
    return isinstance(owner, bytes) and not x.flags.writeable
