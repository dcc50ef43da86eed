"""Layers read time and features on the correct axes, whichever order the data or the previous layer has."""

import numpy as np
import pytest
from helpers import assert_same_run, assert_same_weights

import mltoolkit as mt

STEP_COUNT = 10
FEATURE_COUNT = 9


class Transpose(mt.Layer):
    def forward(self, x):
        return x.mT

    def input_grad(self, dy):
        return dy.mT


class Double(mt.Layer):
    def forward(self, x):
        return 2 * x

    def input_grad(self, dy):
        return 2 * dy


def create_samples(step_count=STEP_COUNT, feature_count=FEATURE_COUNT):
    rng = np.random.RandomState(0)
    x = rng.standard_normal((40, step_count, feature_count))
    return x * np.logspace(0, 3, feature_count), x[:, -1, 0]


def train_layers(layers, data, **settings):
    return mt.train(mt.Sequential(*layers, mt.Dense()), data, **{"epochs": 2, "dtype": "float64"} | settings)


LAYER_SEQUENCES = [
    [mt.Conv1d(4, 3), mt.GlobalAvgPool()],
    [mt.Conv1d(4, 3), mt.GlobalMaxPool(sequence=True)],
    [mt.BatchNorm(), mt.LSTM(4)],
    [mt.InstanceNorm(), mt.Conv1d(4, 3), mt.LayerNorm(), mt.RNN(5, sequences=True), mt.GlobalMaxPool()],
    [mt.Conv1d(4, 3), mt.Positions(), mt.TransformerBlock(2), mt.GlobalAvgPool()],
    [mt.Residual(mt.Conv1d(4, 3, padding=1), mt.LSTM(5, sequences=True), shortcut=mt.Dense(5)), mt.GlobalAvgPool()],
    [mt.Residual(mt.ReLU(), mt.Dense(5), shortcut=mt.Conv1d(5, 1)), Double(), mt.GlobalAvgPool()],
]


@pytest.mark.parametrize("layers", LAYER_SEQUENCES, ids=repr)
def test_both_layouts_train_the_same_model(layers, tmp_path):
    x, y = create_samples()
    time_first = train_layers(layers, mt.Dataset(x, y, layout="NTF"))
    channels_first = train_layers(layers, mt.Dataset(x.mT, y, layout="NCL"))
    assert_same_weights(time_first, channels_first, 1e-7)
    for run, samples in (time_first, x), (channels_first, x.mT):
        run.save(tmp_path / "run.safetensors")
        loaded = mt.load(tmp_path / "run.safetensors", classes=[Double])
        np.testing.assert_array_equal(loaded.predict(samples), run.predict(samples))


@pytest.mark.parametrize(
    ("layers", "shape", "expected_layout"),
    [
        ([mt.LSTM(3)], (5, 3), "NTF"),
        ([mt.LSTM(3)], (4, 12), "NTF"),
        ([mt.BatchNorm(), mt.SelfAttention(), mt.Flatten()], (9, 9), "NTF"),
        ([mt.Conv1d(2, 3), mt.LSTM(3)], (9, 12), "NCL"),
        ([mt.Conv1d(2, 3), mt.Flatten()], (30, 3), "NTF"),
        ([Transpose(), mt.Conv1d(2, 3), mt.Flatten()], (9, 12), "NTF"),
        ([mt.Flatten()], (9, 9), "grid"),
    ],
    ids=repr,
)
def test_model_determines_the_scaled_axis(layers, shape, expected_layout):
    x, y = create_samples(*shape)
    actual = train_layers(layers, mt.Dataset(x, y))
    assert actual.model.inputs.layout == expected_layout
    assert_same_run(actual, train_layers(layers, mt.Dataset(x, y, layout=expected_layout)))


def test_refitted_scaler_uses_training_samples_and_respects_scale():
    x, y = create_samples()
    data = mt.Dataset(x, y)
    scaler = train_layers([mt.LSTM(3)], data).model.inputs.scaler
    np.testing.assert_allclose(scaler.scale.ravel(), data.train.x.std(axis=(0, 1)))
    assert (train_layers([mt.LSTM(3)], mt.Dataset(x, y, scale=False)).model.inputs.scaler.scale == 1).all()


