"""Test scores and sizes in float32 and in int8: python benchmarks/compression.py [NAME ...]

A NAME is "digits", "boston", "fashion", or a pretrained network such as "timm/resnet18.a1_in1k".
"""

import sys

import numpy as np
from PIL import Image

import mltoolkit as mt

PRETRAINED_NAMES = ["timm/resnet18.a1_in1k", "timm/mobilenetv2_100.ra_in1k", "timm/mobilenetv3_small_100.lamb_in1k"]
IMAGE_SIZE = 64
IMAGE_COUNT = 1500  # 500 for training, and 1,000 for testing


def train_pretrained_head(name):
    """Train a new head on upscaled Fashion-MNIST images."""
    samples = mt.load_dataset("fashion_mnist").train
    indices = np.random.RandomState(0).permutation(len(samples))[:IMAGE_COUNT]
    images = [
        Image.fromarray(image[0].astype(np.uint8)).resize((IMAGE_SIZE, IMAGE_SIZE)) for image in samples.x[indices]
    ]
    x = np.repeat(np.array(images)[:, None], 3, axis=1)
    data = mt.Dataset(x, samples.y[indices], validation=0, test=2 / 3)
    pretrained = mt.load_pretrained(name)
    pretrained.inputs = pretrained.inputs.with_image_size((IMAGE_SIZE, IMAGE_SIZE))
    return mt.train(pretrained, data, train_last=1, epochs=20, lr=0.002, progress=False)


def train_model(name):
    if name == "digits":
        return mt.train(mt.mlp(128), mt.load_dataset("digits"), epochs=30, progress=False)
    if name == "boston":
        return mt.train(mt.mlp(64, 64), mt.load_dataset("boston"), epochs=100, progress=False)
    if name == "fashion":
        return mt.train(mt.cnn(batch_norm=True), mt.load_dataset("fashion_mnist"), epochs=3, progress=False)
    return train_pretrained_head(name)


def format_row(name):
    run = train_model(name)
    test = run.data.test
    models = [run.model, mt.quantize(run.model, run.data)]
    predictions = [model.predict(test.x) for model in models]
    if run.model.classes is None:
        cells = [f"MAE {np.abs(prediction - test.y).mean():.3f}" for prediction in predictions] + [""]
    else:
        cells = [f"{np.mean(prediction == test.y):.1%}" for prediction in predictions]
        cells.append(f"{np.mean(predictions[0] == predictions[1]):.1%}")
    float_sizes, int8_sizes = [mt.summarize_weights(model).loc["total"] for model in models]
    cells += [f"{int8_sizes[column] / float_sizes[column]:.3f}" for column in ("weight_bytes", "total_bytes")]
    return f"| {name} | {len(test):,} | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| model | test samples | float32 | int8 | equal predictions | weight bytes | total bytes |")
    for name in sys.argv[1:] or ["digits", "boston", "fashion", *PRETRAINED_NAMES]:
        print(format_row(name), flush=True)
