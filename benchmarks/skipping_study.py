"""Compare skipping by unit with its controls: python benchmarks/skipping_study.py [TASK ...]

Each method gets its best learning rate on validation data. Scores are on test data, as the mean of five seeds.
"""

import sys

from fashion import load_fashion_mnist

import mltoolkit as mt

BATCH_SIZE = 8
LARGE_BATCH_SIZE = 800  # has as many updates as rate=0.99
#: Task → (a function that loads the data, the model, the epochs, a factor for the learning rates).
TASKS = {
    "fashion": (load_fashion_mnist, mt.mlp(256, 128), 1, 1),
    "cnn": (lambda: mt.load_dataset("fashion_mnist"), mt.cnn(8, 16, hidden=64), 2, 2),
    "digits": (lambda: mt.load_dataset("digits"), mt.mlp(256, 128), 10, 2),
    "california": (lambda: mt.load_dataset("california"), mt.mlp(64, 64), 3, 6),
}
CARRIED_RULES = {
    "no skipping": None,
    "rate=0.99": mt.SkipUpdates(rate=0.99, granularity="unit"),
    "rate=0.99, random": mt.SkipUpdates(rate=0.99, granularity="unit", mode="random"),
    "rate=0.999": mt.SkipUpdates(rate=0.999, granularity="unit"),
}
DROPPED_RULES = {
    "rate=0.95, not carried": mt.SkipUpdates(rate=0.95, granularity="unit", carry=False),
    "rate=0.95, not carried, random": mt.SkipUpdates(rate=0.95, granularity="unit", carry=False, mode="random"),
}


def print_comparison(task, rules, batch_sizes, learning_rates):
    load_data, model, epochs, lr_factor = TASKS[task]
    result = mt.compare(
        model,
        load_data(),
        skip=list(rules.values()),
        batch_size=batch_sizes,
        lr=[lr_factor * lr for lr in learning_rates],
        epochs=epochs,
        schedule=mt.CosineDecay(),
        timed=False,
        progress=False,
    )
    labels = [f"{name}, batch {batch_size}" for name in rules for batch_size in batch_sizes]
    names = dict(zip(result.runs["variant"].unique(), labels, strict=True))
    shown = [label for label in labels if label.endswith(f"batch {BATCH_SIZE}") or label.startswith("no skipping")]
    summary = result.summary.replace({"variant": names})
    columns = ["variant", "lr", f"val_{result.metric}", f"test_{result.metric}"]
    print(task, summary.loc[summary["variant"].isin(shown), columns].to_string(), sep="\n")
    pairs = result.pairwise.replace(names)
    print(pairs[pairs["first"].isin(shown) & pairs["second"].isin(shown)].to_string(), flush=True)


if __name__ == "__main__":
    for task in sys.argv[1:] or TASKS:
        print_comparison(task, CARRIED_RULES, [BATCH_SIZE, LARGE_BATCH_SIZE], [0.0005, 0.001, 0.002, 0.004])
        print_comparison(task, DROPPED_RULES, [BATCH_SIZE], [0.0015, 0.003, 0.006])
