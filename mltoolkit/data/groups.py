"""Convert the ``groups`` argument of ``Dataset`` to integer ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.columns import check_index_order, find_column
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.validation import check_type, format_names


def find_group_column(source: Array | pd.DataFrame, groups: Any) -> str | None:
    """The column that ``groups`` names, or None if ``groups`` is not a name."""
    if not isinstance(groups, str):
        return None
    if not isinstance(source, pd.DataFrame):
        raise ValueError(f"groups={groups!r} names a column, but x is an array. Pass one group id per sample.")
    name = find_column(list(source.columns), groups, "groups")
    if source.shape[1] == 1:
        raise ValueError(f"groups={groups!r} names the only column of x, which leaves no feature.")
    return name


def remove_group_role(roles: Mapping[str, str], columns: list[str], group_column: str) -> dict[str, str]:
    """``roles`` for ``columns`` without ``group_column``. Raise ValueError if it makes that column a feature."""
    check_type("roles", roles, Mapping, '{"zip": "category", "notes": "ignore"}')
    remaining_roles = {}
    for requested_name, role in roles.items():
        name = find_column(columns, requested_name, "roles")
        if name != group_column:
            remaining_roles[name] = role
        elif role != "ignore":
            raise ValueError(
                f"groups={name!r} excludes that column from the features, but roles gives it the role {role!r}. "
                f"To use it for both, pass groups=x[{name!r}]."
            )
    return remaining_roles


def encode_group_column(column: pd.Series, section_sizes: list[int]) -> Array:
    """The group ids of ``x``. ``column`` spans x, validation=(x, y) and test=(x, y), which must share no group."""
    group_ids = _factorize_groups(column.to_numpy())
    sections = np.repeat(np.arange(len(section_sizes)), section_sizes)
    _, first_indices = np.unique(group_ids, return_index=True)
    is_shared = sections != sections[first_indices][group_ids]
    if is_shared.any():
        raise ValueError(
            f"groups={column.name!r}: the group {format_names(column[is_shared].unique().tolist())} is in more than "
            "one of x, validation=(x, y) and test=(x, y). Keep each group in one of them, or remove groups=."
        )
    return group_ids[: section_sizes[0]]


def encode_group_array(groups: Any, x: Any, sample_count: int) -> Array:
    """The group ids of ``x``, given one label for each of its samples."""
    check_index_order(x, groups, "groups")
    if isinstance(groups, list | tuple) or np.ma.is_masked(groups):
        groups = pd.Series(groups)  # numpy would convert a NaN among strings to a string
    labels = np.asarray(groups)
    if labels.shape not in ((sample_count,), (sample_count, 1)):
        raise ValueError(
            f"groups must be a column name, or one id for each of the {sample_count:,} samples of x; "
            f"got shape {labels.shape}."
        )
    return _factorize_groups(labels.ravel())


def merge_groups(first_ids: Array, second_ids: Array) -> Array:
    """Group ids in which samples are together if either argument joins them: the connected components."""
    roots = np.arange(len(first_ids))
    neighbors = []
    for group_ids in first_ids, second_ids:
        _, first_indices, inverse = np.unique(group_ids, return_index=True, return_inverse=True)
        neighbors.append(first_indices[inverse])
    while True:
        previous_roots = roots.copy()
        for neighbor in neighbors:
            larger_roots = np.maximum(roots, roots[neighbor])
            smaller_roots = np.minimum(roots, roots[neighbor])
            np.minimum.at(roots, larger_roots, smaller_roots)
            roots = roots[roots]
        if np.array_equal(roots, previous_roots):
            return roots


def _factorize_groups(labels: Array) -> Array:
    group_ids, _ = pd.factorize(labels)
    missing_indices = np.flatnonzero(group_ids < 0)
    if len(missing_indices):
        raise ValueError(
            f"groups is missing for {len(missing_indices):,} samples, first in row {missing_indices[0]} (zero-based). "
            "Assign them a group, or drop them."
        )
    return group_ids
