import numpy as np
import pandas as pd
import pytest
from cases import LAYERS, create_inputs
from helpers import Scale, get_changed_tensors, run_onnxruntime

import mltoolkit as mt
from mltoolkit.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def predict_as_exported(run, x):
    """Return what the ONNX graph must output: a column of regression targets, or class probabilities."""
    if run.model.targets.task == "regression":
        return run.predict(x)[:, None]
    return run.predict_proba(x)


@pytest.mark.parametrize("name", ["Regressor", "Classifier"])
def test_estimators_pass_scikit_learns_checks(name):
    from sklearn.utils.estimator_checks import check_estimator

    results = check_estimator(getattr(mt, name)(), on_fail=None)
    failures = [(result["check_name"], result["exception"]) for result in results if result["status"] == "failed"]
    assert len(results) > 40
    assert not failures


def test_estimators_in_pipelines_and_searches(boston, iris):
    from sklearn.decomposition import PCA
    from sklearn.model_selection import GridSearchCV, cross_val_score
    from sklearn.pipeline import make_pipeline

    assert cross_val_score(make_pipeline(PCA(3), mt.Classifier(lr=0.01)), iris.train.x, iris.train.y).mean() > 0.9
    search = GridSearchCV(mt.Regressor(epochs=20), {"optimizer": [mt.SGD(1e-6), mt.Adam(0.01)]}, cv=2)
    assert search.fit(boston.train.x, boston.train.y).best_index_ == 1
    assert search.score(boston.test.x, boston.test.y) > 0.7


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("boston", None),
        ("digits", None),
        ("breast_cancer", mt.BinaryCrossEntropy()),
        ("iris", mt.BinaryCrossEntropy()),
        ("iris", mt.MSE()),
    ],
    ids=str,
)
def test_export_matches_onnxruntime_and_round_trips(name, loss, tmp_path):
    data = mt.load_dataset(name)
    run = mt.train(mt.mlp(16, dropout=0.1, batch_norm=True), data, epochs=5, loss=loss)
    mt.export_onnx(run, tmp_path / "model.onnx")
    x = np.array(data.test.x, np.float32)
    x[0, 0] = np.nan
    expected = predict_as_exported(run, x)
    np.testing.assert_allclose(run_onnxruntime(tmp_path / "model.onnx", x), expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(mt.import_onnx(tmp_path / "model.onnx").predict(x), run.predict(x))


@pytest.mark.parametrize(("layer", "shape"), [case[:2] for case in LAYERS], ids=repr)
def test_every_layer_exports(layer, shape, tmp_path):
    rng = np.random.RandomState(0)
    data = mt.Dataset(create_inputs(layer, shape, 40, rng), rng.standard_normal(40), scale=False)
    run = mt.train(mt.Sequential(layer, mt.Flatten(), mt.Dense()), data, epochs=3, lr=0.05)
    mt.export_onnx(run, tmp_path / "model.onnx")
    np.testing.assert_allclose(
        run_onnxruntime(tmp_path / "model.onnx", data.test.x)[:, 0], run.predict(data.test.x), atol=1e-5
    )
    imported = mt.import_onnx(tmp_path / "model.onnx")
    np.testing.assert_allclose(imported.predict(data.test.x), run.predict(data.test.x), atol=1e-5)  # LoRA is merged


def test_categories_are_exported_as_one_hot_columns(tmp_path):
    data = mt.load_dataset("penguins")
    run = mt.train(mt.mlp(8), data, epochs=3, checkpoint=tmp_path / "run")
    x = data.test.x
    mt.export_onnx(run, tmp_path / "model.onnx")
    one_hot_columns = [x[name] == value for name, values in data.inputs.categories.items() for value in values]
    output = run_onnxruntime(tmp_path / "model.onnx", np.column_stack([x.select_dtypes("number"), *one_hot_columns]))
    np.testing.assert_allclose(output, run.predict_proba(x), atol=1e-4)  # the year column loses precision in float32
    assert main(["export", str(tmp_path / "run")]) == 0
    np.testing.assert_array_equal(run_onnxruntime(tmp_path / "run.onnx", run.model.onnx_input(x)), output)


def export_torch_module(network, shape, path, dynamo):
    import torch

    torch.onnx.export(network.eval(), (torch.zeros(1, *shape),), path, dynamo=dynamo, verbose=False)


@pytest.mark.parametrize("dynamo", [False, True])
def test_import_from_pytorch_train_the_last_layer_and_export_again(digits, tmp_path, dynamo):
    import torch
    from torch import nn

    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(1, 8, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(128, 64, bias=False),
        nn.LeakyReLU(0.2),
        nn.BatchNorm1d(64),
        nn.Dropout(),
        nn.Linear(64, 10),
    )
    export_torch_module(network, (1, 8, 8), tmp_path / "torch.onnx", dynamo)
    model = mt.import_onnx(tmp_path / "torch.onnx")
    x = digits.test.x
    np.testing.assert_allclose(model.predict(x), network(torch.tensor(x).float()).detach(), atol=1e-4)
    assert not get_changed_tensors(model, mt.train(model, digits, epochs=0).model)

    run = mt.train(model, digits, train_last=1, lr=0.01, epochs=20)
    assert get_changed_tensors(model, run.model) == ["dense2.weight", "dense2.bias"]
    assert run.evaluate()["accuracy"] > 0.9
    mt.export_onnx(run, tmp_path / "tuned.onnx")
    np.testing.assert_allclose(run_onnxruntime(tmp_path / "tuned.onnx", x), run.predict_proba(x), atol=1e-5)


def test_errors_name_the_unsupported_operator_file_or_layer(boston, tmp_path):
    from torch import nn

    export_torch_module(nn.Sequential(nn.Linear(3, 3), nn.PReLU()), (3,), tmp_path / "prelu.onnx", dynamo=False)
    with pytest.raises(mt.FileError, match="operator PRelu"):
        mt.import_onnx(tmp_path / "prelu.onnx")
    (tmp_path / "text.onnx").write_text("not a model")
    with pytest.raises(mt.FileError, match=r"text\.onnx"):
        mt.import_onnx(tmp_path / "text.onnx")
    with pytest.raises(ValueError, match="scale1"):
        mt.export_onnx(mt.train(mt.Sequential(Scale(), mt.Dense()), boston, epochs=0), tmp_path / "custom.onnx")


def test_estimator_passes_column_names_to_a_graph():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 3)), columns=["a", "id", "c"])
    inputs = mt.Input(columns=["id"])
    estimator = mt.Regressor(model=mt.Graph(inputs, mt.Dense()(inputs)), lr=0.1, epochs=50)
    assert estimator.fit(frame, 2 * frame["id"]).score(frame, 2 * frame["id"]) > 0.99
