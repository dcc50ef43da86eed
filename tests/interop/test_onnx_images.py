"""Image files as the input of another library's ONNX network."""

import numpy as np
import pytest
from PIL import Image

import mltoolkit as mt

pytestmark = pytest.mark.slow

MEAN = [0.5, 0.4, 0.3]
STD = [0.2, 0.25, 0.3]
WEIGHT = np.random.default_rng(0).standard_normal((3, 5)).astype(np.float32)


def write_network(path, sample_shape=(3, 8, 8)):
    """y = mean(x over H and W)·WEIGHT"""
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 20]>
        network (float[N, {", ".join(map(str, sample_shape))}] x) => (float[N, 5] y) {{
            pooled = GlobalAveragePool(x)
            features = Flatten(pooled)
            y = Gemm(features, weight)
        }}""")
    weight = np.resize(WEIGHT, (sample_shape[0], 5))
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, path)
    return path


def test_mean_and_std_scale_image_files(tmp_path):
    model = mt.import_onnx(write_network(tmp_path / "network.onnx"), mean=MEAN, std=STD)
    color = (200, 30, 90)
    Image.new("RGB", (20, 13), color).save(tmp_path / "image.png")
    expected = (np.array(color) / 255 - MEAN) / STD @ WEIGHT
    np.testing.assert_allclose(model.predict(tmp_path / "image.png"), [expected], atol=1e-5)


def test_imported_network_fine_tunes_on_image_files(tmp_path):
    directory = tmp_path / "photos"
    for channel, label in enumerate(["red", "green"]):
        (directory / label).mkdir(parents=True)
        for index in range(10):
            color = np.full(3, index)
            color[channel] = 250
            Image.new("RGB", (20, 13), tuple(color.tolist())).save(directory / label / f"{index}.png")
    model = mt.import_onnx(write_network(tmp_path / "network.onnx"), mean=MEAN, std=STD)
    run = mt.train(model, mt.read_images(directory), train_last=1, augment=True, lr=0.1, epochs=20)
    assert run.evaluate()["accuracy"] == 1

    run.save(tmp_path / "run.safetensors")
    mt.export_onnx(run, tmp_path / "tuned.onnx")
    for restored in mt.load(tmp_path / "run.safetensors"), mt.import_onnx(tmp_path / "tuned.onnx"):
        np.testing.assert_allclose(restored.predict_proba(directory), run.predict_proba(directory), atol=1e-6)
    with pytest.raises(ValueError, match="includes its preprocessing"):
        mt.import_onnx(tmp_path / "tuned.onnx", mean=MEAN, std=STD)


@pytest.mark.parametrize(
    ("sample_shape", "keywords", "message"),
    [
        ((3, 8, 8), {"mean": MEAN}, "std must be a list of 3 numbers"),
        ((3, 8, 8), {"mean": [0.5], "std": [0.5]}, "mean must be a list of 3 numbers"),
        ((3, 8, 8), {"mean": [124, 116, 104], "std": [58, 57, 57]}, "Divide mean and std by 255"),
        ((3, 8, 8), {"mean": MEAN, "std": [0, 1, 1]}, "std must be positive"),
        ((8, 8, 3), {"mean": MEAN, "std": STD}, r"shaped \(8, 8, 3\)"),
    ],
)
def test_invalid_scaling_is_refused(tmp_path, sample_shape, keywords, message):
    with pytest.raises(ValueError, match=message):
        mt.import_onnx(write_network(tmp_path / "network.onnx", sample_shape), **keywords)
