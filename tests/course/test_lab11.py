import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_rejected


def normalize_channels(images, mean, std):
    channels = [(images[:, index] / 255 - mean[index]) / std[index] for index in range(3)]
    return np.stack(channels, axis=1).astype(np.float32)


CORRECT_ANSWERS = [
    (1, normalize_channels),
    (1, lambda images, mean, std: ((images.swapaxes(1, 3) / 255 - mean) / std).swapaxes(1, 3)),
    (2, lambda features, classes: (features + 1) * classes),
    (2, lambda features, classes: np.empty((features, classes)).size + classes),
    (3, lambda count: 12 * count),
    (3, lambda count: (count + 2 * count) * 32 / 8),
]
WRONG_ANSWERS = [
    (1, lambda images, mean, std: (images / 255 - mean) / std, "along the width"),
    (1, lambda images, mean, std: (images - mean[:, None, None]) / std[:, None, None], "by 255 first"),
    (1, lambda images, mean, std: images / 255 - mean[:, None, None] / std[:, None, None], "Subtract the mean before"),
    (2, lambda features, classes: features * classes, "Add the biases"),
    (2, lambda features, classes: features * (classes + 1), "not for each input"),
    (2, lambda features, classes: features * classes + 1, "its own bias"),
    (3, lambda count: 3 * count, "4 bytes"),
    (3, lambda count: 8 * count, "both moments"),
    (3, lambda count: 16 * count, "Exclude the parameters"),
]


@pytest.mark.parametrize(("exercise", "answer"), CORRECT_ANSWERS)
def test_correct_answer_is_accepted(exercise, answer):
    assert_accepted(11, exercise, answer)


@pytest.mark.parametrize(("exercise", "answer", "expected_hint"), WRONG_ANSWERS)
def test_wrong_answer_is_rejected_with_matching_hint(exercise, answer, expected_hint):
    assert_rejected(11, exercise, answer, expected_hint)
