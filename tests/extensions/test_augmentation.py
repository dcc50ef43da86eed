import numpy as np
import pytest

import mltoolkit as mt
from mltoolkit.engine.augmentation import create_augmenter
from mltoolkit.experiments.augmentation_preview import plot_augmentation
from mltoolkit.extensions.augmentation.augmenter import draw_parameters
from mltoolkit.extensions.augmentation.geometry import create_affine_maps, resample_images
from mltoolkit.extensions.augmentation.options import Augment

IMAGES = np.random.RandomState(0).randint(0, 256, (60, 3, 6, 8)).astype(np.uint8)
DATA = mt.Dataset(IMAGES, np.arange(60) % 3, task="classification")
AUGMENT = Augment(flip="both", crop=0.5, shift=0.2, rotate=40, brightness=0.4, contrast=0.4, saturation=0.4)
SETTINGS = {"epochs": 2, "batch_size": 16, "progress": False}


def create_network():
    return mt.Sequential(mt.Conv2d(2, 3), mt.ReLU(), mt.Flatten(), mt.Dense())


def assert_equal_weights(actual, expected, tolerance=0):
    for name, weight in expected.model.weights().items():
        np.testing.assert_allclose(actual.model.weights()[name], weight, rtol=0, atol=tolerance)


def augment_pixels(augment, draws):
    model = mt.Trainer(create_network(), DATA).model
    augmenter = create_augmenter(model, DATA, augment)
    x = model.inputs.transform(IMAGES[: len(draws)], np.float32)
    return augmenter.convert_to_pixels(augmenter.transform_images(x, draws))


@pytest.mark.slow
@pytest.mark.parametrize(("fill", "mode"), [(None, "nearest"), (np.array(7.0), "grid-constant")])
def test_geometry_matches_scipy(fill, mode):
    ndimage = pytest.importorskip("scipy.ndimage")
    images = IMAGES.astype(float)
    maps = create_affine_maps(AUGMENT, draw_parameters(60, 0), 6 / 8)
    center = np.array([2.5, 3.5])
    for image, affine_map, actual in zip(images, maps, resample_images(images, maps, fill), strict=True):
        matrix = affine_map[::-1, 1::-1]
        offset = center - matrix @ center + 8 * affine_map[::-1, 2]
        expected = [ndimage.affine_transform(plane, matrix, offset, order=1, mode=mode, cval=7) for plane in image]
        np.testing.assert_allclose(actual, expected, atol=1e-9)
    rotation = create_affine_maps(Augment(rotate=30), np.ones((1, 8)), 6 / 8)
    expected = ndimage.rotate(images[:1], 30, (2, 3), reshape=False, order=1, mode=mode, cval=7)
    np.testing.assert_allclose(resample_images(images[:1], rotation, fill), expected, atol=1e-9)


def test_flip_shift_and_fill_are_in_pixel_units():
    flipped = augment_pixels(Augment(flip=True), -np.ones((2, 11)))
    np.testing.assert_allclose(flipped, IMAGES[:2, :, :, ::-1], atol=1e-3)
    shifted = augment_pixels(Augment(shift=0.5, fill=9), np.ones((2, 11)))
    expected = np.full((2, 3, 6, 8), 9)
    expected[:, :, :3, :4] = IMAGES[:2, :, 3:, 4:]
    np.testing.assert_allclose(shifted, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "enhancer"), [("brightness", "Brightness"), ("contrast", "Contrast"), ("saturation", "Color")]
)
def test_color_matches_pillow(name, enhancer):
    from PIL import Image, ImageEnhance

    [actual] = augment_pixels(Augment(**{name: 0.5}), np.ones((1, 11)))
    expected = getattr(ImageEnhance, enhancer)(Image.fromarray(IMAGES[0].transpose(1, 2, 0))).enhance(1.5)
    np.testing.assert_allclose(actual.transpose(1, 2, 0), np.asarray(expected), atol=1.5)


@pytest.mark.parametrize("settings", [{}, {"train_last": 1, "unfreeze_at": 1}, {"train_last": 1, "dtype": "bfloat16"}])
def test_resuming_within_an_epoch_is_bitwise_identical(settings, tmp_path):
    settings = SETTINGS | settings
    expected = mt.train(create_network(), DATA, augment=AUGMENT, **settings)
    mt.train(create_network(), DATA, augment=AUGMENT, max_steps=4, **settings).save(tmp_path / "run.safetensors")
    assert_equal_weights(mt.resume(mt.load(tmp_path / "run.safetensors"), DATA, epochs=2, progress=False), expected)
    plain = mt.train(create_network(), DATA, **settings)
    assert plain.history["loss"][0] != expected.history["loss"][0]


