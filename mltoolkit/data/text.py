"""A dataset for next-token prediction."""

from typing import Any, NoReturn

import numpy as np

from mltoolkit.data.dataset import Dataset
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.utils.validation import check_int, check_type


class TextDataset(Dataset):
    """A text split into sequences of ``context`` tokens. ``x`` holds the token ids, and ``y`` the next id for each.

    Tokens are characters, unless ``tokenizer`` is a model's (``model.tokenizer``) or a Hugging Face ``Tokenizer``.
    It takes ``Dataset``'s ``validation``, ``test``, ``split``, ``groups`` and ``seed``.
    """

    def __init__(self, text: str, *, context: int = 64, tokenizer: Any = None, **split: Any) -> None:
        check_type("text", text, str, "Path('book.txt').read_text()")
        tokenizer = _resolve_tokenizer(tokenizer, text)
        token_ids = np.array(tokenizer.encode(text), np.int32)
        sample_count = (len(token_ids) - 1) // check_int("context", context)
        if sample_count < 1:
            raise ValueError(
                f"The text has {len(token_ids)} tokens, too few for context={context}. Use a shorter context."
            )
        token_count = sample_count * context
        x = token_ids[:token_count].reshape(sample_count, context)
        y = token_ids[1 : token_count + 1].reshape(sample_count, context)

        for name in "validation", "test":
            if isinstance(split.get(name), tuple | list):
                raise ValueError(f"TextDataset takes a fraction as {name}=, not a pair (x, y).")
        if split.get("split") is None:
            split["split"] = "random"  # the sequences do not overlap

        # Dataset splits x with placeholder targets, which the next-token ids then replace.
        super().__init__(x, np.zeros(sample_count), task="regression", layout="tokens", **split)
        self.name = "text"
        self.task = "text"
        self.task_reason = f"the next of {tokenizer.output_dim:,} tokens"
        self.targets = tokenizer
        self.target_values = y
        for each_split in self.train, self.validation, self.test:
            each_split.y = y[each_split.rows]

    def create_folds(self, fold_count: int) -> NoReturn:
        raise ValueError("folds= does not support text, whose windows overlap. Remove it.")


def _resolve_tokenizer(tokenizer: Any, text: str) -> Tokenizer:
    """Convert the ``tokenizer`` argument. None selects the characters of ``text`` as the vocabulary."""
    tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)  # unwrap a transformers tokenizer
    if tokenizer is None:
        return Tokenizer("".join(sorted(set(text))))
    if hasattr(tokenizer, "to_str"):
        return Tokenizer(tokenizer=tokenizer.to_str())
    check_type("tokenizer", tokenizer, Tokenizer, "model.tokenizer, or a Hugging Face Tokenizer")
    return tokenizer
