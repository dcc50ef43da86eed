"""The checks of lab 1: baselines, capped targets and the variance between splits."""

from collections.abc import Callable

import numpy as np
from numpy.random import RandomState

from mltoolkit.course.exercises.result_comparison import check_result
from mltoolkit.data.bundled import load_dataset
from mltoolkit.data.dataset import Dataset
from mltoolkit.experiments.train import train
from mltoolkit.nn.architectures import mlp


def _create_dataset(rng: RandomState) -> Dataset:
    """A regression dataset whose skewed targets are multiples of 0.5, so that many are tied."""
    sample_count = rng.randint(150, 300)
    targets = np.round(rng.gamma(2, 4, sample_count)) / 2
    return Dataset(rng.standard_normal((sample_count, 2)), targets)


def check_baseline_mae(answer: Callable[[Dataset], float], rng: RandomState) -> None:
    for _ in range(4):
        data = _create_dataset(rng)
        train_y = data.train.y
        test_y = data.test.y
        errors = test_y - train_y.mean()
        mistakes = {
            "Predict the mean of the training targets, not of the test targets.": np.abs(test_y - test_y.mean()).mean(),
            "Measure the errors on the test split.": np.abs(train_y - train_y.mean()).mean(),
            "Take each error's absolute value before the mean.": abs(errors.mean()),
            "Errors of opposite sign cancel. Take their absolute values.": errors.mean(),
            "That is the MSE. The MAE uses absolute values.": np.square(errors).mean(),
            "Divide the sum by the number of test samples.": np.abs(errors).sum(),
        }
        subject = f"For a random dataset with a mean training target of {train_y.mean():.2f}, your MAE"
        hint = "Use the argument data: compare each of data.test.y with the mean of data.train.y."
        check_result(subject, answer(data), np.abs(errors).mean(), hint, mistakes)


def check_capped_fraction(answer: Callable[[Dataset, float], float], rng: RandomState) -> None:
    for _ in range(5):
        data = _create_dataset(rng)
        cap = float(rng.choice(data.train.y))
        is_capped = data.train.y >= cap
        mistakes = {
            "Use the training split, not the test split.": (data.test.y >= cap).mean(),
            "Use the training split, not the validation split.": (data.validation.y >= cap).mean(),
            "Include the targets that equal cap.": (data.train.y > cap).mean(),
            "Include the targets above cap.": (data.train.y == cap).mean(),
            "Divide the count by the number of training samples.": is_capped.sum(),
            "Return a fraction from 0 to 1, not a percentage.": 100 * is_capped.mean(),
        }
        subject = f"For {len(is_capped)} random training targets and cap={cap}, your fraction"
        hint = "Compare data.train.y with cap. The mean of a boolean array is the fraction of true values."
        check_result(subject, answer(data, cap), is_capped.mean(), hint, mistakes)


def check_test_mae(answer: Callable[[int, int], float], rng: RandomState) -> None:
    model = mlp(64, 64)
    default_data = load_dataset("boston")
    for epochs in 2, 3:
        seed = rng.randint(1, 1000)
        actual = answer(seed, epochs)
        data = load_dataset("boston", seed=seed)
        run = train(model, data, epochs=epochs, progress=False)
        seeded_run = train(model, data, epochs=epochs, seed=seed, progress=False)
        default_split_run = train(model, default_data, epochs=epochs, seed=seed, progress=False)
        mistakes = {
            "Pass split_seed to load_dataset, not to train.": default_split_run.evaluate()["mae"],
            "Pass split_seed to load_dataset only, so that the initial weights stay the same.": (
                seeded_run.evaluate()["mae"]
            ),
            "Evaluate on the test split, not the validation split.": run.evaluate("validation")["mae"],
            "Evaluate on the test split, not the training split.": run.evaluate("train")["mae"],
            'That is the RMSE. Select the metric "mae".': run.evaluate()["rmse"],
        }
        subject = f"For split_seed={seed} and epochs={epochs}, your MAE"
        hint = 'Pass split_seed to load_dataset and epochs to train, and return the "mae" of run.evaluate().'
        check_result(subject, actual, run.evaluate()["mae"], hint, mistakes)


CHECKS = {1: check_baseline_mae, 2: check_capped_fraction, 3: check_test_mae}
