import json

import numpy as np
import pytest
from helpers import assert_same_run, assert_same_weights, get_changed_tensors, run_in_new_process
from hypothesis import given
from hypothesis import strategies as st

import mltoolkit as mt
from mltoolkit.data.tokenizer import Tokenizer
from mltoolkit.models.sampling import Sampler
from mltoolkit.nn.kv_cache import KVCache

TEXT = mt.TextDataset("the cat sat on the mat. " * 60, context=16)
PROMPTS = [
    "Alan Turing theorized that computers would one day become",
    "The capital of France is",
    "def main():\n",
    "Shall I compare thee to a summer's day?",
    "In 1969, naïve café owners",
]


@pytest.fixture(scope="module")
def tiny_model():
    return mt.train(mt.gpt(16, heads=2), TEXT, epochs=1, dtype="float64").model


def test_the_loss_and_its_gradient_follow_the_definition(tiny_model):
    logits = tiny_model.logits(TEXT.test.x)
    y = TEXT.test.y
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    loss = -np.log(np.take_along_axis(probabilities, y[..., None], -1)).mean()
    assert mt.train(tiny_model, TEXT, epochs=0).evaluate()["loss"] == pytest.approx(loss)
    one_hot = np.eye(tiny_model.output_dim)[y]
    np.testing.assert_allclose(tiny_model.loss.grad(logits, one_hot), (probabilities - one_hot) / y.size, atol=1e-12)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=4), st.integers(0, 3))
def test_cached_decoding_equals_recomputation_for_any_chunk_sizes(tiny_model, chunk_sizes, padding):
    ids = TEXT.train.x[:2]
    cache = KVCache(np.array([0, padding]), 16, np.float64)
    start = 0
    for chunk_size in chunk_sizes:
        end = start + chunk_size
        logits = tiny_model.get_next_token_logits(ids[:, start:end], cache)
        start = end
        np.testing.assert_allclose(logits[0], tiny_model.logits(ids[:1, :end])[0, -1], atol=1e-9)
        if end > padding:
            np.testing.assert_allclose(logits[1], tiny_model.logits(ids[1:2, padding:end])[0, -1], atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [mt.gpt(32), mt.Sequential(mt.Embedding(None, 8), mt.LSTM(32, sequences=True), mt.Dense())],
    ids=["gpt", "lstm"],
)
def test_character_model_learns_and_generates_beyond_its_context_length(model, capsys):
    run = mt.train(model, TEXT, epochs=30, batch_size=8, lr=0.01)
    assert run.model.generate("the cat ", 9, stream=True) == "the cat sat on th" == capsys.readouterr().out.strip()
    assert len(run.model.generate("the", 60)) == 63
    assert run.evaluate()["accuracy"] > 0.9


def test_a_long_prompt_in_blocks_equals_recomputation():
    data = mt.TextDataset("the cat sat on the mat. " * 60, context=150)
    model = mt.train(mt.gpt(8, heads=2), data, epochs=0, dtype="float64").model
    ids = data.train.x[:1]
    cache = KVCache(np.array([0]), 150, np.float64)
    model.get_next_token_logits(ids[:, :5], cache)
    np.testing.assert_allclose(model.get_next_token_logits(ids[:, 5:], cache), model.logits(ids)[:, -1], atol=1e-9)


def test_batched_generation_equals_single_prompt_generation(tiny_model):
    prompts = ["t", "the cat", "mat."]
    for options in {}, {"temperature": 1.5, "top_k": 5, "seed": 3}:
        assert tiny_model.generate(prompts, 8, **options) == [
            tiny_model.generate(prompt, 8, **options) for prompt in prompts
        ]
    assert tiny_model.generate("t", 12, temperature=2, seed=1) != tiny_model.generate("t", 12, temperature=2, seed=2)
    with pytest.raises(ValueError, match=r"17 tokens.*16"):
        tiny_model.generate("t" * 17)
    with pytest.raises(ValueError, match="'z' are not in the model's vocabulary"):
        tiny_model.generate("z")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [0.0225, 0.25, 0.0025, 0.09]),
        ({"top_k": 2}, [0, 0.5, 0, 0.3]),
        ({"top_p": 0.9}, [0.15, 0.5, 0, 0.3]),
    ],
    ids=str,
)
def test_sampling_has_the_expected_distribution(options, expected):
    rng = np.random.RandomState(0)
    logits = np.log([0.15, 0.5, 0.05, 0.3])
    counts = np.bincount([Sampler(**options).sample_token(logits, rng) for _ in range(4000)], minlength=4)
    np.testing.assert_allclose(counts / 4000, expected / np.sum(expected), atol=0.025)


def test_language_model_supports_compare_save_and_resume(tmp_path):
    result = mt.compare(mt.gpt(8, heads=2), TEXT, lr=[0.01, 0.02], seeds=2, epochs=2, dtype="float64")
    mt.train(mt.gpt(8, heads=2), TEXT, lr=0.02, seed=1, epochs=1, dtype="float64").save(tmp_path / "run")
    resumed = mt.resume(mt.load(tmp_path / "run"), TEXT, epochs=2)
    assert_same_run(result[3], resumed, 1e-9)
    assert resumed.model.generate("the", 9) == result[3].model.generate("the", 9)
    assert "bigram" in repr(result)
    with pytest.raises(ValueError, match=r"tokenizer=model\.tokenizer"):
        mt.train(resumed.model, mt.load_dataset("sonnets"))


