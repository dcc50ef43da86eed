"""Time other model shapes and other entry points against the usual tool for each: python benchmarks/workloads.py"""

import io
import pickle
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import print_machine_info, print_timings, time_interleaved
from training import benchmark_mlp

import mltoolkit as mt

RNG = np.random.RandomState(0)
SKLEARN_SCRIPT = """
import sys
import pandas
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale

table = pandas.read_csv(sys.argv[1])
y = table.pop("y")
train_count = len(y) * 65 // 100
MLPRegressor(hidden_layer_sizes=(32,), batch_size=32, max_iter=10).fit(scale(table[:train_count]), y[:train_count])
"""


def generate_table(sample_count, feature_count, class_count=None):
    """Return random features and a target: random labels if ``class_count`` is set, and x0² otherwise."""
    x = pd.DataFrame(RNG.standard_normal((sample_count, feature_count)).round(4)).add_prefix("x")
    if class_count is None:
        return x, pd.Series(x["x0"] ** 2, name="y")
    return x, pd.Series(RNG.randint(class_count, size=sample_count), name="y")


def build_sklearn_pipeline(epochs):
    return make_pipeline(StandardScaler(), MLPClassifier((64,), batch_size=32, max_iter=epochs, n_iter_no_change=99))


def run_python(*arguments):
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def call_repeatedly(function, call_count):
    return [function() for _ in range(call_count)]


def compare_timings(workload, function, peer_name, peer_function, call_count=1, round_count=3):
    """Print the seconds per call of both functions. Each round times ``call_count`` consecutive calls."""
    implementations = {
        "mltoolkit": partial(call_repeatedly, function, call_count),
        peer_name: partial(call_repeatedly, peer_function, call_count),
    }
    seconds_by_name = time_interleaved(implementations, round_count, pause_seconds=0.15)
    print_timings(workload, {name: seconds / call_count for name, seconds in seconds_by_name.items()})


def benchmark_model_shapes():
    small = mt.Dataset(*generate_table(1500, 20))
    large = mt.Dataset(*generate_table(15_000, 20))
    benchmark_mlp("batch 1", small, (32,), epochs=2, batch_size=1, round_count=3)
    benchmark_mlp("full batch, small", small, (64, 64), epochs=200, batch_size=len(small.train), round_count=3)
    benchmark_mlp("full batch, large", large, (64, 64), epochs=40, batch_size=len(large.train), round_count=3)
    benchmark_mlp("wide", small, (1024, 1024), epochs=2, batch_size=64, round_count=3)
    benchmark_mlp("deep", small, (32,) * 20, epochs=5, batch_size=32, round_count=3)
    many_classes = mt.Dataset(*generate_table(15_000, 20, class_count=1000), task="classification")
    benchmark_mlp("1,000 classes", many_classes, (64,), epochs=2, batch_size=32, round_count=3)
    many_features = mt.Dataset(*generate_table(3000, 2000, class_count=3))
    benchmark_mlp("2,000 features", many_features, (32,), epochs=5, batch_size=32, round_count=3)


def benchmark_prediction(run, estimator, pipeline, x):
    for batch_name, x_batch, call_count in ("one sample", x[:1], 200), (f"{len(x)} samples", x, 20):
        for method_name, model in ("Run.predict", run), ("Classifier.predict", estimator):
            predict = partial(model.predict, x_batch)
            peer_predict = partial(pipeline.predict, x_batch)
            compare_timings(f"{method_name}, {batch_name}", predict, "scikit-learn", peer_predict, call_count)


def benchmark_step(data, x_batch, y_batch):
    trainer = mt.Trainer(mt.mlp(64), data)
    peer_classifier = build_sklearn_pipeline(epochs=1)[-1]
    step = partial(trainer.step, x_batch, y_batch)
    peer_step = partial(peer_classifier.partial_fit, x_batch, y_batch, classes=[0, 1, 2])
    compare_timings("step", step, "partial_fit", peer_step, call_count=200)


def benchmark_serialization(run, pipeline, output_directory):
    run_path = output_directory / "run"
    pickle_path = output_directory / "pickled"

    def save_pickle():
        pickle_path.write_bytes(pickle.dumps(pipeline))

    def load_pickle():
        return pickle.loads(pickle_path.read_bytes())

    compare_timings("save", partial(run.save, run_path), "pickle", save_pickle, call_count=5)
    compare_timings("load", partial(mt.load, run_path), "pickle", load_pickle, call_count=5)


def benchmark_plotting(run):
    def plot_with_mltoolkit():
        run.plot().figure.savefig(io.BytesIO())

    def plot_with_pandas():
        figure = Figure(layout="constrained")
        run.history.plot("epoch", ["loss", "val_loss"], logy=True, ax=figure.add_subplot())
        figure.savefig(io.BytesIO())

    compare_timings("plot", plot_with_mltoolkit, "pandas", plot_with_pandas)


def benchmark_csv_input(row_count, output_directory):
    csv_path = output_directory / "table.csv"
    pd.concat(generate_table(row_count, 20), axis=1).to_csv(csv_path, index=False)
    read_table = partial(mt.read_table, csv_path, "y")
    compare_timings(f"read_table, {row_count} rows", read_table, "read_csv", partial(pd.read_csv, csv_path))

    train_options = ["--target", "y", "--epochs", "10", "--out", output_directory / "run"]
    run_command = partial(run_python, "-m", "mltoolkit", "train", csv_path, *train_options)
    run_script = partial(run_python, "-c", SKLEARN_SCRIPT, csv_path)
    workload = f"the train command, {row_count} rows"
    compare_timings(workload, run_command, "a scikit-learn script", run_script, round_count=2)


def benchmark_entry_points(sample_count, output_directory):
    x, y = generate_table(sample_count, 20, class_count=3)
    estimator = mt.Classifier(hidden=(64,), epochs=10)
    pipeline = build_sklearn_pipeline(epochs=10)
    workload = f"Classifier.fit, {sample_count} samples"
    compare_timings(workload, partial(estimator.fit, x, y), "scikit-learn", partial(pipeline.fit, x, y))

    data = mt.Dataset(x, y)
    run = mt.train(mt.mlp(64), data, epochs=10)
    benchmark_prediction(run, estimator, pipeline, x)
    benchmark_step(data, x[:32].to_numpy(), y[:32].to_numpy())
    benchmark_serialization(run, pipeline, output_directory)
    benchmark_plotting(run)
    benchmark_csv_input(10 * sample_count, output_directory)


def benchmark_import():
    import_mltoolkit = partial(run_python, "-c", "import mltoolkit")
    import_sklearn = partial(run_python, "-c", "import sklearn.neural_network")
    compare_timings("import", import_mltoolkit, "scikit-learn", import_sklearn)


if __name__ == "__main__":
    print_machine_info()
    warnings.simplefilter("ignore")
    benchmark_model_shapes()
    with tempfile.TemporaryDirectory() as output_directory:
        for sample_count in 1000, 10_000:
            benchmark_entry_points(sample_count, Path(output_directory))
    benchmark_import()