@pytest.mark.parametrize("train_last", [None, 1])
def test_stacked_runs_match_single_runs(train_last):
    model = mt.train(create_network(), DATA, **SETTINGS).model
    settings = SETTINGS | {"train_last": train_last, "lr": 0.01}
    comparison = mt.compare(model, DATA, augment=[None, AUGMENT], seeds=2, **settings)
    for index in range(4):
        run = comparison[index]
        expected = mt.train(model, DATA, augment=run.settings.augment, seed=run.settings.seed, **settings)
        assert_equal_weights(run, expected, 1e-5)


def test_frozen_prefix_cost_is_reported_and_scores_are_not_augmented():
    settings = SETTINGS | {"train_last": 1, "metrics": ["f1"]}
    run = mt.train(create_network(), DATA, augment=AUGMENT, **settings)
    cached = mt.train(create_network(), DATA, **settings)
    extra_flops = run.work["done"]["total"] - cached.work["done"]["total"]
    assert extra_flops > 0
    assert f"{extra_flops:,} more" in repr(run)
    assert f"{extra_flops:,} more" in repr(mt.plan(create_network(), DATA, augment=AUGMENT, **settings))
    assert run.history["val_loss"].iloc[-1] == pytest.approx(run.evaluate("validation")["loss"], rel=1e-5)
    assert run.history["f1"].iloc[-1] == pytest.approx(run.evaluate("train")["f1"])


def test_image_targets_get_the_geometry_of_their_inputs():
    data = mt.Dataset(IMAGES / 255, IMAGES / 255)
    augment = Augment(flip=True, rotate=30, shift=0.2)
    identity = mt.Sequential(mt.Conv2d(3, 1))
    run = mt.train(identity, data, augment=augment, optimizer=mt.SGD(0.9), **SETTINGS | {"epochs": 25})
    assert run.history["loss"].iloc[-1] < 1e-4


def test_masks_stay_binary_and_aligned():
    masks = (IMAGES[:, :1] > 127).astype(int)
    data = mt.Dataset(IMAGES, masks, task="multilabel")
    model = mt.Trainer(mt.Sequential(mt.Conv2d(1, 1)), data).model
    targets = masks.reshape(60, -1).astype(np.float32)
    flipped = create_augmenter(model, data, Augment(flip=True)).transform_targets(targets, -np.ones((60, 11)))
    np.testing.assert_array_equal(flipped.reshape(masks.shape), masks[..., ::-1])
    assert set(create_augmenter(model, data, AUGMENT).transform_targets(targets, draw_parameters(60, 0)).flat) == {0, 1}


def test_trainer_augments_its_batches():
    losses = []
    for augment in None, AUGMENT, AUGMENT:
        trainer = mt.Trainer(create_network(), DATA, augment=augment, train_last=1)
        trainer.step(DATA.train.x, DATA.train.y)
        losses.append(trainer.loss)
    assert losses[0] != losses[1] == losses[2]


@pytest.mark.slow
def test_workers_match_one_process():
    pytest.importorskip("mpi4py")
    expected = mt.train(create_network(), DATA, augment=AUGMENT, **SETTINGS)
    assert_equal_weights(mt.train(create_network(), DATA, augment=AUGMENT, workers=2, **SETTINGS), expected, 1e-5)


def test_invalid_settings_are_refused():
    with pytest.raises(ValueError, match="augment= needs images"):
        mt.train(mt.mlp(4), mt.load_dataset("iris"), augment=True)
    with pytest.raises(ValueError, match="LBFGS cannot be combined with augment="):
        mt.train(create_network(), DATA, augment=True, optimizer=mt.LBFGS())
    with pytest.raises(ValueError, match="flat targets"):
        mt.train(create_network(), mt.Dataset(IMAGES, IMAGES.reshape(60, -1) / 255), augment=True)
    with pytest.raises(ValueError, match="shift is a fraction"):
        Augment(shift=4)


def test_plot_has_a_row_for_each_epoch():
    from matplotlib.figure import Figure

    ax = plot_augmentation(DATA, AUGMENT, samples=2, epochs=2, ax=Figure().subplots())
    grid = ax.images[0].get_array()
    assert grid.shape == (20, 17, 3)
    assert not np.allclose(grid[7:13], grid[14:20])
