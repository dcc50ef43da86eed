import numpy as np
import pytest
from helpers import assert_same_run

import mltoolkit as mt
from mltoolkit.optim.muon import orthogonalize_matrix


def orthogonalize_by_svd(matrix):
    """Apply five Newton-Schulz polynomials to the singular values."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return (left * values) @ right


@pytest.mark.parametrize("shape", [(5, 12), (12, 5), (1, 4), (6, 6)])
def test_orthogonalization_matches_svd(shape):
    matrix = np.random.RandomState(0).standard_normal(shape)
    actual = orthogonalize_matrix(matrix, 5)
    np.testing.assert_allclose(actual, orthogonalize_by_svd(matrix), atol=1e-10)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    assert np.linalg.norm(actual - left @ right, 2) < 0.35
    assert not orthogonalize_matrix(np.zeros(shape), 5).any()


def create_graph_with_two_heads():
    inputs = mt.Input()
    hidden = mt.Tanh()(mt.Dense(5)(inputs))
    return mt.Graph(inputs, mt.Add()(mt.Dense(1)(hidden), mt.Dense(1)(inputs)))


@pytest.mark.parametrize(
    ("layers", "shape", "hidden_names"),
    [
        ([mt.Dense(5), mt.LayerNorm(), mt.Dense(3), mt.Dense()], (4,), {"dense1.weight", "dense2.weight"}),
        ([mt.Conv2d(3, 2), mt.Flatten(), mt.Dense()], (2, 4, 4), {"conv2d_1.weight"}),
        ([mt.Embedding(5, 3), mt.LSTM(4), mt.Dense()], (4,), {"lstm1.weight", "lstm1.recurrent"}),
        ([create_graph_with_two_heads()], (4,), {"dense1.weight"}),
    ],
)
def test_first_step_orthogonalizes_only_hidden_matrices(layers, shape, hidden_names):
    rng = np.random.RandomState(0)
    x = rng.randint(5, size=(30, *shape)).astype(float)
    layout = {1: "NF", 3: "NCHW"}[len(shape)]
    data = mt.Dataset(x, rng.standard_normal(30), layout=layout, validation=0, test=0, scale=False)
    model = mt.train(mt.Sequential(*layers), data, epochs=0, dtype="float64").model

    def compute_updates(optimizer):
        weights = mt.train(model, data, optimizer=optimizer, max_steps=1).model.weights()
        return {name: (initial - weights[name]) / optimizer.lr for name, initial in model.weights().items()}

    gradients = compute_updates(mt.SGD())
    expected = compute_updates(mt.AdamW(weight_decay=0))
    for name in hidden_names:
        matrix = gradients[name].reshape(-1, gradients[name].shape[-1])
        expected[name] = 0.2 * max(matrix.shape) ** 0.5 * orthogonalize_by_svd(matrix).reshape(gradients[name].shape)
    for name, update in compute_updates(mt.Muon(weight_decay=0)).items():
        np.testing.assert_allclose(update, expected[name], atol=1e-7, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_muon_matches_pytorch_within_bfloat16_error(shape):
    torch = pytest.importorskip("torch")
    rng = np.random.RandomState(0)
    initial = rng.standard_normal(shape)
    weights = initial.copy()
    slots = np.zeros((2, *shape))
    parameter = torch.nn.Parameter(torch.tensor(initial))
    reference = torch.optim.Muon([parameter], lr=0.02, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    for step in range(1, 21):
        gradient = rng.standard_normal(shape)
        parameter.grad = torch.tensor(gradient)
        reference.step()
        mt.Muon(weight_decay=0.1).update(weights, gradient, 0.02, step, *slots)
    expected = parameter.detach().numpy()
    assert np.linalg.norm(weights - expected) < 0.02 * np.linalg.norm(expected - initial)


def test_swapped_run_equals_run_in_memory(boston):
    settings = {"optimizer": mt.Muon(), "epochs": 2, "dtype": "float64"}
    expected = mt.train(mt.mlp(8, 6), boston, **settings)
    assert_same_run(mt.train(mt.mlp(8, 6), boston, swap=mt.Swap(budget=2**20), **settings), expected, 1e-9)


@pytest.mark.parametrize(
    "settings",
    [{}, {"train_last": 1, "unfreeze_at": 2}, {"skip": mt.SkipUpdates()}, {"dtype": "float16"}],
    ids=str,
)
def test_compared_run_equals_single_run_and_learns(boston, settings):
    settings = {"optimizer": mt.Muon(), "lr": 0.02, "epochs": 5} | settings
    expected = mt.train(mt.mlp(8, 6), boston, seed=1, **settings)
    assert_same_run(mt.compare(mt.mlp(8, 6), boston, seeds=2, **settings)[1], expected, 1e-6)
    assert expected.history["loss"].iloc[-1] < 0.6 * expected.history["loss"].iloc[0]


def test_frozen_head_does_not_change_the_rule_of_a_hidden_matrix(boston):
    settings = {"optimizer": mt.Muon(), "max_steps": 1}
    expected = mt.train(mt.mlp(8), boston, **settings).model.weights()
    actual = mt.train(mt.mlp(8), boston, train_only="dense1", **settings).model.weights()
    np.testing.assert_array_equal(actual["dense1.weight"], expected["dense1.weight"])


def test_partial_units_are_refused(boston):
    with pytest.raises(ValueError, match="update entire matrices"):
        mt.train(mt.mlp(8), boston, optimizer=mt.Muon(), train_only={"dense1": 0.5})
    with pytest.raises(ValueError, match="update entire matrices"):
        mt.Trainer(mt.mlp(8), boston, optimizer=mt.Muon()).freeze(train_only={"dense1": 0.5})


def test_run_resumed_from_a_checkpoint_equals_uninterrupted_run(boston, tmp_path):
    path = tmp_path / "checkpoint.safetensors"
    settings = {"optimizer": mt.Muon(), "train_last": 1, "unfreeze_at": 1}
    mt.train(mt.mlp(8, 6), boston, epochs=2, checkpoint=path, **settings)
    resumed = mt.resume(mt.load(path), boston, epochs=4)
    assert_same_run(resumed, mt.train(mt.mlp(8, 6), boston, epochs=4, **settings))


@pytest.mark.parametrize("settings", [{}, {"ema_decay": 0.9}, {"train_last": 2, "unfreeze_at": 1}])
@pytest.mark.parametrize("optimizer", [mt.Muon(), mt.Muon().with_groups({"bias": {"lr_scale": 0.5}}).with_l1(1e-3)])
def test_stacked_run_equals_the_run_alone(optimizer, settings):
    x = np.random.default_rng(0).normal(size=(60, 2, 5, 5))
    data = mt.Dataset(x, x.sum(axis=(1, 2, 3)), layout="NCHW")
    model = mt.Sequential(mt.Conv2d(3, 3), mt.Flatten(), mt.Dense(40), mt.Tanh(), mt.Dense())
    settings = settings | {"optimizer": optimizer, "epochs": 2, "dtype": "float64"}
    result = mt.compare(model, data, lr=[0.003, 0.01], seeds=2, **settings)
    assert result[-1].stack_index > 0
    expected = mt.train(model, data, lr=0.01, seed=1, **settings).model.weights()
    for name, tensor in result[-1].model.weights().items():
        np.testing.assert_allclose(tensor, expected[name], atol=1e-9)
