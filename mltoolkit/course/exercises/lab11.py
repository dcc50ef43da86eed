"""Checks for lab 11: pretrained networks."""

from typing import Any

import numpy as np

from mltoolkit.course.exercises.known_mistakes import AnswerCall


def check_normalization(answer: Any, rng: np.random.RandomState) -> None:
    for shape in (2, 3, 3, 3), (1, 3, 4, 5), (3, 3, 2, 2):
        images = rng.randint(0, 256, shape).astype(np.uint8)
        mean = rng.uniform(0.3, 0.6, 3)
        std = rng.uniform(0.1, 0.4, 3)
        channel_mean = mean[:, None, None]
        channel_std = std[:, None, None]
        expected = (images / 255 - channel_mean) / channel_std
        mistakes = {
            "Divide the pixels by 255 first.": (images - channel_mean) / channel_std,
            "Subtract the mean before you divide by std.": images / 255 - channel_mean / channel_std,
            "Divide by std as well.": images / 255 - channel_mean,
        }
        if shape[-1] == 3:
            hint = "mean and std were broadcast along the width. Reshape them to (3, 1, 1)."
            mistakes[hint] = (images / 255 - mean) / std
        call = AnswerCall(answer, images=images, mean=mean, std=std)
        has_shape = isinstance(call.result, np.ndarray) and call.result.shape == shape
        if has_shape and np.allclose(call.result, expected, atol=1e-5):  # float32 has a large relative error near 0.
            continue
        call.require_result(expected, mistakes, "Apply mean[c] and std[c] to images[:, c] / 255, and keep the shape.")


def check_head_parameters(answer: Any, rng: np.random.RandomState) -> None:
    for feature_count, class_count in rng.randint((64, 2), (2049, 50), (4, 2)).tolist():
        weight_count = feature_count * class_count
        mistakes = {
            "That counts the weights. Add the biases.": weight_count,
            "There is one bias for each output, not for each input.": weight_count + feature_count,
            "Each class has its own bias.": weight_count + 1,
        }
        call = AnswerCall(answer, feature_count=feature_count, class_count=class_count)
        hint = "A Dense layer has a weight for each pair of input and output, and a bias for each output."
        call.require_result(weight_count + class_count, mistakes, hint)


def check_training_bytes(answer: Any, rng: np.random.RandomState) -> None:
    for parameter_count in rng.randint(1000, 10_000_000, 4).tolist():
        mistakes = {
            "That is the count of numbers. A float32 takes 4 bytes.": 3 * parameter_count,
            "Count the gradient and both moments.": 8 * parameter_count,
            "Exclude the parameters themselves.": 16 * parameter_count,
            "That is the size in bits.": 96 * parameter_count,
        }
        call = AnswerCall(answer, parameter_count=parameter_count)
        call.require_result(12 * parameter_count, mistakes, "Multiply parameters, arrays and bytes per number.")


CHECKS = {1: check_normalization, 2: check_head_parameters, 3: check_training_bytes}
