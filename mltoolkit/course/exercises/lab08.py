"""Checks for lab 8: GPT."""

from typing import Any

import numpy as np

from mltoolkit.course.exercises.known_mistakes import AnswerCall


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """p_i = exp(z_i) / sum_j exp(z_j)"""
    return np.exp(logits - np.logaddexp.reduce(logits))


def check_probabilities(answer: Any, rng: np.random.RandomState) -> None:
    for offset, temperature in (0, rng.uniform(0.4, 0.8)), (0, rng.uniform(1.5, 3)), (990, rng.uniform(0.4, 0.8)):
        logits = offset + rng.normal(size=rng.randint(3, 7))
        call = AnswerCall(answer, logits=logits, temperature=temperature)
        if isinstance(call.result, np.ndarray) and not np.isfinite(call.result).all():
            raise call.create_error("np.exp overflows on large logits. Subtract the largest logit first.")
        mistakes = {
            "The temperature has no effect. Divide the logits by it before np.exp.": compute_softmax(logits),
            "Divide by the temperature instead of multiplying.": compute_softmax(logits * temperature),
        }
        hint = "Exponentiate logits / temperature, and divide by the sum so that the probabilities add up to 1."
        call.require_result(compute_softmax(logits / temperature), mistakes, hint)


def check_causal_mask(answer: Any, rng: np.random.RandomState) -> None:
    for length in 3, 1, *rng.randint(4, 12, 3).tolist():
        is_allowed = np.tri(length, dtype=bool)
        expected = np.where(is_allowed, 0, -np.inf)
        call = AnswerCall(answer, length=length)
        if isinstance(call.result, np.ndarray) and np.isnan(call.result).any():
            raise call.create_error("0 * np.inf is NaN. Select the values with np.where instead of multiplying.")
        mistakes = {
            "The mask is transposed. Row i attends to the columns up to i.": expected.T,
            "A position also attends to itself.": np.where(np.tri(length, k=-1), 0, -np.inf),
            "The mask is added to the scores, so its values are 0 and -np.inf.": is_allowed,
        }
        call.require_result(expected, mistakes, "Only the elements above the diagonal are -np.inf. See np.triu.")


def check_cache_bytes(answer: Any, rng: np.random.RandomState) -> None:
    for block_count, width, token_count in rng.randint((3, 64, 16), (25, 1025, 1025), (4, 3)).tolist():
        expected = block_count * token_count * 2 * width * 4
        mistakes = {
            "Each token has two vectors: a key and a value.": expected // 2,
            "That is the count of numbers. A float32 takes 4 bytes.": expected // 4,
            "Each block has its own keys and values.": expected // block_count,
            "Return bytes, not megabytes.": expected / 1e6,
        }
        call = AnswerCall(answer, block_count=block_count, width=width, token_count=token_count)
        call.require_result(expected, mistakes, "Multiply blocks, tokens, vectors, width and bytes per number.")


CHECKS = {1: check_probabilities, 2: check_causal_mask, 3: check_cache_bytes}
