"""Graphs with branches, channels-last graphs and scikit-learn's MLPs are imported, fine-tuned and exported again."""

import numpy as np
import pytest
from helpers import get_changed_tensors, run_onnxruntime

import mltoolkit as mt

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def assert_survives_fine_tuning(model, x, directory):
    run = mt.train(model, mt.Dataset(x, np.arange(len(x)) % 3, task="classification"), train_last=1, epochs=2)
    assert len(get_changed_tensors(model, run.model)) == 2
    expected = run.predict_proba(x)
    run.save(directory / "run.safetensors")
    mt.export_onnx(mt.load(directory / "run.safetensors"), directory / "tuned.onnx")
    np.testing.assert_allclose(run_onnxruntime(directory / "tuned.onnx", x), expected, atol=1e-5)
    np.testing.assert_array_equal(mt.import_onnx(directory / "tuned.onnx").predict_proba(x), expected)


@pytest.mark.parametrize("opset", [9, 17])
def test_channels_last_graph_with_branches(opset, tmp_path):
    import torch
    from cases import create_module
    from torch import nn
    from torch.nn import functional

    def forward(x, stem, norm, squeeze, head):
        x = functional.pad((x * 0.5 - 1).permute(0, 3, 1, 2), (0, 1, 0, 1))
        x = functional.silu(norm(stem(x).relu()))
        gate = functional.hardsigmoid(squeeze(x.mean((2, 3), keepdim=True)))
        x = torch.cat([x * gate + x, functional.relu6(functional.max_pool2d(x, 3, 1, 1))], 1)
        return head(x.permute(0, 2, 3, 1).mean((1, 2))).log_softmax(1)

    torch.manual_seed(0)
    modules = [nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1), nn.Linear(8, 3)]
    network = create_module(nn, forward, *modules).eval()
    x = torch.randn(30, 8, 8, 3)
    torch.onnx.export(network, (x[:1],), tmp_path / "model.onnx", dynamo=False, opset_version=opset)
    model = mt.import_onnx(tmp_path / "model.onnx")
    np.testing.assert_allclose(model.predict(x.numpy()), network(x).detach(), atol=1e-5)
    assert_survives_fine_tuning(model, x.numpy(), tmp_path)


@pytest.mark.parametrize("labels", [[3, 7], ["a", "b", "c"]], ids=str)
@pytest.mark.parametrize("zipmap", [False, True])
def test_scikit_learn_classifier_keeps_its_labels(labels, zipmap, tmp_path):
    from skl2onnx import to_onnx
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    x = np.random.RandomState(0).normal(5, 2, (30, 4)).astype(np.float32)
    y = np.resize(labels, 30)
    pipeline = make_pipeline(StandardScaler(), MLPClassifier((5,), max_iter=20, random_state=0)).fit(x, y)
    (tmp_path / "model.onnx").write_bytes(to_onnx(pipeline, x, options={"zipmap": zipmap}).SerializeToString())
    model = mt.import_onnx(tmp_path / "model.onnx")
    np.testing.assert_allclose(model.predict_proba(x), pipeline.predict_proba(x), atol=1e-5)
    np.testing.assert_array_equal(model.predict(x), pipeline.predict(x))
    run = mt.train(model, mt.Dataset(x, y, task="classification"), epochs=0)
    np.testing.assert_array_equal(run.predict(x), pipeline.predict(x))


@pytest.mark.parametrize("target_count", [1, 3])
def test_scikit_learn_regressor(target_count, tmp_path):
    from skl2onnx import to_onnx
    from sklearn.neural_network import MLPRegressor

    x = np.random.RandomState(0).standard_normal((30, 4)).astype(np.float32)
    regressor = MLPRegressor(hidden_layer_sizes=(5,), max_iter=20, random_state=0).fit(x, x[:, :target_count].squeeze())
    (tmp_path / "model.onnx").write_bytes(to_onnx(regressor, x).SerializeToString())
    np.testing.assert_allclose(mt.import_onnx(tmp_path / "model.onnx").predict(x), regressor.predict(x), atol=1e-5)


def test_exported_resnet_is_restored(digits, tmp_path):
    run = mt.train(mt.resnet(), digits, epochs=0)
    mt.export_onnx(run, tmp_path / "model.onnx")
    model = mt.import_onnx(tmp_path / "model.onnx")
    np.testing.assert_array_equal(model.predict_proba(digits.test.x), run.predict_proba(digits.test.x))
