"""Release 0.1.0 wrote ignored_arguments.safetensors from this call:

network = Sequential(
    Scale(2), Dense(4), ReLU(inplace=True), Residual(Dense(3), Residual(Dense(3)), shortcut=Dense(3)), Dense()
)
train(network, iris, epochs=1, loss=CrossEntropy(weight=np.ones(3)), train_only=["dense2", "dense4"])
"""

import pytest
from format_1_cases import DIRECTORY
from helpers import Scale

import mltoolkit as mt


@pytest.fixture
def run():
    return mt.load(DIRECTORY / "ignored_arguments.safetensors", classes=[Scale])


def test_ignored_arguments_are_dropped(run, iris):
    assert repr(run.model.network).startswith("Sequential(Scale(), Dense(4), ReLU(), ")
    assert repr(run.model.loss) == "CrossEntropy()"
    assert repr(run.settings.loss) == "CrossEntropy()"
    assert run.evaluate(data=iris) == pytest.approx(run.evaluate(), rel=1e-5)


def test_trained_flags_map_to_the_layers_in_nested_residuals(run):
    assert [layer.name for layer in run.model.network.get_leaf_layers() if layer.trained] == ["dense2", "dense4"]
