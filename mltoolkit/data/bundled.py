"""The datasets bundled with mltoolkit."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.idx import read_idx
from mltoolkit.data.synthetic import SYNTHETIC_GENERATORS, generate_points
from mltoolkit.data.text import TextDataset
from mltoolkit.utils import resources
from mltoolkit.utils.validation import check_choice

# name → (file name, target column, target units)
TABLE_FILES = {
    "boston": ("boston.csv", "MEDV", "$1000s"),
    "california": ("california.csv.gz", "MedHouseVal", "$100,000s"),
    "iris": ("iris.csv", "species", ""),
    "wine": ("wine.csv", "cultivar", ""),
    "breast_cancer": ("breast_cancer.csv", "diagnosis", ""),
    "digits": ("digits.csv.gz", "digit", ""),
    "penguins": ("penguins.csv", "species", ""),
}
DATASET_NAMES = (*TABLE_FILES, "fashion_mnist", "sonnets", *SYNTHETIC_GENERATORS)
NON_TEXT_DATASETS = tuple(name for name in DATASET_NAMES if name != "sonnets")  # valid inputs for an MLP
FASHION_MNIST_LABELS = (
    "T-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
)


def load_dataset(name: str, **options: Any) -> Dataset:
    """Load a bundled dataset. ``options`` are ``Dataset``'s keywords, and ``data.card`` describes the dataset.

    Tables: boston, california, iris, wine, breast_cancer, penguins. Images: digits, fashion_mnist.
    Text: sonnets.
    Generated: moons, circles, spirals and xor, which also take ``rows=400`` and ``noise=0.1``.
    Boston's column B is dropped unless ``include_b=True``; its card gives the reason.
    """
    name = check_choice("The dataset's name", name, DATASET_NAMES)
    directory = resources.get_resource_directory("datasets")
    card_name = name
    if name == "fashion_mnist":
        data = read_idx(directory / name, **options)
        data.label_names = dict(enumerate(FASHION_MNIST_LABELS))
    elif name == "sonnets":
        text = (directory / "sonnets.txt").read_text(encoding="utf-8")
        data = TextDataset(text, **options)
    elif name in SYNTHETIC_GENERATORS:
        sample_count = options.pop("rows", 400)
        noise = options.pop("noise", 0.1)
        table = generate_points(name, sample_count, noise)
        data = Dataset(table[["x1", "x2"]], table["label"], **options)
        card_name = "toys"
    else:
        data = _load_table(directory, name, options)
    data.name = name
    data.card = (directory / f"{card_name}.md").read_text(encoding="utf-8")
    return data


def _load_table(directory: Path, name: str, options: dict[str, Any]) -> Dataset:
    file_name, target_name, target_units = TABLE_FILES[name]
    table = pd.read_csv(directory / file_name)
    y = table.pop(target_name)
    if name == "boston":
        include_b = options.pop("include_b", False)
        if not include_b:
            del table["B"]
    if name == "digits":
        images = table.to_numpy(np.uint8).reshape(-1, 1, 8, 8)
        data = Dataset(images, y, **options)
    else:
        data = Dataset(table, y, **options)
    data.units = target_units
    return data
