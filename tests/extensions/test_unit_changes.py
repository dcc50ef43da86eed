"""Unit skipping when the rule or the selection of trainable layers changes during a run."""

import numpy as np
import pytest

import mltoolkit as mt

SKIP = mt.SkipUpdates(rate=0.9, granularity="unit")


def train_mlp(data, **settings):
    return mt.train(mt.mlp(16, 16), data, epochs=2, dtype="float64", **settings)


@pytest.mark.parametrize("swap", [None, mt.Swap("2KB")], ids=repr)
def test_selection_change_keeps_carried_gradients(boston, swap):
    expected = train_mlp(boston, skip=SKIP).model.weights()
    run = train_mlp(boston, skip=SKIP, swap=swap, changes={13: {"train_last": 3}})
    for name, weights in run.model.weights().items():
        np.testing.assert_allclose(np.asarray(weights), expected[name], atol=1e-12)


def test_heat_map_counts_updates_without_unit_skipping(boston):
    run = train_mlp(boston, changes={5: {"skip": SKIP}, 14: {"skip": None}})
    counts = run.run_state.unit_updates["dense1"].counts
    assert counts[:5].all()
    assert counts[14:].all()
    assert 1 - counts.mean() == pytest.approx(run.skips["dense1"].mean())
    assert run.history["skipped"].mean() == pytest.approx(run.work.loc["weight_updates", "saved"])


@pytest.mark.parametrize(
    "settings",
    [{"skip": SKIP, "changes": {15: {"train_only": "bias"}}}, {"train_only": "bias", "changes": {15: {"skip": SKIP}}}],
)
def test_change_without_units_is_refused_before_training(boston, settings):
    history_rows = []
    with pytest.raises(ValueError, match="entire weight"):
        train_mlp(boston, callbacks=[history_rows.append], **settings)
    assert not history_rows


def test_unit_rule_applies_to_the_selection_of_the_same_change(boston):
    run = train_mlp(boston, train_only="bias", changes={11: {"skip": SKIP, "train_only": None}})
    assert run.skips["dense1"].iloc[-1] > 0.8


def test_refused_selection_leaves_the_trainer_unchanged(boston):
    trainer = mt.Trainer(mt.mlp(16), boston, skip=SKIP)
    expected = dict(trainer.selection)
    with pytest.raises(ValueError, match="entire weight"):
        trainer.freeze(train_only="bias")
    assert trainer.selection == expected


def test_threshold_whose_square_overflows_skips_every_update(boston):
    with pytest.warns(UserWarning, match="skipped nearly everything"):
        run = train_mlp(boston, skip=mt.SkipUpdates(1e200, granularity="unit"))
    assert run.skips["dense1"].iloc[-1] == 1


def test_run_shorter_than_the_decision_interval_warns(boston):
    with pytest.warns(UserWarning, match="every 333 steps, and the run has 22"):
        train_mlp(boston, skip=mt.SkipUpdates(rate=0.999, granularity="unit"))
