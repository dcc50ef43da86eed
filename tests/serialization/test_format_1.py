"""Files that release 0.1.0 wrote load, predict the same values, and resume as that release resumed them."""

import numpy as np
import pytest
from format_1_cases import CASES, DIRECTORY, ONNX_CASES, RESUMED_EPOCHS, load_iris, predict_samples

import mltoolkit as mt

EXPECTED = dict(np.load(DIRECTORY / "expected.npz"))
RESUME_CASES = [
    pytest.param(name, marks=[pytest.mark.slow] if "workers" in settings else [])
    for name, (_, _, settings) in CASES.items()
]


def assert_predictions_match(model, name):
    data = CASES[name][1]()
    np.testing.assert_allclose(predict_samples(model, data), EXPECTED[f"{name}/predictions"], rtol=1e-4, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Filled missing")
@pytest.mark.parametrize("name", CASES)
def test_run_predicts_the_same_values_before_and_after_saving_again(name, tmp_path):
    run = mt.load(DIRECTORY / f"{name}.safetensors")
    assert_predictions_match(run.model, name)
    run.save(tmp_path / "copy.safetensors")
    assert_predictions_match(mt.load(tmp_path / "copy.safetensors").model, name)


@pytest.mark.filterwarnings("ignore:Filled missing")
def test_model_only_file_predicts_the_same_values():
    assert_predictions_match(mt.load(DIRECTORY / "model_only.safetensors").model, "regression")


@pytest.mark.parametrize("name", RESUME_CASES)
def test_run_resumes_on_the_same_data(name):
    resumed = mt.resume(mt.load(DIRECTORY / f"{name}.safetensors"), CASES[name][1](), epochs=RESUMED_EPOCHS)
    assert list(resumed.history["epoch"]) == list(range(1, RESUMED_EPOCHS + 1))
    for tensor_name, tensor in resumed.model.weights().items():
        np.testing.assert_allclose(tensor, EXPECTED[f"{name}/{tensor_name}"], atol=2e-5, err_msg=tensor_name)


def test_comparison_keeps_its_tables_and_models():
    data = load_iris()
    result = mt.load(DIRECTORY / "comparison.safetensors", data=data)
    np.testing.assert_allclose(result.runs["test_accuracy"], EXPECTED["comparison/test_accuracy"])
    np.testing.assert_array_equal(result.history["val_loss"], EXPECTED["comparison/val_loss"])
    np.testing.assert_allclose(predict_samples(result[5].model, data), EXPECTED["comparison/predictions"], atol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Filled missing")
@pytest.mark.parametrize("name", ONNX_CASES)
def test_exported_onnx_file_imports_with_its_preprocessing(name):
    assert_predictions_match(mt.import_onnx(DIRECTORY / f"{name}.onnx"), name)
