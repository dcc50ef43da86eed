import os

import matplotlib
import pytest
from hypothesis import settings

import mltoolkit as mt

os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"  # seconds; the hub client overflows on very large inherited values
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def boston():
    return mt.load_dataset("boston")


@pytest.fixture(scope="session")
def iris():
    return mt.load_dataset("iris")


@pytest.fixture(scope="session")
def digits():
    return mt.load_dataset("digits")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")
