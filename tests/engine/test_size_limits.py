"""Oversized counts raise an error before anything of that size is built, and planning scales with the layer count."""

import psutil
import pytest

import mltoolkit as mt
from mltoolkit.engine import costs
from mltoolkit.utils import byte_sizes


@pytest.mark.parametrize(
    "settings",
    [
        {"seeds": 10**9},
        {"seeds": 10**30},
        {"seeds": range(10**9)},
        {"lr": range(1, 10**9)},
        {"batch_size": range(1, 10**30)},
        {"epochs": range(1000), "batch_size": range(1, 1000), "seeds": 1000},
    ],
    ids=str,
)
def test_compare_rejects_too_many_runs(iris, settings):
    with pytest.raises(ValueError, match="20,000"):
        mt.compare(mt.mlp(), iris, **settings)


@pytest.mark.parametrize("factory", [mt.mlp, mt.cnn, mt.separable_cnn, mt.resnet])
def test_factories_reject_too_many_layers(factory):
    with pytest.raises(ValueError, match="at most 10,000; got 10,001"):
        factory(*[4] * 10_001)


def test_gpt_rejects_too_many_layers():
    with pytest.raises(ValueError, match="layers must be at most 1,000"):
        mt.gpt(layers=10**9)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="no address-space limit on this system")
def test_memory_check_uses_the_address_space_limit(monkeypatch):
    monkeypatch.setattr(psutil.Process, "rlimit", lambda self, resource: (3 * 10**8, -1))
    with pytest.raises(ValueError, match="limited to 300 MB"):
        byte_sizes.check_available_memory(4 * 10**8, "A step")


@pytest.mark.parametrize(
    "model",
    [mt.mlp(200, 3, 90, dropout=0.1, batch_norm=True), mt.cnn(8, 4, hidden=9), mt.resnet(4)],
    ids=["mlp", "cnn", "resnet"],
)
@pytest.mark.parametrize("settings", [{}, {"batch_size": 1000, "optimizer": mt.SGD(), "dtype": "float16"}], ids=str)
def test_largest_train_last_equals_an_exhaustive_search(digits, model, settings):
    plan = mt.plan(model, digits, **settings)
    totals = {count: plan.estimate_peak_bytes(count) for count in range(1, len(plan.selection) + 1)}
    for budget in [min(totals.values()) - 1, *totals.values()]:
        expected = max((count for count, total in totals.items() if total <= budget), default=None)
        assert mt.plan(model, digits, budget=budget, **settings).largest_train_last == expected


def test_budget_search_does_not_probe_once_per_layer(iris, monkeypatch):
    plan = mt.plan(mt.mlp(*[4] * 127), iris, budget=1)
    estimate_memory = costs.estimate_memory
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return estimate_memory(*arguments)

    monkeypatch.setattr(costs, "estimate_memory", record_call)
    assert plan.largest_train_last is None
    assert len(calls) <= 10
