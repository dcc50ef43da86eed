import asyncio

import numpy as np
import pytest
from helpers import assert_same_run, assert_same_weights, get_changed_tensors

import mltoolkit as mt


def execute_generated_code(playground, **namespace):
    exec(playground.code, namespace)
    return namespace["run"]


def train_one_step(playground):
    playground.session.train_epochs(1, timeout_seconds=0)


@pytest.mark.parametrize("dataset_name", ["spirals", "boston", "iris"])
def test_generated_code_reproduces_mid_epoch_setting_changes(dataset_name):
    playground = mt.playground(dataset_name, hidden=(6, 5), optimizer="momentum")
    control_changes = [("lr", 0.01), ("train_last", 1), ("threshold", 1e-4), ("train_last", 2), ("threshold", 0)]
    for control_name, value in control_changes:
        playground.step()
        train_one_step(playground)
        playground.controls[control_name].value = value
    train_one_step(playground)
    assert "max_steps" in playground.code
    assert "changes" in playground.code
    actual = execute_generated_code(playground)
    expected = playground.run
    assert_same_weights(actual, expected)
    np.testing.assert_array_equal(actual.history.drop(columns="seconds"), expected.history.drop(columns="seconds"))
    assert expected.history["lr"].tolist()[:2] == [0.003, 0.01]


def test_freezing_during_run_updates_badges_and_trains_only_last_layer(iris):
    playground = mt.playground(iris)
    playground.step()
    run_before_freezing = playground.run
    playground.controls["train_last"].value = 1
    assert playground.layer_badges.value.count("frozen") == 2
    playground.buttons["Step"].click()
    assert get_changed_tensors(run_before_freezing.model, playground.run.model) == ["dense3.weight", "dense3.bias"]
    assert len(run_before_freezing.history) == 1
    assert_same_weights(execute_generated_code(playground), playground.run)


def test_invalid_widths_keep_current_run_and_reset_keeps_pins():
    playground = mt.playground()
    playground.step()
    playground.buttons["Pin"].click()
    playground.controls["hidden"].value = "8, <b>"
    assert "such as 8, 8" in playground.status_line.value
    assert playground.run.epochs == 1
    playground.controls["hidden"].value = "4"
    assert playground.run.epochs == 0
    assert list(playground.view.curves.lines)[-1] == "pin 1, validation"


def test_play_yields_to_event_loop_and_new_playground_pauses_previous():
    async def run_scenario():
        first_playground = mt.playground()
        first_playground.buttons["Play"].click()
        while first_playground.run.epochs < 2:
            await asyncio.sleep(0.01)
        mt.playground()
        step_count = first_playground.run.steps
        await asyncio.sleep(0.1)
        assert not first_playground.playing
        assert first_playground.run.steps == step_count

    asyncio.run(asyncio.wait_for(run_scenario(), timeout=30))


def test_setting_change_equals_two_consecutive_runs(boston):
    settings = {"optimizer": mt.SGD(), "shuffle": False}
    first_run = mt.train(mt.mlp(4), boston, epochs=2, **settings)
    second_run = mt.train(first_run.model, boston, epochs=1, lr=0.001, train_last=1, **settings)
    changes = {22: {"lr": 0.001, "train_last": 1}}
    assert_same_weights(second_run, mt.train(mt.mlp(4), boston, epochs=3, changes=changes, **settings))
    assert_same_run(mt.train(mt.mlp(4), boston, epochs=2), mt.train(mt.mlp(4), boston, max_steps=22))


def test_explorer_filters_runs_and_switches_axes(iris):
    comparison = mt.compare(mt.mlp(4), iris, optimizer=[mt.SGD(), mt.Adam()], lr=[0.01, 0.1], seeds=2, epochs=3)
    explorer = comparison.explore()
    expected_color = explorer.figure.axes[0].lines[1].get_color()
    explorer.variant_selector.value = ["Adam"]
    explorer.lr_selector.value = [0.01]
    explorer.seed_selector.value = [1]
    explorer.metric_dropdown.value = "val_accuracy"
    explorer.x_axis_dropdown.value = "step"
    explorer.log_scale_checkbox.value = False
    [line] = explorer.figure.axes[0].lines
    run_index = comparison.runs.query("variant == 'Adam' and lr == 0.01 and seed == 1").index[0]
    np.testing.assert_array_equal(line.get_xydata(), comparison[run_index].history[["step", "val_accuracy"]])
    assert line.get_color() == expected_color
    assert line.axes.get_yscale() == "linear"
    explorer.variant_selector.value = []
    assert not explorer.figure.axes[0].lines
