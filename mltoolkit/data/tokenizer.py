"""Conversion between text and token ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mltoolkit.utils.arrays import Array
from mltoolkit.utils.optional import import_optional


@dataclass
class Tokenizer:
    """A vocabulary: single characters, or the JSON of a Hugging Face tokenizer. It also encodes text targets."""

    characters: str = ""
    tokenizer: str = field(default="", repr=False)
    names: list[str] = field(default_factory=list, repr=False)
    task = "text"
    metric = "accuracy"

    @cached_property
    def _backend(self) -> Any:
        """The object that encodes and decodes: a Tokenizer in tokenizers 0.x, and a CompiledTokenizer from 1.0."""
        tokenizers = import_optional("tokenizers", "gpt")
        try:
            tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer)
            if hasattr(tokenizer, "compile"):
                return tokenizer.compile()
            return tokenizer
        except Exception as error:  # tokenizers 0.x raises the base class
            raise ValueError(
                f"tokenizers {tokenizers.__version__} cannot read the tokenizer's JSON: {error}. "
                "If a later version of tokenizers wrote it, upgrade tokenizers."
            ) from error

    @cached_property
    def output_dim(self) -> int:
        if self.tokenizer:
            return int(self._backend.get_vocab_size())
        return len(self.characters)

    @property
    def eos_token_id(self) -> int | None:
        """The id of the end-of-text token, or None if the vocabulary has none."""
        if self.tokenizer:
            return self._backend.token_to_id("<|endoftext|>")
        return None

    def encode(self, text: str) -> list[int]:
        if self.tokenizer:
            return list(self._backend.encode(text).ids)
        id_by_character = {character: index for index, character in enumerate(self.characters)}
        unknown_characters = "".join(sorted(set(text) - id_by_character.keys()))
        if unknown_characters:
            raise ValueError(f"The characters {unknown_characters!r} are not in the model's vocabulary. Remove them.")
        return [id_by_character[character] for character in text]

    def decode(self, ids: Sequence[int]) -> str:
        if self.tokenizer:
            return str(self._backend.decode(list(ids)))
        return "".join(self.characters[token_id] for token_id in ids)

    def encode_targets(self, y: Array) -> Array:
        return y

    def transform(self, batch: Array, output_dim: int, dtype: DTypeLike) -> Array:
        """(B, T) → one-hot (B, T, output_dim)"""
        one_hot = np.zeros((*batch.shape, output_dim), dtype)
        np.put_along_axis(one_hot, batch[..., None], 1, axis=-1)
        return one_hot

    def inverse_transform(self, ids: Array) -> Array:
        return ids

    def is_compatible_with(self, other: object) -> bool:
        if not isinstance(other, Tokenizer) or not (self.tokenizer and other.tokenizer):
            return self == other
        return self == other or bool(self._backend.get_vocab() == other._backend.get_vocab())


def check_same_tokenizer(model_tokenizer: object, data_tokenizer: object) -> None:
    if not isinstance(model_tokenizer, Tokenizer) or not model_tokenizer.is_compatible_with(data_tokenizer):
        raise ValueError(
            "The model and the dataset have different vocabularies. Use TextDataset(text, tokenizer=model.tokenizer)."
        )
