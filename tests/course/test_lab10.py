import pandas as pd
import pytest
from answer_assertions import assert_accepted, assert_rejected

import mltoolkit as mt


def read_with_pandas(path, target, column):
    table = pd.read_csv(path)
    return mt.Dataset(table.drop(columns=[target, column]), table[target])


def add_column_in_place(table, target):
    table["food"] = 2 * table[target]
    return table


CORRECT_ANSWERS = [
    (1, lambda path, target, column: mt.read_table(path, target=target, roles={column: "ignore"})),
    (1, read_with_pandas),
    (2, lambda table, target: table.assign(food=0.1 * table[target])),
    (2, lambda table, target: pd.concat([(5 - table[target]).rename("deficit"), table], axis=1)),
]
WRONG_ANSWERS = [
    (1, lambda path, target, column: mt.read_table(path, target=target), '"ignore"'),
    (1, lambda path, target, column: mt.read_table(path, target=column, roles={target: "ignore"}), "Pass target"),
    (1, lambda path, target, column: pd.read_csv(path).drop(columns=column), "mt.read_table"),
    (2, add_column_in_place, "Return a copy"),
    (2, lambda table, target: 0.1 * table[target], "entire DataFrame"),
    (2, lambda table, target: table.assign(**{target: 0.1 * table[target]}), "new name"),
    (2, lambda table, target: table.assign(food=table[target].mean()), "vary with the target"),
    (2, lambda table, target: table.assign(food=0.1 * table["length"]), "linear function"),
]


@pytest.mark.parametrize(("exercise", "answer"), CORRECT_ANSWERS)
def test_correct_answer_is_accepted(exercise, answer):
    assert_accepted(10, exercise, answer)


@pytest.mark.parametrize(("exercise", "answer", "expected_hint"), WRONG_ANSWERS)
def test_wrong_answer_is_rejected_with_matching_hint(exercise, answer, expected_hint):
    assert_rejected(10, exercise, answer, expected_hint)
