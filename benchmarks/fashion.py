"""Load the full Fashion-MNIST dataset from the directory in $FASHION_MNIST, or else from Debian's package."""

import os

import mltoolkit as mt

DATASET_DIRECTORY = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")


def load_fashion_mnist(**split_options):
    return mt.read_idx(DATASET_DIRECTORY, **split_options)
