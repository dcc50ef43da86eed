"""Check that a change leaves seeded runs bitwise identical: python benchmarks/recorded_runs.py OTHER_CHECKOUT

Bits differ between processors, so both checkouts run here, each in its own process. Every case is trained, and then
trained again in two parts with a save and a resume between them. Only the public API is used.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import mltoolkit as mt

EPOCH_COUNT = 3
SPLIT_STEP = 14  # in the middle of an epoch


def iter_cases():
    rng = np.random.RandomState(0)
    boston = mt.load_dataset("boston")
    digits = mt.load_dataset("digits", test=0.55)
    cancer = mt.load_dataset("breast_cancer")
    text = mt.TextDataset("the cat sat on the mat, and the dog sat on the log. " * 60, context=8)
    x = rng.randn(300, 9, 3)
    sequences = mt.Dataset(x, x[:, -1, 0], layout="NTF")
    mlp = mt.mlp(16, 8, dropout=0.2, batch_norm=True)
    gpt = mt.gpt(8, heads=2, dropout=0.1)
    convolution = mt.Sequential(mt.Residual(mt.Conv1d(3, 3, padding=1)), mt.LSTM(4), mt.Dense())
    models = {
        "mlp": (mlp, boston),
        "classifier": (mlp, digits),
        "cnn": (mt.cnn(4, 4), digits),
        "resnet": (mt.resnet(2, 4), digits),
        "gpt": (gpt, text),
        "sequence": (convolution, sequences),
    }
    skip = mt.SkipUpdates(rate=0.6)
    features = {
        "plain": {},
        "float64": {"dtype": "float64", "optimizer": mt.SGD(0.01, 0.9, weight_decay=0.01), "clip": 0.5},
        "schedule": {"schedule": mt.CosineDecay(EPOCH_COUNT, warmup=0.5), "patience": 1, "optimizer": mt.AdamW(0.05)},
        "frozen": {"train_last": 2},
        "bias": {"train_only": "bias", "shuffle": False},
        "units": {"train_only": {"dense1": 0.5}},
        "unfreezing": {"train_last": 1, "unfreeze_at": 1, "skip": skip},
        "changes": {"changes": {5: {"lr": 0.01}, 9: {"skip": skip}, 17: {"train_last": 1}}},
        "skip": {"skip": skip},
        "skip gradient": {"skip": mt.SkipUpdates(rate=0.5, mode="gradient", reduce="max")},
        "skip threshold": {"skip": mt.SkipUpdates(1e-4, carry=False)},
        "float16": {"dtype": "float16", "skip": skip},
        "bfloat16": {"dtype": "bfloat16", "master": False, "train_last": 2, "unfreeze_at": 1},
        "swap": {"swap": mt.Swap("20KB"), "clip": 1.0},
        "swap skip": {"swap": mt.Swap("20KB"), "skip": skip, "train_last": 2, "dtype": "float16"},
    }
    for model_name, (model, data) in models.items():
        for feature_name, settings in features.items():
            yield f"{model_name}, {feature_name}", model, data, settings
    yield "binary", mt.Sequential(mt.Dense(4), mt.Dense(), mt.Sigmoid()), cancer, {}
    yield "berhu", mlp, boston, {"loss": mt.BerHu()}
    yield "classes with mse", mlp, digits, {"loss": mt.MSE()}
    yield "all-reduce", mlp, digits, {"workers": 2, "skip": skip, "dtype": "float16", "distribute_after": 100}
    yield "one-bit", mt.resnet(2, 4), digits, {"workers": 2, "exchange": mt.OneBit(), "train_last": 3}
    yield "block momentum", mlp, boston, {"workers": 2, "exchange": mt.BlockMomentum(7), "loss": mt.BerHu()}


def hash_runs(*runs):
    digest = hashlib.sha256()
    for run in runs:
        for name, tensor in run.model.weights().items():
            digest.update(name.encode() + np.asarray(tensor).tobytes())
        digest.update(run.history.drop(columns="seconds").to_numpy(float).tobytes())
        digest.update(repr((run.status, run.steps, run.work[:"total"].to_dict(), run.probes.to_dict())).encode())
    return digest.hexdigest()[:16]


def record_hashes(path):
    hashes = {}
    for name, model, data, settings in iter_cases():
        hashes[name] = hash_runs(mt.train(model, data, epochs=EPOCH_COUNT, **settings))
        mt.train(model, data, epochs=EPOCH_COUNT, max_steps=SPLIT_STEP, **settings).save(path)
        resumed = mt.resume(mt.load(path, swap=settings.get("swap")), data, epochs=EPOCH_COUNT)
        hashes[f"{name}, resumed"] = hash_runs(resumed)
        if not settings.keys() & {"skip", "changes", "swap", "workers"}:
            result = mt.compare(model, data, lr=[0.001, 0.03], seeds=2, epochs=2, **settings)
            hashes[f"{name}, stacked"] = hash_runs(*result)
    return hashes


def record_checkout(checkout):
    environment = os.environ | {"PYTHONPATH": str(Path(checkout).resolve())}
    return json.loads(subprocess.check_output([sys.executable, "-W", "ignore", __file__], env=environment))


def main():
    if len(sys.argv) == 1:
        with tempfile.TemporaryDirectory() as directory:
            print(json.dumps(record_hashes(Path(directory) / "run.safetensors")))
        return 0
    actual = record_checkout(Path(__file__).parents[1])
    expected = record_checkout(sys.argv[1])
    changed_names = [name for name in expected if actual[name] != expected[name]]
    print(*changed_names, f"{len(changed_names)} of {len(expected)} recorded runs changed", sep="\n")
    return len(changed_names) > 0


if __name__ == "__main__":
    sys.exit(main())
