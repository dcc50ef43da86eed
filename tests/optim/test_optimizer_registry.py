import numpy as np
import pytest
from helpers import assert_same_run

import mltoolkit as mt
from mltoolkit.cli.commands import OPTIMIZERS
from mltoolkit.optim.registry import OPTIMIZERS_BY_NAME
from mltoolkit.training.parameters import FLUSH_INTERVAL
from mltoolkit.widgets.code_generation import generate_script
from mltoolkit.widgets.config import PlaygroundConfig


def test_released_names_are_available():
    assert set(OPTIMIZERS) >= {"sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adam", "adamw"}
    assert set(OPTIMIZERS_BY_NAME) >= {"SGD", "momentum", "Adagrad", "RMSprop", "Adam", "AdamW"}


@pytest.mark.parametrize("name", OPTIMIZERS_BY_NAME)
def test_generated_script_trains_with_the_named_optimizer(iris, name):
    config = PlaygroundConfig(optimizer=name)
    namespace = {"data": iris}
    exec(generate_script("", config, {"epochs": 1}), namespace)
    assert_same_run(namespace["run"], mt.train(mt.mlp(8, 8), iris, epochs=1, **config.get_settings()))


@pytest.mark.parametrize("name", OPTIMIZERS_BY_NAME)
def test_resumed_run_equals_uninterrupted_run(iris, name, tmp_path):
    optimizer = OPTIMIZERS_BY_NAME[name]
    mt.train(mt.mlp(8), iris, optimizer=optimizer, epochs=2).save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), iris, epochs=4)
    assert_same_run(resumed, mt.train(mt.mlp(8), iris, optimizer=optimizer, epochs=4))


@pytest.mark.parametrize("name", OPTIMIZERS_BY_NAME)
def test_weights_with_zero_gradients_stay_finite_after_a_subnormal_flush(name):
    x = np.random.RandomState(0).standard_normal((FLUSH_INTERVAL + 5, 2))
    x[:, 1] = 0
    data = mt.Dataset(x, x[:, 0], validation=0, test=0, scale=False)
    run = mt.train(mt.mlp(3), data, optimizer=OPTIMIZERS_BY_NAME[name], epochs=1, batch_size=1)
    assert run.steps > FLUSH_INTERVAL
    assert all(np.isfinite(tensor).all() for tensor in run.model.weights().values())
