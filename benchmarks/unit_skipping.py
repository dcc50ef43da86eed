"""The time and the bytes that skipping by unit saves: python benchmarks/unit_skipping.py [time] [bytes]"""

import sys
from functools import partial

from fashion import load_fashion_mnist
from timing import print_machine_info, time_interleaved

import mltoolkit as mt

skip_units = partial(mt.SkipUpdates, granularity="unit")


def print_speedups(workload, model, data, rules, **settings):
    implementations = {repr(rule): partial(mt.train, model, data, skip=rule, **settings) for rule in [None, *rules]}
    seconds = time_interleaved(implementations)
    for rule in rules:
        print(f"{workload}, {rule}: {seconds['None'] / seconds[repr(rule)]:.2f}x", flush=True)


def measure_time():
    rules = [skip_units(rate=0.9), skip_units(rate=0.9, carry=False)]
    fashion = mt.load_dataset("fashion_mnist")
    print_speedups("Fashion-MNIST, batch 1", mt.mlp(256, 128), fashion, rules, batch_size=1, max_steps=4000)
    rules = [mt.SkipUpdates(rate=0.75)]
    print_speedups("Fashion-MNIST, batch 32", mt.mlp(256, 128), fashion, rules, epochs=5)
    rules += [skip_units(rate=rate) for rate in (0.5, 0.9, 0.99)]
    print_speedups("Boston", mt.mlp(64, 64), mt.load_dataset("boston"), rules, epochs=100)


def measure_bytes():
    """The learning rates are the best ones on validation data, from skipping_study.py."""
    train = partial(mt.train, mt.mlp(256, 128), load_fashion_mnist(), batch_size=8, epochs=1, schedule=mt.CosineDecay())
    for rule, lr in (None, 0.001), (skip_units(rate=0.99), 0.002):
        run = train(skip=rule, lr=lr, swap=mt.Swap("25MB"))
        print(f"{rule}: {run.swap.bytes_written:,} bytes written, accuracy {run.evaluate()['accuracy']:.2%}")
        run = train(skip=rule, lr=lr, workers=2)
        print(f"{rule}: {run.bytes_sent:,} bytes sent, accuracy {run.evaluate()['accuracy']:.2%}", flush=True)


if __name__ == "__main__":
    print_machine_info()
    for name in sys.argv[1:] or ["time", "bytes"]:
        {"time": measure_time, "bytes": measure_bytes}[name]()
