"""Features that are off add nothing to a step."""

import gc
import sys
import weakref
from pathlib import Path

import pytest
from helpers import assert_same_weights

import mltoolkit as mt


def record_step_calls(data, model, **settings):
    """The files of the Python functions that one step in the middle of an epoch calls, in order."""
    files = []

    def record_call(frame, event, argument):
        if event == "call":
            files.append(Path(frame.f_code.co_filename))

    class Recorder(mt.Callback):
        def on_step(self, trainer):
            sys.setprofile(None)
            if trainer.steps == 4:
                sys.setprofile(record_call)

    mt.train(model, data, max_steps=5, callbacks=[Recorder()], **settings)
    package = Path(mt.__file__).parent
    names = [path.relative_to(package).as_posix() for path in files if path.is_relative_to(package)]
    return [name for name in names if name != "training/callbacks.py"]


def test_plain_step_calls_only_the_layers_the_loss_the_optimizer_and_the_loop(boston):
    calls = record_step_calls(boston, mt.mlp(8))
    assert {name.split("/")[0] for name in calls} == {"training", "nn", "optim", "utils"}
    assert "nn/lowering.py" not in calls
    assert len(calls) <= 20


@pytest.mark.parametrize(
    "settings",
    [{"train_last": 2}, {"budget": "1MB"}, {"changes": {9: {"skip": mt.SkipUpdates()}}}, {"patience": 3}],
    ids=str,
)
def test_feature_that_is_not_in_use_adds_no_call(boston, settings):
    assert record_step_calls(boston, mt.mlp(8), **settings) == record_step_calls(boston, mt.mlp(8))


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"skip": mt.SkipUpdates()}, "extensions/skipping/update_skipper.py"),
        ({"dtype": "bfloat16"}, "extensions/mixed_precision.py"),
        ({"swap": mt.Swap()}, "extensions/swapping.py"),
    ],
)
def test_feature_that_is_on_attaches_its_own_module(boston, settings, name):
    assert name in record_step_calls(boston, mt.mlp(8), **settings)


def test_class_and_token_targets_reach_the_built_in_loss_as_ids(iris, monkeypatch):
    shapes = []
    grad = mt.CrossEntropy.grad

    def record_shape(self, output, target):
        shapes.append((target.shape, target.dtype.kind))
        return grad(self, output, target)

    class UserLoss(mt.CrossEntropy):
        pass

    monkeypatch.setattr(mt.CrossEntropy, "grad", record_shape)
    mt.train(mt.mlp(), iris, max_steps=1)
    mt.train(mt.gpt(8, layers=1), mt.TextDataset("abcdefg" * 200, context=4), max_steps=1)
    mt.train(mt.mlp(), iris, loss=UserLoss(), max_steps=1)
    assert shapes == [((32,), "i"), ((32 * 4,), "i"), ((32, 3), "f")]


def test_callback_may_change_what_trains(boston):
    class Unfreeze(mt.Callback):
        def on_step(self, trainer):
            if trainer.steps == 15:
                trainer.freeze(2)

    run = mt.train(mt.mlp(12, 12), boston, train_last=1, epochs=3, callbacks=[Unfreeze()])
    expected = mt.train(mt.mlp(12, 12), boston, train_last=1, epochs=3, changes={15: {"train_last": 2}})
    assert_same_weights(run, expected)
    assert run.work.equals(expected.work)


@pytest.mark.parametrize("settings", [{}, {"skip": mt.SkipUpdates()}, {"lr": [0.1, 0.01]}], ids=str)
def test_finished_job_is_freed_without_the_garbage_collector(iris, monkeypatch, settings):
    references = []
    forward = mt.Dense.forward

    def record_layer(self, x):
        references.append(weakref.ref(self))
        return forward(self, x)

    monkeypatch.setattr(mt.Dense, "forward", record_layer)
    gc.disable()
    try:
        mt.compare(mt.mlp(), iris, seeds=1, epochs=1, **({"lr": 0.1} | settings))
        assert not any(reference() for reference in references)
    finally:
        gc.enable()
