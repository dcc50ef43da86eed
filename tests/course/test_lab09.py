import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_rejected


def quantize_by_sign(x):
    return np.where(x < 0, x[x < 0].mean(), x[x >= 0].mean())


def create_quantization_answer(quantize):
    return lambda gradient, residual: (
        quantize(gradient + residual),
        gradient + residual - quantize(gradient + residual),
    )


def quantize_with_masks(gradient, residual):
    quantized = gradient + residual
    for mask in quantized < 0, quantized >= 0:
        quantized[mask] = quantized[mask].mean()
    return [quantized, gradient - quantized + residual]


def quantize_in_place(gradient, residual):
    gradient += residual
    return quantize_by_sign(gradient), gradient - quantize_by_sign(gradient)


def sum_weighted_gradients(gradients, counts):
    return sum(gradient * count for gradient, count in zip(gradients, counts, strict=True))


CORRECT_ANSWERS = [
    (1, lambda gradients, counts: np.average(gradients, axis=0, weights=counts)),
    (1, lambda gradients, counts: sum_weighted_gradients(gradients, counts) / sum(counts)),
    (2, create_quantization_answer(quantize_by_sign)),
    (2, quantize_with_masks),
    (3, lambda counts, seconds: counts[np.argmin(seconds)]),
    (3, lambda counts, seconds: min(zip(seconds, counts, strict=True))[1]),
]
WRONG_ANSWERS = [
    (1, lambda gradients, counts: np.mean(gradients, axis=0), "unweighted mean"),
    (1, sum_weighted_gradients, "total number of rows"),
    (1, lambda gradients, counts: sum_weighted_gradients(gradients, counts) / len(counts), "not of workers"),
    (2, create_quantization_answer(lambda x: np.sign(x) * abs(x).mean()), "separate means"),
    (2, create_quantization_answer(lambda x: np.where(x > 0, x[x > 0].mean(), x[x <= 0].mean())), "equals 0"),
    (2, lambda gradient, _: (quantize_by_sign(gradient), gradient - quantize_by_sign(gradient)), "Add the residual"),
    (2, quantize_in_place, "modified gradient"),
    (3, lambda counts, seconds: seconds.argmin(), "That is the index"),
    (3, lambda counts, seconds: seconds.argmin() + 1, "need not be"),
    (3, lambda counts, seconds: counts[seconds.argmax()], "slowest"),
    (3, lambda counts, seconds: seconds.min(), "not the duration"),
]


@pytest.mark.parametrize(("exercise", "answer"), CORRECT_ANSWERS)
def test_correct_answer_is_accepted(exercise, answer):
    assert_accepted(9, exercise, answer)


@pytest.mark.parametrize(("exercise", "answer", "expected_hint"), WRONG_ANSWERS)
def test_wrong_answer_is_rejected_with_matching_hint(exercise, answer, expected_hint):
    assert_rejected(9, exercise, answer, expected_hint)
