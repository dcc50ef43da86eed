"""Show what ``augment=`` does to a dataset, without training."""

from typing import TYPE_CHECKING

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.lazy_array import LazyArray
from mltoolkit.extensions.augmentation.augmenter import Augmenter, draw_parameters
from mltoolkit.extensions.augmentation.options import Augment, parse_augment
from mltoolkit.utils.validation import check_int, check_type

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_GRID_SIZE = 32


def plot_augmentation(
    data: Dataset,
    augment: Augment | bool = True,
    *,
    samples: int = 8,
    epochs: int = 3,
    seed: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Training images in the top row, and below them their augmented versions in the first ``epochs`` epochs."""
    from mltoolkit.plots.augmentation import plot_image_versions

    check_type("data", data, Dataset, "mt.load_dataset('digits')")
    options = parse_augment(augment)
    if options is None:
        raise ValueError(f"augment must be True or an mt.Augment(...); got {augment!r}.")
    if max(check_int("samples", samples), check_int("epochs", epochs)) > MAX_GRID_SIZE:
        raise ValueError(f"samples and epochs are at most {MAX_GRID_SIZE}; got {samples} and {epochs}.")
    inputs = data.inputs
    dtype = np.dtype(np.float32)
    encoded = LazyArray.from_array(data.encoded).subset(data.train.rows)
    images = encoded.map(lambda batch: inputs.transform(batch, dtype), inputs.shape, dtype)
    augmenter = Augmenter(options, inputs, data.targets, images)

    indices = np.linspace(0, images.sample_count - 1, min(samples, images.sample_count)).astype(np.intp)
    versions = [images.take(indices)]
    for epoch in range(epochs):
        draws = draw_parameters(images.sample_count, check_int("seed", seed, 0), epoch)
        versions.append(augmenter.transform_images(versions[0], draws[indices]))
    pixels = np.array([augmenter.convert_to_pixels(version) for version in versions])
    black, white = augmenter.pixel_range
    return plot_image_versions((pixels - black) / (white - black or 1), ax=ax)
