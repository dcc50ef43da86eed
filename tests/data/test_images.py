"""Reading directories of images, predicting from image files, and shaping flat rows."""

import shutil
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mltoolkit as mt
from mltoolkit.cli import main
from mltoolkit.data import image_array
from mltoolkit.data.features import FeaturePreprocessor
from mltoolkit.data.image_dataset import read_images
from mltoolkit.data.image_resizing import ImageResize


def write_images(directory, count=12, seed=0):
    rng = np.random.default_rng(seed)
    for channel, label in enumerate(["red", "green"]):
        (directory / label).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(0, 120, (*rng.integers(20, 40, 2), 3), np.uint8)
            pixels[..., channel] += 120
            Image.fromarray(pixels).save(directory / label / f"{index}.{['png', 'JPG', 'bmp'][index % 3]}")
    return directory


def create_network():
    return mt.Sequential(mt.Conv2d(4, 3), mt.ReLU(), mt.GlobalAvgPool(), mt.Dense())


def encode_images(x, size=(4, 4)):
    return np.asarray(FeaturePreprocessor.for_images(ImageResize(size), [0] * 3, [1] * 3).encode(x))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def run(directory):
    return mt.train(create_network(), read_images(directory, 8), epochs=10, lr=0.05)


def test_resize_scales_the_shorter_side_and_crops_the_center():
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 83, 3), np.uint8))
    expected = image.resize((53, 32), Image.Resampling.BICUBIC).crop((12, 2, 40, 30))
    np.testing.assert_array_equal(ImageResize((28, 28), 0.875, "bicubic").apply(image), expected)


@pytest.mark.parametrize(
    ("mode", "color", "suffix", "expected"),
    [
        ("L", 7, "png", [7, 7, 7]),
        ("1", 1, "png", [255, 255, 255]),
        ("P", (1, 2, 3), "gif", [1, 2, 3]),
        ("I;16", 257 * 100, "png", [100, 100, 100]),
        ("CMYK", (255, 0, 0, 0), "tif", [0, 255, 255]),
        ("RGBA", (9, 9, 9, 0), "png", [255, 255, 255]),
    ],
)
def test_modes_are_converted_to_rgb(tmp_path, mode, color, suffix, expected):
    path = tmp_path / f"image.{suffix}"
    Image.new(mode, (6, 9), color).save(path)
    assert encode_images(path)[0, :, 0, 0].tolist() == expected


def test_exif_rotation_is_applied(tmp_path):
    pixels = np.arange(16, dtype=np.uint8).reshape(4, 4)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "rotated.png", exif=exif)
    np.testing.assert_array_equal(encode_images(tmp_path / "rotated.png")[0, 0], np.rot90(pixels, -1))


def test_array_layouts_and_ranges_give_the_same_pixels():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 6, 6), np.uint8)
    for x in pixels / 255, pixels.astype(float), pixels.transpose(0, 2, 3, 1), list(pixels):
        np.testing.assert_array_equal(encode_images(x, (6, 6)), pixels)
    with pytest.raises(ValueError, match="without normalizing"):
        encode_images(pixels / 128 - 1)


def test_stray_files_are_ignored_and_truncated_files_are_named(tmp_path):
    write_images(tmp_path)
    shutil.copytree(tmp_path / "red", tmp_path / "__MACOSX")
    shutil.copytree(tmp_path / "green", tmp_path / "red" / ".ipynb_checkpoints")
    (tmp_path / "red" / "notes.txt").write_text("text")
    (tmp_path / "red" / "truncated.jpg").write_bytes((tmp_path / "red" / "1.JPG").read_bytes()[:-80])
    with pytest.warns(UserWarning, match="truncated.jpg"):
        data = read_images(tmp_path)
    assert data.classes.tolist() == ["green", "red"]
    assert data.source.shape == (24, 3, 64, 64)


def test_split_directories_are_used_and_copies_leave_training(tmp_path):
    for seed, name in enumerate(["Train", "VAL", "test"]):
        write_images(tmp_path / name, 3, seed)
    shutil.copy(tmp_path / "test" / "red" / "0.png", tmp_path / "Train" / "red" / "copy.png")
    data = read_images(tmp_path)
    for split, name in (data.train, "Train"), (data.validation, "VAL"), (data.test, "test"):
        assert [path.parts[-3] for path in split.x.paths] == [name] * 6
        assert [path.parent.name for path in split.x.paths] == split.y.tolist()
    with pytest.raises(ValueError, match="Remove test="):
        read_images(tmp_path, test=0.1)


def test_copies_stay_in_one_split(tmp_path):
    write_images(tmp_path, 4)
    for path in list(tmp_path.glob("*/*")):
        Image.open(path).save(path.with_suffix(".tif"))
    data = read_images(tmp_path)
    for split in data.train, data.validation, data.test:
        assert set(Counter(path.with_suffix("") for path in split.x.paths).values()) == {2}


