"""How often compare names a winner, rightly and wrongly: python benchmarks/calibration.py"""

from collections import Counter

import mltoolkit as mt

NULL_TRIAL_COUNT = 100
SPLIT_COUNT = 12


class ReseededDense(mt.Dense):
    """Discards some random numbers first, so that equal models start from independent weights."""

    stackable = True

    def __init__(self, units, discard_count):
        super().__init__(units)
        self.discard_count = discard_count

    def build(self, shape, rng):
        rng.random_sample(self.discard_count)
        super().build(shape, rng)


def count_null_winners():
    models = {
        f"copy {index}": mt.Sequential(ReseededDense(32, 997 * index), mt.ReLU(), mt.Dense()) for index in range(3)
    }
    winner_count = 0
    for trial in range(NULL_TRIAL_COUNT):
        data = mt.load_dataset("boston", seed=trial)
        result = mt.compare(models, data, lr=[0.003, 0.01], seeds=range(5 * trial, 5 * trial + 5), epochs=30)
        winner_count += result.winner is not None
    return winner_count


def count_winners(model, **settings):
    datasets = [mt.load_dataset("boston", seed=seed) for seed in range(SPLIT_COUNT)]
    return dict(Counter(mt.compare(model, data, **settings).winner for data in datasets))


if __name__ == "__main__":
    print(f"Winners among three equal variants, in {NULL_TRIAL_COUNT} trials:", count_null_winners())
    optimizers = [mt.SGD(momentum=0.9), mt.RMSprop(), mt.Adam()]
    print(f"Winners on {SPLIT_COUNT} splits:", count_winners(mt.mlp(32), optimizer=optimizers))
    print("A hidden layer or none, with folds=5:", count_winners({"linear": mt.mlp(), "hidden": mt.mlp(32)}, folds=5))
