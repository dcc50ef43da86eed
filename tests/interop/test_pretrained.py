import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from interop.record_timm_outputs import FIXTURE_PATH, MODEL_NAMES, create_images
from PIL import Image
from safetensors.numpy import load_file, save_file

import mltoolkit as mt
from mltoolkit.interop import load_pretrained
from mltoolkit.nn.imagenet_architectures import create_mobilenet_v3_small

CONFIG = {
    "architecture": "mobilenetv3_small_100",
    "num_classes": 5,
    "pretrained_cfg": {
        "input_size": [3, 32, 32],
        "interpolation": "bicubic",
        "crop_pct": 0.875,
        "mean": [0.5, 0.4, 0.3],
        "std": [0.2, 0.25, 0.3],
    },
}


@pytest.fixture(scope="module")
def checkpoint_tensors():
    """Random weights with timm's names and PyTorch's layouts."""
    network = create_mobilenet_v3_small(CONFIG["num_classes"])
    module_names = [layer.name for layer in network.get_leaf_layers()]
    network.build_and_infer_shape((3, 32, 32), np.random.RandomState(0), np.float32)
    tensors = {}
    for module_name, layer in zip(module_names, network.get_leaf_layers(), strict=True):
        for name, tensor in layer.get_tensors().items():
            tensors[f"{module_name}.{name}"] = np.ascontiguousarray(tensor.T)
    return tensors


@pytest.fixture
def checkpoint_directory(checkpoint_tensors, tmp_path):
    write_config(tmp_path)
    save_file(checkpoint_tensors, tmp_path / "model.safetensors")
    return tmp_path


def write_config(directory, **changes):
    (directory / "config.json").write_text(json.dumps(CONFIG | changes))


def create_dataset(labels):
    """Images in which the class determines the brightest channel."""
    class_ids = np.arange(30) % len(labels)
    images = np.random.default_rng(0).integers(0, 100, (30, 3, 32, 32), np.uint8)
    images[np.arange(30), class_ids] += 150
    return mt.Dataset(images, np.array(labels)[class_ids], task="classification")


@pytest.mark.parametrize("labels", [[0, 1], [1, 2, 3], ["cat", "dog"]])
def test_new_labels_get_a_new_head_and_keep_the_preprocessing(checkpoint_directory, labels):
    pretrained = load_pretrained(checkpoint_directory)
    run = mt.train(pretrained, create_dataset(labels), train_last=1, epochs=1)
    assert run.model.classes.tolist() == labels
    assert run.model.output_dim == len(labels)
    assert pretrained.output_dim == 5
    white_image = np.full((1, 3, 32, 32), 255, np.uint8)
    transformed = run.model.transform_inputs(run.model.inputs.encode(white_image)).to_numpy()
    np.testing.assert_allclose(transformed[0, :, 0, 0], [0.5 / 0.2, 0.6 / 0.25, 0.7 / 0.3], rtol=1e-5)


def test_label_names_keep_the_checkpoint_order(checkpoint_directory):
    write_config(checkpoint_directory, label_names=list("edcba"))
    run = mt.train(load_pretrained(checkpoint_directory), create_dataset(["a", "e"]), train_last=1, epochs=1)
    assert run.model.classes.tolist() == list("edcba")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "vit_base"}, "'vit_base'.*resnet18, resnet50, mobilenetv2_100, mobilenetv3_small_100"),
        ({"architecture": "resnet18"}, "is not a resnet18 model"),
        ({"global_pool": "max"}, "global_pool='max'"),
        ({"num_classes": 4}, "classifier.weight is shaped"),
        ({"pretrained_cfg": {}}, "'input_size' is missing"),
    ],
)
def test_unsupported_config_is_refused(checkpoint_directory, changes, message):
    write_config(checkpoint_directory, **changes)
    with pytest.raises(mt.FileError, match=message):
        load_pretrained(checkpoint_directory)


