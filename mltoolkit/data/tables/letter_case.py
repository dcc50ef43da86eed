"""Merge category values that differ only in letter case, unless the case is significant."""

import re
import unicodedata
from collections import defaultdict

import pandas as pd

from mltoolkit.utils.validation import format_names

GENOTYPE = re.compile(r"(?:([a-z])/?\1 ?)+")  # aa, a/a and aabb, in lower case
TWO_LETTER_WORDS = ("no", "ok", "on", "up", "si", "sí", "ja")


def get_word_key(word: str) -> str:
    """Return ``word`` normalized for comparison. A single letter is a code, and keeps its case."""
    if len(word) < 2:
        return word
    return unicodedata.normalize("NFKC", word).casefold().removesuffix(".")


def merge_spellings(column: pd.Series, case_sensitive: bool | None) -> pd.Series:
    """Replace each word with its most frequent spelling. ``case_sensitive=None`` decides from the values."""
    if case_sensitive:
        return column
    counts = column.value_counts()
    spellings = defaultdict(list)
    for word in counts.index:
        if isinstance(word, str):
            spellings[get_word_key(word)].append(word)
    variants = {key: words for key, words in spellings.items() if len(words) > 1}
    if not variants:
        return column
    if case_sensitive is None:
        are_ids = len(counts) > max(20, counts.sum() / 2)
        if are_ids or any(GENOTYPE.fullmatch(key) for key in variants):
            return column
        for key, words in variants.items():
            if _may_be_codes(key, words):
                raise ValueError(
                    f"Column {column.name!r} has {format_names(words)}, which differ only in letter case. Pass "
                    "case_sensitive=True if they are different values, or case_sensitive=False to merge them."
                )
    replacements = {word: words[0] for words in variants.values() for word in words}
    return column.map({value: value for value in counts.index} | replacements)


def _may_be_codes(key: str, words: list[str]) -> bool:
    """Whether ``words`` resemble symbols such as Co and CO, or mPa and MPa."""
    if len(key) == 2:
        return key not in TWO_LETTER_WORDS
    return len(key) <= 4 and any(word not in (word.lower(), word.upper(), word.title()) for word in words)
