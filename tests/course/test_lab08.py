import numpy as np
import pytest
from answer_assertions import assert_accepted, assert_rejected


def normalize_weights(weights):
    return weights / weights.sum()


CORRECT_ANSWERS = [
    (1, lambda logits, temperature: normalize_weights(np.exp((logits - logits.max()) / temperature))),
    (1, lambda logits, temperature: [1 / np.exp((logits - logit) / temperature).sum() for logit in logits]),
    (2, lambda length: np.triu(np.full((length, length), -np.inf), 1)),
    (2, lambda length: np.log(np.tri(length))),
    (3, lambda blocks, width, tokens: 8 * blocks * width * tokens),
    (3, lambda blocks, width, tokens: np.empty((2, width), np.float32).nbytes * tokens * blocks),
]
WRONG_ANSWERS = [
    (1, lambda logits, temperature: normalize_weights(np.exp(logits / temperature)), "overflows"),
    (1, lambda logits, temperature: normalize_weights(np.exp(logits) / temperature), "no effect"),
    (1, lambda logits, temperature: normalize_weights(np.exp(logits * temperature)), "instead of multiplying"),
    (1, lambda logits, temperature: np.exp((logits - logits.max()) / temperature), "add up to 1"),
    (2, lambda length: np.triu(np.full((length, length), -np.inf)), "itself"),
    (2, lambda length: np.tril(np.full((length, length), -np.inf), -1), "transposed"),
    (2, lambda length: (1 - np.tri(length)) * -np.inf, "NaN"),
    (2, np.tri, "added to the scores"),
    (3, lambda blocks, width, tokens: 4 * blocks * width * tokens, "a key and a value"),
    (3, lambda blocks, width, tokens: 2 * blocks * width * tokens, "4 bytes"),
    (3, lambda blocks, width, tokens: 8 * width * tokens, "Each block"),
]


@pytest.mark.parametrize(("exercise", "answer"), CORRECT_ANSWERS)
def test_correct_answer_is_accepted(exercise, answer):
    assert_accepted(8, exercise, answer)


@pytest.mark.parametrize(("exercise", "answer", "expected_hint"), WRONG_ANSWERS)
def test_wrong_answer_is_rejected_with_matching_hint(exercise, answer, expected_hint):
    assert_rejected(8, exercise, answer, expected_hint)
