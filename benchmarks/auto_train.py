"""Measure auto_train against scikit-learn: python benchmarks/auto_train.py {tables,boston}"""

import argparse
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, root_mean_squared_error

import mltoolkit as mt
from mltoolkit.experiments.auto_train import auto_train

BUNDLED_TABLES = ("iris", "wine", "breast_cancer", "penguins", "boston", "california")
BOSTON_SPLIT_COUNT = 20
BOSTON_TRAINING_SAMPLES = 455


def iter_tables() -> Iterator[mt.Dataset]:
    """Yield the bundled tables, and two tables whose noisy labels follow a logistic model."""
    for name in BUNDLED_TABLES:
        yield mt.load_dataset(name)
    rng = np.random.RandomState(0)
    for sample_count in 2000, 10_000:
        x = rng.randn(sample_count, 30)
        x[:, 15:] = x[:, 15:] > 0.5
        logits = x @ rng.normal(scale=0.3, size=30) - 1
        data = mt.Dataset(x, logits + rng.logistic(size=sample_count) > 0)
        data.name = f"noisy_{sample_count}"
        yield data


def measure_tables() -> None:
    """Print the test accuracy or the test RMSE of each model."""
    records = []
    for data in iter_tables():
        score = root_mean_squared_error
        baselines = {"linear": Ridge(), "boosting": HistGradientBoostingRegressor(random_state=0)}
        if data.task == "classification":
            score = accuracy_score
            baselines = {"linear": LogisticRegression(), "boosting": HistGradientBoostingClassifier(random_state=0)}
        start_time = time.perf_counter()
        run = auto_train(data, progress=False)
        record = {"table": data.name, "test samples": len(data.test), "seconds": time.perf_counter() - start_time}
        record["auto_train"] = score(data.test.y, run.predict(data.test.x))
        features = data.inputs.transform(data.encoded, np.float64)
        for name, estimator in baselines.items():
            estimator.fit(features[data.train.rows], data.train.y)
            record[name] = score(data.test.y, estimator.predict(features[data.test.rows]))
        records.append(record)
    print(pd.DataFrame(records).round(3).to_string(index=False))


def measure_boston() -> None:
    """Print the test RMSE on the splits of Hernández-Lobato and Adams (2015), with all 13 features."""
    table = mt.load_dataset("boston", include_b=True, validation=0, test=0).train
    source_order = np.argsort(table.rows)
    x = np.asarray(table.x, float)[source_order]
    y = table.y[source_order]
    rng = np.random.RandomState(1)
    records = []
    for _ in range(BOSTON_SPLIT_COUNT):
        train_indices, test_indices = np.split(rng.permutation(len(y)), [BOSTON_TRAINING_SAMPLES])
        start_time = time.perf_counter()
        run = auto_train(mt.Dataset(x[train_indices], y[train_indices], validation=0, test=0), progress=False)
        record = {"seconds": time.perf_counter() - start_time}
        boosting = HistGradientBoostingRegressor(random_state=0).fit(x[train_indices], y[train_indices])
        for name, model in ("auto_train", run), ("boosting", boosting):
            record[name] = root_mean_squared_error(y[test_indices], model.predict(x[test_indices]))
        records.append(record)
    print(pd.DataFrame(records).agg(["mean", "sem", "max"]).round(3))


if __name__ == "__main__":
    benchmarks = {"tables": measure_tables, "boston": measure_boston}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    benchmarks[parser.parse_args().benchmark]()
