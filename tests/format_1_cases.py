"""The runs behind tests/fixtures/format-1/. Only release 0.1.0 (commit f77d6bd) can write those files:

    PYTHONPATH=<checkout of f77d6bd> python tests/format_1_cases.py

For each case, expected.npz holds that release's predictions, and its weights after resuming to RESUMED_EPOCHS.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import mltoolkit as mt

DIRECTORY = Path(__file__).parent / "fixtures" / "format-1"
SAVED_EPOCHS = 2
RESUMED_EPOCHS = 4


def create_array_dataset(shape, copy_count=1, **options):
    x = np.random.RandomState(0).standard_normal((80, *shape))
    x = np.concatenate([x] * copy_count)
    return mt.Dataset(x, x.reshape(len(x), -1)[:, 0] > 0, **options)


def create_table_dataset():
    rng = np.random.RandomState(0)
    x = pd.DataFrame({"area": rng.lognormal(4, 1, 90), "town": rng.choice(["east", "west", "north"], 90)})
    x["sold_at"] = 1.75e9 + rng.uniform(0, 3e5, 90)
    y = pd.Series(np.log(x["area"]) + (x["town"] == "east"), name="price")
    x.loc[::11, "area"] = np.nan
    return mt.Dataset(x, y)


def create_text_dataset():
    return mt.TextDataset("a rose is a rose is a rose, and a thorn is a thorn. " * 8, context=8)


def create_signal_network():
    return mt.Sequential(mt.Conv1d(3, 3), mt.BatchNorm(), mt.ReLU(), mt.GlobalAvgPool(), mt.Dense())


def load_california():
    """Python parses the numbers, because the last bit of pandas' float parser depends on its version."""
    table = pd.read_csv(Path(__file__).parents[1] / "datasets" / "california.csv.gz", dtype=str).map(float)
    return mt.Dataset(table.drop(columns="MedHouseVal"), table["MedHouseVal"])


def load_iris():
    return mt.load_dataset("iris")


# name → (model, dataset factory, settings)
CASES = {
    "gpt": (mt.gpt(8, layers=1, heads=2, dropout=0.1), create_text_dataset, {"optimizer": mt.SGD(0.05)}),
    "resnet": (mt.resnet(2, 4), lambda: create_array_dataset((1, 6, 6)), {"optimizer": mt.SGD(0.05, 0.9)}),
    "lstm": (mt.Sequential(mt.LSTM(4), mt.Dense()), lambda: create_array_dataset((5, 3)), {"clip": 1.0}),
    "conv1d": (create_signal_network(), lambda: create_array_dataset((2, 12)), {"optimizer": mt.SGD(0.05)}),
    "conv1d_ntf": (
        create_signal_network(),
        lambda: create_array_dataset((6, 5), layout="NTF"),
        {"optimizer": mt.SGD(0.05)},
    ),
    "regression": (mt.mlp(6), create_table_dataset, {"patience": 9, "schedule": mt.CosineDecay(4), "loss": mt.Huber()}),
    "boston": (mt.mlp(4), lambda: mt.load_dataset("boston"), {"skip": mt.SkipUpdates(rate=0.5), "max_steps": 15}),
    "california": (mt.mlp(4), load_california, {"batch_size": 4096}),
    "final_sigmoid": (mt.Sequential(mt.Dense(3), mt.Dense(1), mt.Sigmoid()), create_table_dataset, {}),
    "duplicates": (mt.mlp(4), lambda: create_array_dataset((12,), copy_count=2), {}),
    "unfreezing": (mt.mlp(5, 4), load_iris, {"train_last": 1, "unfreeze_at": 1}),
    "float16": (mt.mlp(6), load_iris, {"dtype": "float16"}),
    "workers": (mt.mlp(6), load_iris, {"workers": 2, "exchange": mt.OneBit()}),
    "block_momentum": (mt.mlp(6), load_iris, {"workers": 2, "exchange": mt.BlockMomentum(2)}),
}
ONNX_CASES = ("regression", "conv1d")


def predict_samples(model, data):
    """Real-valued outputs for the first samples of the source, which do not depend on the split."""
    samples = data.source[:8]
    if data.task == "regression":
        return model.predict(samples)
    return model.predict_proba(samples)


def write_fixtures():
    expected = {}
    for name, (model, create_dataset, settings) in CASES.items():
        data = create_dataset()
        run = mt.train(model, data, epochs=SAVED_EPOCHS, **settings)
        run.save(DIRECTORY / f"{name}.safetensors")
        expected[f"{name}/predictions"] = predict_samples(run.model, data)
        for tensor_name, tensor in mt.resume(run, data, epochs=RESUMED_EPOCHS).model.weights().items():
            expected[f"{name}/{tensor_name}"] = tensor
        if name in ONNX_CASES:
            mt.export_onnx(run, DIRECTORY / f"{name}.onnx")
        if name == "regression":
            run.save(DIRECTORY / "model_only.safetensors", model_only=True)
    result = mt.compare(mt.mlp(3), load_iris(), optimizer=[mt.SGD(), mt.Adam()], lr=[0.01, 0.1], seeds=2, epochs=3)
    result.save(DIRECTORY / "comparison.safetensors")
    expected["comparison/test_accuracy"] = result.runs["test_accuracy"].to_numpy()
    expected["comparison/val_loss"] = result.history["val_loss"].to_numpy()
    expected["comparison/predictions"] = predict_samples(result[5].model, load_iris())
    np.savez_compressed(DIRECTORY / "expected.npz", **expected)


if __name__ == "__main__":
    write_fixtures()
