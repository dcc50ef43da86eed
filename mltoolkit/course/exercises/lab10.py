"""Checks for lab 10: table files."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.course.exercises import WrongAnswerError, format_value
from mltoolkit.data.dataset import Dataset

COLUMN_NAMES = ["length", "width", "depth", "mass"]


def create_table(rng: np.random.RandomState) -> pd.DataFrame:
    """A table of independent numeric columns, in random order."""
    return pd.DataFrame(rng.uniform(10, 90, (40, 4)).round(2), columns=rng.permutation(COLUMN_NAMES).tolist())


def check_excluded_column(answer: Any, rng: np.random.RandomState) -> None:
    for target_index in range(3):
        table = create_table(rng)
        target = COLUMN_NAMES[target_index]
        excluded_column = COLUMN_NAMES[target_index + 1]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "table.csv")
            table.to_csv(path, index=False)
            data = answer(str(path), target, excluded_column)
        prefix = f"For target={target!r} and excluded_column={excluded_column!r},"
        if not isinstance(data, Dataset):
            observation = f"{prefix} your function returned a {type(data).__name__}."
            raise WrongAnswerError(observation, "Return the result of mt.read_table.")
        features = list(pd.DataFrame(data.train.x).columns)
        observation = f"{prefix} your dataset has the features {features}."
        if target in features or not np.isin(data.train.y, table[target]).all():
            raise WrongAnswerError(observation, "The dataset predicts another column. Pass target to mt.read_table.")
        if excluded_column in features:
            raise WrongAnswerError(observation, 'Give excluded_column the role "ignore", with roles=.')
        if set(features) != set(COLUMN_NAMES) - {target, excluded_column}:
            raise WrongAnswerError(observation, "Keep every other column of the file at path as a feature.")


def check_leaking_column(answer: Any, rng: np.random.RandomState) -> None:
    for target in COLUMN_NAMES[:3]:
        table = create_table(rng)
        passed_table = table.copy()
        result = answer(passed_table, target)
        if not passed_table.equals(table):
            observation = f"Your function modified table, which now has the columns {list(passed_table)}."
            raise WrongAnswerError(observation, "Return a copy, as table.assign does.")
        if not isinstance(result, pd.DataFrame):
            observation = f"Your function returned a {type(result).__name__}."
            raise WrongAnswerError(observation, "Return the entire DataFrame, with the new column.")
        new_columns = [name for name in result if name not in table]
        if len(new_columns) != 1 or not result.drop(columns=new_columns).equals(table):
            observation = f"For the columns {list(table)}, your function returned the columns {list(result)}."
            raise WrongAnswerError(observation, "Keep the existing columns unchanged, and add one with a new name.")
        values = result[new_columns[0]]
        if not pd.api.types.is_numeric_dtype(values) or values.nunique() < 2:
            observation = f"The new column is {format_value(values.to_numpy())}."
            raise WrongAnswerError(observation, "The column must be numeric, and vary with the target.")
        correlation = values.corr(table[target])
        if not abs(correlation) > 0.99:
            observation = f"For target={target!r}, the new column's correlation with the target is {correlation:.2f}."
            raise WrongAnswerError(observation, "Compute it as a linear function of table[target].")


CHECKS = {1: check_excluded_column, 2: check_leaking_column}
