"""Assertions on what check_exercise prints and returns."""

import contextlib
import io

from mltoolkit.course import check_exercise


def run_check(lab, exercise, answer, seed):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        is_correct = bool(check_exercise(lab, exercise, answer, seed=seed))
    return is_correct, output.getvalue()


def assert_accepted(lab, exercise, answer, seeds=(0, 1)):
    for seed in seeds:
        assert run_check(lab, exercise, answer, seed) == (True, "Correct.\n")


def assert_rejected(lab, exercise, answer, expected_hint, seeds=(0, 1)):
    for seed in seeds:
        is_correct, output = run_check(lab, exercise, answer, seed)
        assert not is_correct
        assert expected_hint in output.partition("Hint: ")[2], output


def assert_not_done(lab, exercise, answer):
    assert run_check(lab, exercise, answer, 0) == (False, "This exercise is not done yet.\n")


def raise_not_implemented(*arguments):
    raise NotImplementedError