def test_non_causal_model_mismatched_vocabulary_and_nan_weights_are_rejected(tiny_model):
    with pytest.raises(ValueError, match="causal=True"):
        mt.train(mt.Sequential(mt.Embedding(None, 8), mt.TransformerBlock(2), mt.Dense()), TEXT)
    with pytest.raises(ValueError, match="different vocabularies"):
        mt.train(tiny_model, TEXT, epochs=0).evaluate(data=mt.TextDataset("the cat sat on the mat " * 60, context=16))
    nan_model = tiny_model.with_weights({name: w * np.nan for name, w in tiny_model.weights().items()})
    with pytest.raises(ValueError, match="not finite"):
        nan_model.generate("the")


def test_attention_is_causal_and_plotted(tiny_model):
    attention_weights = tiny_model.attention("the cat")
    assert attention_weights.shape == (2, 2, 7, 7)
    assert not np.triu(attention_weights, 1).any()
    np.testing.assert_allclose(
        tiny_model.plot_attention("the cat", 0, 1).images[0].get_array(), attention_weights[0, 1]
    )


@pytest.fixture(scope="module")
def gpt2():
    return mt.load_gpt2("openai-community/gpt2")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilgpt2"])
def test_gpt2_matches_transformers(name):
    import torch
    from transformers import GPT2LMHeadModel

    model = mt.load_gpt2(name)
    reference = GPT2LMHeadModel.from_pretrained(name).eval()
    for prompt, text in zip(PROMPTS, model.generate(PROMPTS, 40), strict=True):
        ids = torch.tensor([model.tokenizer.encode(prompt)])
        with torch.no_grad():
            np.testing.assert_allclose(model.logits(prompt), reference(ids).logits[0], atol=1e-3, rtol=0)
        assert text == model.tokenizer.decode(reference.generate(ids, max_new_tokens=40, do_sample=False)[0].tolist())


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_gpt2_continues_the_known_prompt(dtype):
    model = mt.load_gpt2(dtype=dtype)
    assert model.generate(PROMPTS[0], 8) == PROMPTS[0] + " the most powerful machines on the planet."
    assert {w.dtype.name for w in model.weights().values()} == {dtype}


@pytest.mark.slow
def test_fine_tuning_gpt2_unties_the_output_layer_from_the_frozen_embedding(gpt2):
    weights = gpt2.weights()
    assert np.shares_memory(weights["dense1.weight"], weights["embedding1.weight"])
    data = mt.TextDataset(mt.load_dataset("sonnets").card * 3, context=16, tokenizer=gpt2.tokenizer, test=0)
    run = mt.train(gpt2, data, train_last=4, epochs=2, batch_size=8, lr=1e-4)
    changed_layers = {name.split(".")[0] for name in get_changed_tensors(gpt2, run.model)}
    assert changed_layers == {"projection47", "projection48", "layernorm25", "dense1"}
    assert run.history["loss"].iloc[1] < run.history["loss"].iloc[0]


@pytest.mark.slow
def test_swapped_gpt2_stays_within_its_budget_and_writes_nothing(gpt2):
    code = f"""
model = mt.load_gpt2(swap=mt.Swap(budget="25MB"))
result = model.generate({PROMPTS[0]!r}, 40), model.swap.bytes_written, model.swap.resident_peak
"""
    (text, bytes_written, resident_bytes), peak_bytes = run_in_new_process(code)
    assert text == gpt2.generate(PROMPTS[0], 40)
    assert bytes_written == 0
    assert resident_bytes <= 25e6
    assert peak_bytes < 250e6


@pytest.mark.slow
def test_swapped_gpt2_fine_tunes_and_saves(gpt2, tmp_path):
    data = mt.TextDataset(mt.load_dataset("sonnets").card, context=16, tokenizer=gpt2.tokenizer)
    settings = {"train_last": 3, "max_steps": 2, "batch_size": 2, "optimizer": mt.SGD(1e-3)}
    mt.train(mt.load_gpt2(swap=mt.Swap("25MB")), data, **settings).save(tmp_path / "run", model_only=True)
    assert_same_weights(mt.load(tmp_path / "run"), mt.train(gpt2, data, **settings), 1e-5)


@pytest.mark.slow
def test_invalid_gpt2_directories_raise_specific_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        mt.load_gpt2(tmp_path)
    for name in "config.json", "tokenizer.json", "model.safetensors":
        (tmp_path / name).write_text(json.dumps({"model_type": "llama"}))
    with pytest.raises(mt.FileError, match="llama"):
        mt.load_gpt2(tmp_path)
    with pytest.raises(OSError, match="is not a directory"):
        mt.load_gpt2(tmp_path / "absent")


@pytest.mark.slow
def test_an_unreadable_tokenizer_names_the_tokenizers_version():
    with pytest.raises(ValueError, match=r"tokenizers \d.* cannot read"):
        mt.TextDataset("text", tokenizer=Tokenizer(tokenizer=json.dumps({"version": "99.0"})))
