import numpy as np
import pytest
from helpers import assert_same_run

import mltoolkit as mt

GROUPS = {"bias": {"weight_decay": 0, "l1": 0}, "dense1": {"lr_scale": 0.1}}
OPTIMIZER = mt.AdamW(0.01, weight_decay=0.1).with_groups(GROUPS).with_l1(0.01)


def create_dataset(x):
    y = np.random.RandomState(1).standard_normal(len(x))
    return mt.Dataset(x, y, validation=0, test=0, scale=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop"])
def test_groups_and_l1_match_pytorch(name):
    torch = pytest.importorskip("torch")
    data = create_dataset(np.random.RandomState(0).standard_normal((20, 3)))
    model = mt.train(mt.Sequential(mt.Dense(4), mt.Tanh(), mt.Dense()), data, epochs=0, dtype="float64").model
    optimizer = getattr(mt, name)(0.01, weight_decay=0.1).with_groups(GROUPS).with_l1(0.02)
    actual = mt.train(model, data, optimizer=optimizer, epochs=10, batch_size=20, loss=mt.MSE()).model.weights()

    tensors = {key: torch.tensor(value, requires_grad=True) for key, value in model.weights().items()}
    groups = [
        {"params": [tensors["dense1.weight"]], "lr": 0.001},
        {"params": [tensors["dense1.bias"]], "lr": 0.001, "weight_decay": 0},
        {"params": [tensors["dense2.weight"]]},
        {"params": [tensors["dense2.bias"]], "weight_decay": 0},
    ]
    reference = getattr(torch.optim, name)(groups, lr=0.01, weight_decay=0.1)
    x = torch.tensor(np.asarray(data.train.x, float))
    y = torch.tensor((np.reshape(data.train.y, (-1, 1)) - model.targets.mean) / model.targets.scale)
    for _ in range(10):
        reference.zero_grad()
        hidden = torch.tanh(x @ tensors["dense1.weight"] + tensors["dense1.bias"])
        loss = ((hidden @ tensors["dense2.weight"] + tensors["dense2.bias"] - y) ** 2).mean()
        penalty = tensors["dense1.weight"].abs().sum() + tensors["dense2.weight"].abs().sum()
        (loss + 0.02 * penalty).backward()
        reference.step()
    for key, tensor in tensors.items():
        np.testing.assert_allclose(actual[key], tensor.detach().numpy(), atol=1e-7, err_msg=key)


@pytest.mark.parametrize(
    ("selector", "expected_names"),
    [
        ("weight", "lstm1.weight lstm1.recurrent dense1.weight"),
        ("bias", "lstm1.bias layernorm1.bias dense1.bias"),
        ("norm", "layernorm1.weight layernorm1.bias"),
        ("embedding", "embedding1.weight"),
        ("head", "dense1.weight dense1.bias"),
        ("lstm1.recurrent", "lstm1.recurrent"),
    ],
)
@pytest.mark.parametrize("optimizer", [mt.SGD(), mt.Muon()], ids=repr)
def test_lr_scale_applies_to_the_selected_parameters(optimizer, selector, expected_names):
    data = create_dataset(np.random.RandomState(0).randint(5, size=(20, 4)).astype(float))
    network = mt.Sequential(mt.Embedding(5, 3), mt.LSTM(4), mt.LayerNorm(), mt.Dense())
    model = mt.train(network, data, epochs=0, dtype="float64").model
    unscaled = mt.train(model, data, optimizer=optimizer, max_steps=1).model.weights()
    grouped_optimizer = optimizer.with_groups({selector: {"lr_scale": 3}})
    scaled = mt.train(model, data, optimizer=grouped_optimizer, max_steps=1).model.weights()
    assert set(expected_names.split()) <= set(scaled)
    for name, initial in model.weights().items():
        scale = 3 if name in expected_names.split() else 1
        np.testing.assert_allclose(scaled[name] - initial, scale * (unscaled[name] - initial), atol=1e-12)


def test_last_group_overrides_earlier_groups(boston):
    optimizer = mt.SGD().with_groups({"bias": {"lr_scale": 5}, "dense1": {"lr_scale": 1}, "head": {"lr_scale": 1}})
    actual = mt.train(mt.mlp(4), boston, optimizer=optimizer, epochs=1).model.weights()
    np.testing.assert_equal(actual, mt.train(mt.mlp(4), boston, optimizer=mt.SGD(), epochs=1).model.weights())


def test_stacked_and_swapped_runs_equal_a_single_run(boston):
    settings = {"optimizer": OPTIMIZER, "epochs": 2, "dtype": "float64", "schedule": mt.CosineDecay()}
    expected = mt.train(mt.mlp(8), boston, lr=0.03, **settings)
    assert_same_run(mt.compare(mt.mlp(8), boston, lr=[0.01, 0.03], seeds=1, **settings)[1], expected, 1e-9)
    assert_same_run(mt.train(mt.mlp(8), boston, lr=0.03, swap=mt.Swap(2**20), **settings), expected, 1e-9)


def test_groups_survive_freezing_saving_and_resuming(boston, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    settings = {"optimizer": OPTIMIZER, "train_last": 1, "unfreeze_at": 1}
    mt.train(mt.mlp(8), boston, epochs=2, checkpoint=path, **settings)
    loaded = mt.load(path)
    assert repr(loaded.settings.optimizer) == repr(OPTIMIZER)
    assert_same_run(mt.resume(loaded, boston, epochs=3), mt.train(mt.mlp(8), boston, epochs=3, **settings))


def test_repr_shows_the_groups_and_the_original_is_unchanged():
    original = mt.Adam()
    optimizer = original.with_groups({"head": {"lr_scale": 2}}).with_l1(0.5)
    assert repr(optimizer) == "Adam().with_groups({'head': {'lr_scale': 2.0}}).with_l1(0.5)"
    assert repr(original) == "Adam()"


@pytest.mark.parametrize(
    ("groups", "message"),
    [({"dense9": {"l1": 1}}, "dense9"), ({"bias": {"lr": 1}}, "lr_scale"), ({"bias": {"l1": -1}}, "l1")],
)
def test_invalid_groups_are_refused(boston, groups, message):
    with pytest.raises(ValueError, match=message):
        mt.train(mt.mlp(4), boston, optimizer=mt.Adam().with_groups(groups))


def test_optimizer_without_group_support_is_refused():
    class UngroupedSGD(mt.SGD):
        supports_groups = False

    with pytest.raises(ValueError, match="UngroupedSGD supports neither"):
        UngroupedSGD().with_l1(0.1)