def test_custom_transpose_is_not_undone():
    x, y = create_samples()
    data = mt.Dataset(x.mT, y, layout="NCL")
    assert_same_run(
        train_layers([mt.Conv1d(4, 3), Transpose(), mt.LSTM(3)], data),
        train_layers([mt.Conv1d(4, 3), mt.LSTM(3)], data),
    )


def test_reused_layers_keep_their_axes():
    x, y = create_samples()
    data = mt.Dataset(x, y, layout="NTF")
    run = train_layers(LAYER_SEQUENCES[3], data)
    reused = mt.train(mt.Sequential(*run.model.layers), data, epochs=0, dtype="float64")
    np.testing.assert_array_equal(reused.predict(x), run.predict(x))


def test_stacking_and_partial_training():
    data = mt.Dataset(*create_samples(), layout="NTF")
    model = mt.Sequential(mt.Conv1d(4, 3), mt.BatchNorm(), mt.LSTM(3), mt.Dense())
    settings = {"train_only": {"conv1d_1": 0.5}, "lr": 0.01, "dtype": "float64"}
    run = mt.train(model, data, epochs=2, seed=1, **settings)
    assert_same_weights(mt.compare(model, data, epochs=2, seeds=[0, 1], **settings)[1], run, 1e-9)
    initial = mt.train(model, data, epochs=0, seed=1, **settings).model.weights()["conv1d_1.weight"]
    is_updated = (run.model.weights()["conv1d_1.weight"] != initial).any(axis=(0, 1, 2))
    assert is_updated.tolist() == [True, True, False, False]


@pytest.mark.slow
def test_text_cnn_step_matches_pytorch():
    import torch
    from test_pytorch_parity import iter_parameter_pairs
    from torch import nn

    ids = np.random.RandomState(0).randint(7, size=(20, 11))
    data = mt.Dataset(ids, np.linspace(0, 1, 20), validation=0, test=0, scale=False)
    layers = [mt.Embedding(7, 5), mt.BatchNorm(), mt.Conv1d(4, 3), mt.InstanceNorm(), mt.Dense(6), mt.GlobalMaxPool()]
    initial = train_layers(layers, data, epochs=0).model
    modules = [nn.Embedding(7, 5), nn.BatchNorm1d(5), nn.Conv1d(5, 4, 3), nn.InstanceNorm1d(4, affine=True)]
    reference = nn.Sequential(*modules, nn.Linear(4, 6), nn.Linear(6, 1)).double()
    for layer, name, parameter, view in iter_parameter_pairs(initial.network, reference):
        view(parameter)[...] = getattr(layer, name)

    features = reference[1:4](reference[0](torch.tensor(data.train.x)).mT)
    output = reference[5](reference[4](features.mT).amax(dim=1))
    nn.functional.mse_loss(output[:, 0], torch.tensor(data.train.y).ravel()).backward()
    torch.optim.SGD(reference.parameters(), 0.1).step()
    run = mt.train(initial, data, optimizer=mt.SGD(0.1), epochs=1, batch_size=20)
    for layer, name, parameter, view in iter_parameter_pairs(run.model.network, reference):
        np.testing.assert_allclose(getattr(layer, name), view(parameter), atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["NTF", "NCL"])
@pytest.mark.parametrize(
    ("layers", "is_importable"),
    [
        *((layers, layers in LAYER_SEQUENCES[:2]) for layers in LAYER_SEQUENCES[:-1]),
        ([mt.BatchNorm(), mt.Conv1d(4, 3), mt.InstanceNorm(), mt.Dense(3), mt.GlobalMaxPool()], True),
    ],
    ids=repr,
)
def test_onnx_export_and_import(layers, is_importable, layout, tmp_path):
    from helpers import run_onnxruntime

    x, y = create_samples()
    if layout == "NCL":
        x = x.mT
    run = train_layers(layers, mt.Dataset(x, y, layout=layout))
    mt.export_onnx(run, tmp_path / "model.onnx")
    np.testing.assert_allclose(run_onnxruntime(tmp_path / "model.onnx", x)[:, 0], run.predict(x), atol=1e-4)
    if is_importable:
        np.testing.assert_allclose(mt.import_onnx(tmp_path / "model.onnx").predict(x), run.predict(x), atol=1e-4)
