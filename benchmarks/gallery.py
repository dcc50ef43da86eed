"""Score and time each example of docs/gallery.md beside its PyTorch counterpart: python benchmarks/gallery.py

mltoolkit's time covers the entire example: loading, scaling, validation in each epoch and the test score.
PyTorch gets the scaled arrays of the same splits, the same initializer and fused Adam, and does not validate.
"""

import re
import statistics
import sys
from functools import partial
from pathlib import Path
from unittest import mock

from gallery_peers import PEERS
from timing import print_machine_info, time_interleaved

import mltoolkit as mt

PAGE = (Path(__file__).parents[1] / "docs" / "gallery.md").read_text(encoding="utf-8")
IMPORTS, *CODE_BLOCKS = re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL)
EXAMPLES = dict(zip(re.findall(r"^## (.*)", PAGE, re.MULTILINE), CODE_BLOCKS, strict=False))
SEED_COUNT = 5


def run_example(code, seed):
    """Execute an example with ``seed`` for the weights and the batch order, and return its variables."""
    variables = {}
    with mock.patch.object(mt, "train", partial(mt.train, seed=seed)):
        exec(IMPORTS + code.replace("seeds=1", f"seeds=[{seed}]"), variables)
    return variables


def format_scores(scores):
    return f"{statistics.mean(scores):.3f} ± {statistics.stdev(scores):.3f}"


def measure_example(title):
    code = EXAMPLES[title]
    train_peer = PEERS[title](run_example(code, 0)["data"])
    scores = []
    peer_scores = []
    implementations = {
        "mltoolkit": lambda: scores.append(run_example(code, len(scores))["score"]),
        "PyTorch": lambda: peer_scores.append(train_peer(len(peer_scores))),
    }
    seconds = time_interleaved(implementations, SEED_COUNT)
    cells = [title, format_scores(scores[1:]), format_scores(peer_scores[1:])]
    cells += [f"{value:.2f} s" for value in seconds.values()]
    cells.append(f"{seconds['PyTorch'] / seconds['mltoolkit']:.1f}×")
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print_machine_info()
    print("| example | score | PyTorch's score | time | PyTorch's time | ratio |\n|---|---|---|---|---|---|")
    for title in PEERS:
        if all(word in title for word in sys.argv[1:]):
            measure_example(title)
