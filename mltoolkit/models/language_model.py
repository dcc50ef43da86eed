"""A model that predicts the next token, and so can generate text."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mltoolkit.data.targets import Targets
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.models.model import Model
from mltoolkit.models.sampling import Sampler
from mltoolkit.nn.activations import softmax
from mltoolkit.nn.attention import ScaledDotProductAttention
from mltoolkit.nn.dense import Dense
from mltoolkit.nn.embedding import Positions
from mltoolkit.nn.kv_cache import KVCache
from mltoolkit.nn.layer import Layer
from mltoolkit.nn.nodes import Node, propagate, run_inference
from mltoolkit.utils.arrays import Array
from mltoolkit.utils.rng import create_rng
from mltoolkit.utils.validation import check_int, check_type

if TYPE_CHECKING:
    from matplotlib.axes import Axes

REPLACEMENT_CHARACTER = "\ufffd"  # what the first bytes of an incomplete character decode to


def split_head(nodes: list[Node]) -> tuple[list[Node], list[Node]]:
    """Separate a final Dense layer, whose output is as wide as the vocabulary, from the nodes before it."""
    if isinstance(nodes[-1].layer, Dense):
        return nodes[:-1], nodes[-1:]
    return nodes, []


class LanguageModel(Model):
    """Token ids (B, T) → a logit for every next token, (B, T, vocabulary)."""

    targets: Tokenizer

    @property
    def tokenizer(self) -> Tokenizer:
        return self.targets

    def _get_position_limits(self) -> list[int]:
        return [layer.param_shapes["weight"][0] for layer in self.get_leaf_layers() if isinstance(layer, Positions)]

    @property
    def context(self) -> int:
        """The maximum number of tokens that the model reads at once."""
        return min(self._get_position_limits(), default=self.inputs.raw_shape[0])

    def logits(self, tokens: str | Any) -> Array:
        """The logits after each token of a text, (T, vocabulary), or of rows of ids, (B, T, vocabulary)."""
        if isinstance(tokens, str):
            return np.asarray(self.logits([self._encode_prompt(tokens)])[0])
        ids = np.asarray(tokens, self.dtype)
        if ids.ndim != 2 or any(ids.shape[1] > limit for limit in self._get_position_limits()):
            raise ValueError(f"The model takes a text, or rows of up to {self.context:,} ids; got shape {ids.shape}.")
        return run_inference(self.get_nodes(), ids)

    def predict(self, x: Any) -> Array:
        """The most probable next id at each position of a text, or of rows of ids. ``generate`` writes text."""
        if isinstance(x, str):
            return np.asarray(self.logits(x).argmax(axis=-1))
        return np.array([self.logits([row])[0].argmax(axis=-1) for row in np.asarray(x)])

    def predict_proba(self, x: Any) -> Array:
        return softmax(self.logits(x))

    def _encode_prompt(self, text: str) -> list[int]:
        check_type("A prompt", text, str, '"Once upon a time"')
        ids = self.targets.encode(text)
        if not 0 < len(ids) <= self.context:
            raise ValueError(f"The prompt has {len(ids):,} tokens, and this model reads from 1 to {self.context:,}.")
        return ids

    def get_next_token_logits(self, ids: Array, cache: KVCache) -> Array:
        """The logits of the token after ``ids`` (B, count), which follow what ``cache`` holds."""

        def decode(layer: Layer, x: Array) -> Array:
            y = layer.decode(x, cache)
            layer.clear_saved_tensors()
            if self.storage_dtype is not None and layer.flops():
                return y.astype(self.storage_dtype).astype(self.dtype)
            return y

        body, head = split_head(self.get_nodes())
        cache.advance(ids.shape[1])
        hidden = propagate(body, ids.astype(self.dtype), decode)
        return run_inference(head, hidden[:, -1:])[:, 0]

    def _iter_next_logits(self, sequences: list[list[int]], count: int) -> Iterator[Array]:
        """The logits of the next token of each sequence, ``count`` times. The caller appends its choice in between."""
        nodes = self.get_nodes()
        if not all(node.layer.supports_kv_cache for node in nodes):
            for _ in range(count):
                yield np.array([self.logits([sequence[-self.context :]])[0, -1] for sequence in sequences])
            return
        cache = None
        window_size = self.context
        for generated_count in range(count):
            if cache is None or cache.length == cache.capacity:
                windows = [sequence[-window_size:] for sequence in sequences]
                window_size = (self.context + 1) // 2  # a full cache restarts from half of the context
                max_length = max(map(len, windows))
                padding = np.array([max_length - len(window) for window in windows])
                capacity = min(self.context, max_length + count - generated_count)
                cache = KVCache(padding, capacity, self.storage_dtype or self.dtype)
                new_ids = [[0] * (max_length - len(window)) + window for window in windows]
            yield self.get_next_token_logits(np.array(new_ids), cache)
            new_ids = [sequence[-1:] for sequence in sequences]

    def generate(
        self,
        prompt: str | Sequence[str],
        tokens: int = 40,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        stream: bool = False,
    ) -> Any:
        """The prompt and its continuation, or a list of those for a list of prompts.

        It takes the most probable token, unless ``temperature``, ``top_k`` or ``top_p`` asks for sampling.
        ``stream=True`` prints the first text as it grows. An interrupt returns what has been generated.
        """
        if isinstance(prompt, str):
            options: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
            return self.generate([prompt], tokens, seed=seed, stream=stream, **options)[0]
        prompts = list(prompt)
        sampler = Sampler(temperature, top_k, top_p)
        if not prompts:
            return []
        sequences = [self._encode_prompt(text) for text in prompts]
        prompt_lengths = list(map(len, sequences))
        rngs = [create_rng(seed, "sampling") for _ in prompts]
        eos_token_id = self.targets.eos_token_id
        printed_length = 0

        def get_text(index: int) -> str:
            new_ids = sequences[index][prompt_lengths[index] :]
            return prompts[index] + self.targets.decode([token for token in new_ids if token != eos_token_id])

        try:
            for logits in self._iter_next_logits(sequences, check_int("tokens", tokens, 0)):
                if not np.isfinite(logits).all():
                    raise ValueError(
                        "The model's outputs are not finite. If its run diverged, lower the learning rate."
                    )
                for index, sequence in enumerate(sequences):
                    if len(sequence) > prompt_lengths[index] and sequence[-1] == eos_token_id:
                        sequence.append(sequence[-1])
                    else:
                        sequence.append(sampler.sample_token(logits[index], rngs[index]))
                if stream and not get_text(0).endswith(REPLACEMENT_CHARACTER):
                    print(get_text(0)[printed_length:], end="", flush=True)
                    printed_length = len(get_text(0))
                if all(sequence[-1] == eos_token_id for sequence in sequences):
                    break
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
        if stream:
            print(get_text(0)[printed_length:])
        return [get_text(index) for index in range(len(prompts))]

    def attention(self, text: str) -> Array:
        """How much each token attends to each other: (layers, heads, T, T)."""
        attention_maps = []

        def forward_and_record(layer: Layer, x: Array) -> Array:
            y = layer.forward(x)
            if isinstance(layer, ScaledDotProductAttention):
                attention_maps.append(layer.attention[0])
            layer.clear_saved_tensors()
            return y

        body, _ = split_head(self.get_nodes())
        propagate(body, np.array([self._encode_prompt(text)], self.dtype), forward_and_record)
        if not attention_maps:
            raise ValueError("This model has no attention layers.")
        return np.array(attention_maps)

    def plot_attention(
        self, text: str, layer: int = -1, head: int | None = None, *, ax: "Axes | None" = None
    ) -> "Axes":
        """One layer's attention on a text: that of one head, or the mean of all. Both count from 0."""
        from mltoolkit.plots.predictions import plot_attention

        attention = self.attention(text)
        layer_count, head_count = attention.shape[:2]
        if not -layer_count <= layer < layer_count or not 0 <= (head or 0) < head_count:
            raise ValueError(f"The model has {layer_count} layers of {head_count} heads, counted from 0.")
        labels = [self.targets.decode([token]) for token in self._encode_prompt(text)]
        title = f"layer {layer % layer_count}"
        if head is None:
            return plot_attention(attention[layer].mean(axis=0), labels, f"{title}, mean of the heads", ax=ax)
        return plot_attention(attention[layer, head], labels, f"{title}, head {head}", ax=ax)


def get_model_class(targets: Targets) -> type[Model]:
    if isinstance(targets, Tokenizer):
        return LanguageModel
    return Model