def test_predict_takes_paths_images_and_directories(run, directory):
    paths = sorted((directory / "red").iterdir())
    expected = run.predict_proba(paths)
    assert run.predict(str(paths[0])).tolist() == ["red"]
    np.testing.assert_array_equal(run.predict_proba(directory / "red"), expected)
    images = [Image.open(path) for path in paths]  # unlike paths, these JPEGs are decoded at full resolution
    np.testing.assert_allclose(run.predict_proba(images), expected, atol=1e-4)


def test_saved_run_resumes_and_predicts_from_the_command_line(run, directory, tmp_path, capsys):
    path = tmp_path / "run.safetensors"
    mt.train(create_network(), run.data, epochs=5, lr=0.05).save(path)
    resumed = mt.resume(mt.load(path), read_images(directory, 8), epochs=10)
    np.testing.assert_array_equal(resumed.predict_proba(directory), run.predict_proba(directory))
    capsys.readouterr()
    main(["predict", str(path), str(directory / "red" / "0.png")])
    assert capsys.readouterr().out.splitlines() == ["file,prediction", f"{directory / 'red' / '0.png'},red"]


def test_fine_tuning_decodes_each_file_once_at_the_size_of_the_model(run, tmp_path, monkeypatch):
    data = read_images(write_images(tmp_path, seed=1))
    calls = Counter()
    decode_image_file = image_array.decode_image_file

    def count_decoding(path, min_side_length):
        calls[path, min_side_length] += 1
        return decode_image_file(path, min_side_length)

    monkeypatch.setattr(image_array, "decode_image_file", count_decoding)
    mt.train(run.model, data, train_last=1, epochs=3).evaluate()
    assert calls == {(path, 16): 1 for path in data.source.paths}


def test_training_images_are_recognized_under_another_split(run, directory):
    tuned = mt.train(run.model, read_images(directory, seed=1, validation=0, test=0), epochs=1)
    with pytest.raises(ValueError, match="was trained on"):
        mt.train(tuned.model, read_images(directory, seed=2), epochs=1)


def test_flat_rows_take_a_shape(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 36))
    pixels[:, 0] = 0
    frame = pd.DataFrame(pixels).add_prefix("pixel").assign(label=["a", "b"] * 15, id=range(30))
    frame.to_csv(tmp_path / "pixels.csv", index=False)
    data = mt.read_table(tmp_path / "pixels.csv", "label", shape=(1, 6, 6), roles={"id": "ignore"})
    np.testing.assert_array_equal(data.source, pixels.reshape(30, 1, 6, 6))
    mt.train(create_network(), data, epochs=1).save(tmp_path / "run.safetensors")
    loaded = mt.load(tmp_path / "run.safetensors")
    expected = loaded.predict_proba(data.source)
    for x in pixels, frame.iloc[:, ::-1], tmp_path / "pixels.csv":
        np.testing.assert_allclose(loaded.predict_proba(x), expected, atol=1e-6)
    with pytest.raises(ValueError, match="needs 25 columns"):
        mt.Dataset(pixels, frame["label"], shape=(1, 5, 5))


@pytest.mark.slow
def test_prediction_memory_is_bounded(directory):
    network = mt.Sequential(mt.GlobalAvgPool(), mt.Dense())
    model = mt.train(network, read_images(directory, 224), epochs=1).model
    for x in [directory / "red" / "0.png"] * 2000, np.zeros((2000, 3, 224, 224), np.uint8):
        tracemalloc.start()
        model.predict(x)
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak_bytes < 64 * 2**20


def test_quantize_calibrates_at_the_requested_image_size(directory, run):
    data = read_images(directory, 16)
    quantized = mt.quantize(run.model, data)
    expected = mt.quantize(mt.train(run.model, data, epochs=0).model, data)
    assert quantized.onnx_input(directory).shape == (24, 3, 16, 16)
    assert quantized.network.input_shape == (3, 16, 16)
    assert run.model.onnx_input(directory).shape == (24, 3, 8, 8)
    np.testing.assert_array_equal(quantized.predict_proba(directory), expected.predict_proba(directory))


def test_predict_takes_an_iterator_of_paths(directory, run):
    expected = run.predict_proba(list(directory.glob("*/*.png")))
    np.testing.assert_array_equal(run.predict_proba(directory.glob("*/*.png")), expected)


@pytest.mark.parametrize("convert", [list, np.array, pd.Series])
def test_dataset_refuses_image_paths(directory, convert):
    paths = sorted(directory.glob("*/*"))
    with pytest.raises(ValueError, match=r"mt\.read_images"):
        mt.Dataset(convert([str(path) for path in paths]), [path.parent.name for path in paths])
