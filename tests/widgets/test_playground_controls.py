import numpy as np
import pytest
from helpers import assert_same_weights

import mltoolkit as mt
from mltoolkit.optim.registry import OPTIMIZERS_BY_NAME
from mltoolkit.widgets.config import PlaygroundConfig
from mltoolkit.widgets.controls import read_config
from mltoolkit.widgets.datasets import FEATURES, get_user_dataset, load_source
from mltoolkit.widgets.figure_panel import FigurePanel
from mltoolkit.widgets.presets import PRESETS


@pytest.fixture(autouse=True)
def disable_drawing(monkeypatch):
    monkeypatch.setattr(FigurePanel, "redraw", lambda *arguments: None)


def execute_code(code, **namespace):
    exec(code, namespace)
    return namespace["run"]


def test_code_reproduces_data_and_regularization_controls(capsys):
    playground = mt.playground(
        "xor", noise=0.3, train_fraction=0.2, features=list(FEATURES), l1=0.01, l2=0.1, dropout=0.2
    )
    playground.step()
    run = execute_code(playground.code)
    assert_same_weights(run, playground.run)
    assert (len(run.data.train), len(run.data.test)) == (80, 80)
    assert capsys.readouterr().out.strip() == str(playground.run.evaluate("validation"))


def test_plane_inputs_of_training_points_equal_training_features():
    source = load_source("spirals", PlaygroundConfig(features=tuple(FEATURES), train_fraction=0.2))
    np.testing.assert_allclose(source.compute_inputs(source.get_training_points()), source.data.train.x, atol=1e-5)


def test_penalties_follow_closed_form_and_exclude_biases(iris):
    def train_one_step(**penalties):
        settings = PlaygroundConfig(optimizer="SGD", lr=0.1, **penalties).get_settings()
        return mt.train(initial_model, iris, max_steps=1, **settings).model.weights()

    initial_model = mt.train(mt.mlp(4), iris, epochs=1).model
    plain_weights = train_one_step()
    penalized_weights = train_one_step(l1=0.01, l2=0.1)
    for name, w in initial_model.weights().items():
        expected = 0.1 * (0.01 * np.sign(w) + 0.1 * w) * name.endswith("weight")
        np.testing.assert_allclose(plain_weights[name] - penalized_weights[name], expected, atol=1e-6)


@pytest.mark.parametrize("name", OPTIMIZERS_BY_NAME)
def test_penalties_change_weights_with_every_optimizer(iris, name):
    configs = [PlaygroundConfig(optimizer=name), PlaygroundConfig(optimizer=name, l1=0.1, l2=0.1)]
    plain, penalized = (mt.train(mt.mlp(4), iris, epochs=1, **config.get_settings()) for config in configs)
    assert (plain.model.weights()["dense1.weight"] != penalized.model.weights()["dense1.weight"]).any()


def test_code_finds_each_user_dataset_despite_other_data_variable(iris):
    x = np.random.default_rng(0).normal(5, 3, size=(60, 3))
    playgrounds = [mt.playground(mt.Dataset(x, x[:, 0] > x[:, 1], scale=scale)) for scale in (True, False)]
    for playground in playgrounds:
        playground.step()
        assert_same_weights(execute_code(playground.code, data=iris), playground.run)
    with pytest.raises(ValueError, match="Run the playground's cell first"):
        get_user_dataset("0123")


@pytest.mark.parametrize(("hidden", "expected"), [("16", (16,)), (16, (16,)), ("8, 4", (8, 4)), ([], ())])
def test_hidden_accepts_strings_and_integers(hidden, expected):
    assert mt.playground(hidden=hidden).session.config.hidden == expected


def test_invalid_layers_block_training_until_corrected():
    playground = mt.playground()
    playground.step()
    playground.controls["hidden"].value = "8, x"
    playground.controls["lr"].value = 0.1
    playground.buttons["Step"].click()
    assert playground.run.epochs == 1
    assert playground.buttons["Play"].disabled
    playground.controls["hidden"].value = "8, 8"
    assert (playground.run.epochs, playground.run.settings.lr) == (0, 0.1)
    assert not playground.buttons["Play"].disabled


def test_pin_and_heading_list_every_learning_rate_and_removal_keeps_colors():
    playground = mt.playground()
    playground.step()
    playground.pin()
    playground.controls["lr"].value = 0.1
    playground.step()
    playground.pin()
    playground.controls["lr"].value = 1.0  # no step uses it
    assert "Adam at 0.003 → 0.1:" in repr(playground.run)
    first_row, second_row = playground.pin_list.children
    expected_label = second_row.children[1].value
    assert expected_label.endswith("validation loss: layers [8, 8], ReLU, Adam, lr 0.003 → 0.1")
    first_row.children[0].click()
    assert [row.children[1].value for row in playground.pin_list.children] == [expected_label]
    assert len(playground.pinned) == 1


def test_status_shows_step_progress_and_significant_digits():
    playground = mt.playground()
    playground.step()
    playground.session.train_epochs(1, timeout_seconds=0)
    playground.session.job.history.rows[-1].update(loss=1.5e-7, val_accuracy=2e25)
    playground.controls["lr"].value = 0.1
    assert playground.status_line.value.endswith("1.5e-07 · validation accuracy 2e+25 · step 1 of 17 in epoch 2")


def test_each_preset_sets_controls_and_question():
    playground = mt.playground("iris")
    for name, preset in reversed(PRESETS.items()):
        playground.preset_dropdown.value = name
        assert playground.session.config == read_config(mt.playground(preset=name).controls)
        assert (playground.session.data.name, playground.session.config.hidden) == (preset[0], preset.config.hidden)
        assert playground.question_line.value.endswith(preset.question)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"data": "iris", "noise": 0.2}, "noise= does not apply"),
        ({"hide": ["learning_rate"]}, "hide"),
        ({"features": ["x3"]}, "features"),
        ({"features": []}, "at least one"),
        ({"train_fraction": 0.9}, "at most 0.8"),
        ({"preset": "unknown"}, "preset"),
    ],
)
def test_invalid_keywords_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        mt.playground(**keywords)
