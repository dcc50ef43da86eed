import numpy as np
import pytest
from helpers import assert_same_run

import mltoolkit as mt

WEIGHT_NAMES = ["dense1.weight", "dense2.weight", "dense3.weight"]


@pytest.fixture(scope="module")
def model(iris):
    return mt.train(mt.mlp(16, 8), iris, epochs=3, dtype="float64").model


@pytest.fixture(scope="module")
def pruned(model):
    return mt.prune(model, 0.5)


def concatenate_weights(model):
    weights = model.weights()
    return np.concatenate([weights[name].ravel() for name in WEIGHT_NAMES])


def assert_mask_is_kept(pruned, trained):
    before = concatenate_weights(pruned)
    after = concatenate_weights(trained)
    np.testing.assert_array_equal(after == 0, before == 0)
    assert not np.array_equal(after, before)


def test_smallest_weights_are_pruned_in_a_copy(model, pruned):
    magnitudes = np.abs(concatenate_weights(model))
    assert magnitudes.all()
    np.testing.assert_array_equal(concatenate_weights(pruned) == 0, magnitudes < np.median(magnitudes))
    assert mt.summarize_weights(pruned)["sparsity"]["total"] == 0.5


def test_mapping_prunes_each_layer_separately(model):
    table = mt.summarize_weights(mt.prune(model, {"dense1": 0.25, "dense3": 0.5}))
    assert table["sparsity"].tolist()[:3] == [0.25, 0, 0.5]


@pytest.mark.parametrize(
    "settings",
    [
        *({"optimizer": cls()} for cls in (mt.Adadelta, mt.Lion, mt.Muon, mt.SOAP, mt.ScheduleFreeAdamW)),
        {"optimizer": mt.SGD(momentum=0.9, weight_decay=0.1).with_l1(0.01)},
        {"optimizer": mt.LBFGS(), "batch_size": None},
        {"optimizer": mt.Muon(), "ema_decay": 0.9},
        {"skip": mt.SkipUpdates(rate=0.5)},
        {"train_only": {"dense1": 0.5}},
        {"train_last": 1, "unfreeze_at": 1},
        {"dtype": "bfloat16"},
        pytest.param({"workers": 2, "exchange": mt.OneBit()}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_mask_is_kept_in_training(pruned, iris, settings):
    assert_mask_is_kept(pruned, mt.train(pruned, iris, epochs=2, **settings).model)


def test_mask_is_kept_in_stacks(pruned, iris):
    result = mt.compare(pruned, iris, optimizer=[mt.Adam(), mt.Muon()], lr=[0.01, 0.02], seeds=2, epochs=2)
    assert_mask_is_kept(pruned, result.best.model)
    ensemble = mt.train(pruned, iris, ensemble=2, epochs=1).model
    assert mt.summarize_weights(ensemble)["sparsity"]["total"] == 0.5


def test_resume_keeps_the_mask(pruned, iris, tmp_path):
    mt.train(pruned, iris, epochs=1).save(tmp_path / "run.safetensors")
    resumed = mt.resume(mt.load(tmp_path / "run.safetensors"), iris, epochs=3)
    assert_same_run(resumed, mt.train(pruned, iris, epochs=3))
    assert_mask_is_kept(pruned, resumed.model)


def test_mask_survives_repeated_pruning_and_quantization(pruned, iris):
    sparser = mt.prune(mt.train(pruned, iris, epochs=1).model, 0.75)
    assert not concatenate_weights(sparser)[concatenate_weights(pruned) == 0].any()
    assert np.mean(concatenate_weights(sparser) == 0) == 0.75
    assert_mask_is_kept(sparser, mt.train(mt.quantize(sparser, iris), iris, epochs=1).model)


def test_replaced_head_has_no_mask(pruned, iris):
    data = mt.Dataset(iris.train.x, np.resize(["a", "b"], len(iris.train)), validation=0, test=0)
    sparsity = mt.summarize_weights(mt.train(pruned, data, epochs=1).model)["sparsity"]
    assert sparsity["dense3"] == 0
    assert sparsity["dense1"] == mt.summarize_weights(pruned)["sparsity"]["dense1"]


def test_mask_is_kept_in_shared_layers_and_sublayers(iris):
    class Block(mt.Layer):
        def __init__(self):
            self.dense = mt.Dense(4)

        def forward(self, x):
            return np.tanh(self.dense(x))

    inputs = mt.Input()
    shared = mt.Dense(4)
    network = mt.Graph(inputs, mt.Dense()(shared(Block()(shared(inputs)))))
    pruned = mt.prune(mt.train(network, iris, epochs=1).model, {"dense1": 0.5, "block1.dense": 0.5})
    weights = mt.train(pruned, iris, epochs=2).model.weights()
    assert np.count_nonzero(weights["dense1.weight"]) == np.count_nonzero(weights["block1.dense.weight"]) == 8


@pytest.mark.parametrize(
    ("fraction", "message"),
    [(1, "fraction"), (0.25, "pruned already"), (0.995, "every weight"), ({"relu1": 0.5}, "dense1"), ({}, "empty")],
)
def test_invalid_fraction_is_refused(pruned, fraction, message):
    with pytest.raises(ValueError, match=message):
        mt.prune(pruned, fraction)


@pytest.mark.slow
def test_pruning_and_fine_tuning_match_pytorch(model, pruned, iris):
    import torch
    from torch.nn.utils import prune

    weights = model.weights()
    linears = []
    for name in WEIGHT_NAMES:
        linear = torch.nn.Linear(*weights[name].shape, dtype=torch.float64)
        linear.weight.data = torch.tensor(weights[name].T.copy())
        linear.bias.data = torch.tensor(weights[name.replace("weight", "bias")])
        linears.append(linear)
    network = torch.nn.Sequential(linears[0], torch.nn.ReLU(), linears[1], torch.nn.ReLU(), linears[2])
    prune.global_unstructured([(linear, "weight") for linear in linears], prune.L1Unstructured, amount=0.5)
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.01, weight_decay=0.1)
    x = torch.tensor(model.compute_layer_output(iris.train.x, "flatten1"))
    class_ids = torch.tensor(np.searchsorted(model.classes, iris.train.y))
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(x), class_ids).backward()
        optimizer.step()

    run = mt.train(pruned, iris, optimizer=mt.AdamW(0.01, weight_decay=0.1), batch_size=None, epochs=5)
    for name, linear in zip(WEIGHT_NAMES, linears, strict=True):
        expected = (linear.weight_orig * linear.weight_mask).detach().numpy().T
        np.testing.assert_allclose(run.model.weights()[name], expected, atol=1e-9)
