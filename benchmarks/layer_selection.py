"""Accuracy of train_only="auto" after a shift of Fashion-MNIST: python benchmarks/layer_selection.py MODE

development  validation accuracy on three shifts, for choosing the method; it reads no test sample
test         test accuracy on those shifts
held-out     test accuracy on two more shifts and a task with new labels
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import mltoolkit as mt

LEARNING_RATES = (0.001, 0.003, 0.01, 0.03)
SEEDS = (0, 1)
SETTINGS = {"batch_size": 8, "epochs": 15, "progress": False}
CACHE_PATH = Path(tempfile.gettempdir()) / "mltoolkit-layer-selection.safetensors"
GARMENT_GROUPS = np.array(["top", "long", "warm", "long", "warm", "open", "top", "closed", "open", "closed"])
#: Task → a function of the images and the labels.
DEVELOPMENT_TASKS = {
    "inverted": lambda x, y: (255 - x, y),
    "low contrast": lambda x, y: (0.35 * x + 90 + np.random.RandomState(0).normal(0, 12, x.shape), y),
    "rotated": lambda x, y: (np.rot90(x, axes=(2, 3)), y),
}
HELD_OUT_TASKS = {
    "upside down": lambda x, y: (x[:, :, ::-1], y),
    "striped": lambda x, y: (0.6 * x + 100 * (np.arange(28) % 2), y),
    "new labels": lambda x, y: (x, GARMENT_GROUPS[y]),
}


def load_images():
    split = mt.load_dataset("fashion_mnist", validation=0, test=0).train
    order = np.random.RandomState(0).permutation(len(split))
    return split.x[order].astype(np.float32), split.y[order]


def load_pretrained_cnn(x, y):
    if not CACHE_PATH.exists():
        data = mt.Dataset(x[:8000], y[:8000], validation=0, test=0)
        mt.train(mt.cnn(8, 16, 32, 32), data, lr=0.003, epochs=6, progress=False).save(CACHE_PATH, model_only=True)
    return mt.load(CACHE_PATH).model


def create_dataset(task, x, y):
    """200 training, 300 validation and 1,500 test images, none of which was used in pretraining."""
    x, y = task(x[8000:], y[8000:])
    return mt.Dataset(np.ascontiguousarray(x, np.float32), y, validation=0.15, test=0.75)


def train_best_rate(model, data, seed, **selection):
    runs = [mt.train(model, data, lr=lr, seed=seed, **SETTINGS, **selection) for lr in LEARNING_RATES]
    return max(runs, key=lambda run: run.evaluate("validation")["accuracy"])


def draw_random_selection(model, data, run):
    """A random set of layers whose step needs the memory of ``run`` to within 10%, or else the nearest one."""
    names = [layer.name for layer in model.get_leaf_layers() if layer.param_shapes]
    rng = np.random.RandomState(run.settings.seed)
    distances = {}
    for mask in rng.permutation(np.arange(1, 2 ** len(names))):
        subset = tuple(name for index, name in enumerate(names) if mask >> index & 1)
        if run.model.adaptations and names[-1] not in subset:
            continue
        total = mt.plan(model, data, batch_size=SETTINGS["batch_size"], train_only=subset).total
        distances[subset] = max(0.1, abs(total / run.memory - 1))
    return min(distances, key=distances.get)


def print_row(name, model, data, split):
    accuracies = {}
    auto_runs = [train_best_rate(model, data, seed, train_only="auto") for seed in SEEDS]
    runs = {"auto": auto_runs}
    for label, count in {"last 1": 1, "last 2": 2, "last 3": 3, "last 4": 4, "all": None}.items():
        runs[label] = [train_best_rate(model, data, seed, train_last=count) for seed in SEEDS]
    runs["random"] = [
        train_best_rate(model, data, run.settings.seed, train_only=draw_random_selection(model, data, run))
        for run in auto_runs
    ]
    for label, seed_runs in runs.items():
        accuracies[label] = 100 * np.mean([run.evaluate(split)["accuracy"] for run in seed_runs])
    selections = [run.settings.train_only for run in auto_runs]
    cost = max(selection.flops / selection.full_run_flops for selection in selections)
    cells = ", ".join(f"{label} {accuracy:.1f}" for label, accuracy in accuracies.items())
    print(f"{name}: {cells}; cost {cost:.2f} runs; selected {[list(each) for each in selections]}", flush=True)


if __name__ == "__main__":
    modes = {
        "development": (DEVELOPMENT_TASKS, "validation"),
        "test": (DEVELOPMENT_TASKS, "test"),
        "held-out": (HELD_OUT_TASKS, "test"),
    }
    if len(sys.argv) != 2 or sys.argv[1] not in modes:
        sys.exit(__doc__)
    tasks, split = modes[sys.argv[1]]
    images, labels = load_images()
    pretrained = load_pretrained_cnn(images, labels)
    for name, task in tasks.items():
        print_row(name, pretrained, create_dataset(task, images, labels), split)
