"""The playground's datasets, each with the code that creates it."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import pandas as pd

from mltoolkit.data.bundled import NON_TEXT_DATASETS, TABLE_FILES, load_dataset
from mltoolkit.data.dataset import Dataset
from mltoolkit.data.synthetic import SYNTHETIC_GENERATORS
from mltoolkit.utils.arrays import Array
from mltoolkit.widgets.config import PlaygroundConfig

USER_DATASET_NAME = "your data"
BUNDLED_DATASET_NAMES = tuple(dict.fromkeys([*SYNTHETIC_GENERATORS, *NON_TEXT_DATASETS]))
DATA_FIELDS = ("noise", "train_fraction", "features")
NON_TEST_FRACTION = 0.8  # The training and validation splits share it, so the test split keeps its size.


class Feature(NamedTuple):
    label: str
    expression: str
    compute: Callable[[Array, Array], Array]


FEATURES = {
    "x1": Feature("x1", "x1", lambda x1, x2: x1),
    "x2": Feature("x2", "x2", lambda x1, x2: x2),
    "x1_squared": Feature("x1²", "x1**2", lambda x1, x2: x1**2),
    "x2_squared": Feature("x2²", "x2**2", lambda x1, x2: x2**2),
    "product": Feature("x1·x2", "x1 * x2", lambda x1, x2: x1 * x2),
    "sin_x1": Feature("sin πx1", "np.sin(np.pi * x1)", lambda x1, x2: np.sin(np.pi * x1)),
    "sin_x2": Feature("sin πx2", "np.sin(np.pi * x2)", lambda x1, x2: np.sin(np.pi * x2)),
}

_user_datasets: WeakValueDictionary[str, Dataset] = WeakValueDictionary()


@dataclass(frozen=True)
class DataSource:
    """``code`` creates ``data``, whose inputs are ``features`` of the samples in ``base_data``, or those samples."""

    name: str
    data: Dataset
    code: str
    base_data: Dataset
    features: Sequence[str] = ()

    @property
    def is_planar(self) -> bool:
        inputs = self.base_data.inputs
        return inputs.raw_shape == (2,) and not inputs.categories

    def get_training_points(self) -> Array:
        """Return the training samples' coordinates in the plane, with shape (N, 2)."""
        return np.asarray(self.base_data.encoded[self.data.train.rows])

    def compute_inputs(self, points: Array) -> Array:
        """Return the model's raw inputs for ``points`` of shape (N, 2)."""
        if self.features:
            return _compute_features(points, self.features).to_numpy()
        return points


def get_supported_fields(dataset_name: str) -> Sequence[str]:
    """Return those of ``DATA_FIELDS`` that apply to a dataset."""
    if dataset_name in SYNTHETIC_GENERATORS:
        return DATA_FIELDS
    if dataset_name in TABLE_FILES:
        return ("train_fraction",)
    return ()


def load_source(name: str, config: PlaygroundConfig) -> DataSource:
    """Load the bundled dataset ``name`` with the noise, training fraction and features of ``config``."""
    defaults = PlaygroundConfig()
    options = {}
    if config.noise != defaults.noise:
        options["noise"] = config.noise
    split_options = {}
    if config.train_fraction != defaults.train_fraction:
        split_options["validation"] = round(NON_TEST_FRACTION - config.train_fraction, 10)
    options |= split_options
    base_data = load_dataset(name, **options)
    load_call = f'mt.load_dataset("{name}"{_format_keywords(options)})'
    if config.features == defaults.features:
        return DataSource(name, base_data, f"\ndata = {load_call}", base_data)

    table = _compute_features(np.asarray(base_data.source), config.features)
    data = Dataset(table, base_data.target_values, validation=split_options.get("validation", 0.15))
    data.name = name
    lines = [
        "import numpy as np",
        "import pandas as pd",
        "",
        f"points = {load_call}",
        "x1, x2 = np.asarray(points.source).T",
        "features = pd.DataFrame({",
        *(f'    "{FEATURES[feature].label}": {FEATURES[feature].expression},' for feature in config.features),
        "})",
        f"data = mt.Dataset(features, points.target_values{_format_keywords(split_options)})",
    ]
    return DataSource(name, data, "\n".join(lines), base_data, config.features)


def register_user_dataset(data: Dataset) -> DataSource:
    """Return a source whose code finds ``data`` by its contents, whichever variable refers to it."""
    description = (data.fingerprint, data.scale, data.requested_layout, data.task, len(data.test))
    key = hashlib.sha256(repr(description).encode()).hexdigest()[:16]
    _user_datasets[key] = data
    lines = [
        "from mltoolkit.widgets.datasets import get_user_dataset",
        "",
        "# The Dataset that you passed to the playground. Outside this kernel, create it here.",
        f'data = get_user_dataset("{key}")',
        f'assert data.fingerprint == "{data.fingerprint}", "data has other samples or splits"',
    ]
    return DataSource(USER_DATASET_NAME, data, "\n".join(lines), data)


def get_user_dataset(key: str) -> Dataset:
    """Return the dataset with this ``key`` that was passed to a playground in this process."""
    if key not in _user_datasets:
        raise ValueError(
            f"No playground in this process has the dataset {key!r}. Run the playground's cell first, "
            "or replace this call with the code that creates the Dataset."
        )
    return _user_datasets[key]


def _compute_features(points: Array, names: Sequence[str]) -> pd.DataFrame:
    x1, x2 = points.T
    return pd.DataFrame({FEATURES[name].label: FEATURES[name].compute(x1, x2) for name in names})


def _format_keywords(keywords: dict[str, float]) -> str:
    return "".join(f", {name}={value!r}" for name, value in keywords.items())