def test_unused_tensor_and_missing_file_are_named(checkpoint_directory):
    path = checkpoint_directory / "model.safetensors"
    save_file(load_file(path) | {"adapter.weight": np.ones(2, np.float32)}, path)
    with pytest.raises(mt.FileError, match=r"adapter\.weight"):
        load_pretrained(checkpoint_directory)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors"):
        load_pretrained(checkpoint_directory)


def test_failed_download_and_missing_extra_are_explained(monkeypatch):
    def fail_download(*args):
        raise ConnectionError("connection refused")

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=fail_download))
    with pytest.raises(OSError, match=r"connection refused.*network connection.*config\.json, model\.safetensors"):
        load_pretrained(MODEL_NAMES[0])
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match="'vision' extra"):
        load_pretrained(MODEL_NAMES[0])


@pytest.mark.slow
@pytest.mark.parametrize("train_last", [1, 4, None])
def test_fine_tuning_changes_only_trainable_layers_and_resumes_bitwise(checkpoint_directory, train_last):
    pretrained = load_pretrained(checkpoint_directory)
    data = create_dataset([0, 1, 2])
    expected = mt.train(pretrained, data, train_last=train_last, epochs=2)
    mt.train(pretrained, data, train_last=train_last, epochs=1).save(checkpoint_directory / "run.safetensors")
    resumed = mt.resume(mt.load(checkpoint_directory / "run.safetensors"), data, epochs=2)
    np.testing.assert_equal(resumed.model.weights(), expected.model.weights())

    original_weights = pretrained.weights()
    weights = expected.model.weights()
    changed_layers = {
        name.split(".")[0] for name in weights if not np.array_equal(weights[name], original_weights[name])
    }
    layer_names = [layer.name for layer in pretrained.get_leaf_layers() if layer.param_shapes]
    assert changed_layers == set(layer_names[-(train_last or len(layer_names)) :])


@pytest.mark.slow
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_probabilities_match_timm(name, tmp_path):
    pytest.importorskip("huggingface_hub")
    expected = json.loads(FIXTURE_PATH.read_text(encoding="utf-8"))[name]
    model = load_pretrained(name)
    exact_image, large_image = create_images()
    Image.fromarray(large_image).save(tmp_path / "large.png")
    probabilities = np.concatenate(
        [model.predict_proba(exact_image.transpose(2, 0, 1)[None]), model.predict_proba([tmp_path / "large.png"])]
    )
    top_probabilities = np.take_along_axis(probabilities, np.array(expected["classes"]), axis=1)
    np.testing.assert_allclose(top_probabilities, expected["probabilities"], rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_fine_tuned_network_has_equal_probabilities_after_saving_and_onnx_round_trip(name, tmp_path):
    pytest.importorskip("huggingface_hub")
    onnxruntime = pytest.importorskip("onnxruntime")
    directory = tmp_path / "photos"
    rng = np.random.default_rng(0)
    for channel, label in enumerate(["red", "green"]):
        (directory / label).mkdir(parents=True)
        for index in range(8):
            pixels = rng.integers(0, 100, (40, 50, 3), np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(directory / label / f"{index}.png")
    run = mt.train(load_pretrained(name), mt.read_images(directory, size=32), train_last=1, lr=0.01, epochs=10)
    assert run.evaluate("train")["accuracy"] == 1
    expected = run.predict_proba(directory)

    run.save(tmp_path / "run.safetensors")
    np.testing.assert_array_equal(mt.load(tmp_path / "run.safetensors").predict_proba(directory), expected)
    mt.export_onnx(run, tmp_path / "tuned.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "tuned.onnx")
    (probabilities,) = session.run(None, {session.get_inputs()[0].name: run.model.onnx_input(directory)})
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)
    imported = mt.import_onnx(tmp_path / "tuned.onnx")
    assert imported.classes.tolist() == ["green", "red"]
    np.testing.assert_allclose(imported.predict_proba(directory), expected, atol=1e-6)
