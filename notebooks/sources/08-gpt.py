# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#       jupytext_version: 1.19.8
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Lab 8. A tiny GPT, then GPT-2
#
# **Goals.** Train a transformer to predict the next character, sample from it, and run the same layers with GPT-2's weights.
#
# A language model gives the probability of each next token. In *attention*, every position makes a query, a key and a value, and
# takes a weighted mean of the values. The mask is $-\infty$ for later positions, so that no position attends to a later one.
# The rows of $Q$, $K$ and $V$ are the queries, keys and values, $d$ is their length, and
# $\operatorname{softmax}(z)_i = e^{z_i} / \sum_j e^{z_j}$.
#
# $$\text{attention} = \operatorname{softmax}\left(\frac{QK^\top}{\sqrt d} + \text{mask}\right) V$$
#
# The text is Shakespeare's sonnets, and a token is one character. `context=32` is the number of tokens in a sample.
# `mt.gpt(64, layers=2)` has two *blocks*, each with attention and an MLP, and represents a token by a vector of width 64.

# %%
import numpy as np

import mltoolkit as mt
from mltoolkit.course import check_exercise, optional

sonnets = mt.load_dataset("sonnets", context=32, validation=0.05, test=0.05)
run = mt.train(mt.gpt(64, layers=2), sonnets, lr=0.005, schedule=mt.CosineDecay(), epochs=10)
run

# %% [markdown]
# The *perplexity* is $e^\text{loss}$. A uniform distribution over $n$ tokens has perplexity $n$, which is about 60 for this
# vocabulary. The trained model's is about 6.
#
# ## Generating text
#
# To generate text, choose a token, append it and repeat. The model outputs a *logit* $z_i$ for each token. Sampling at
# *temperature* $T$ draws from $\operatorname{softmax}(z / T)$. $T = 0$ is *greedy decoding*: it takes the most probable token.

# %%
for temperature in 0, 0.7, 1.5:
    print(f"--- temperature {temperature}")
    print(run.model.generate("Shall I ", 120, temperature=temperature))

# %% [markdown]
# Greedy decoding repeats itself, and a high temperature produces misspelled words.
#
# The next figure shows the attention weights of the first block, averaged over its four *heads*. Each head has its own queries, keys and values.

# %%
run.model.plot_attention("the sweet love", layer=0);


# %% [markdown]
# The mask makes every weight above the diagonal 0.
#
# ### Exercise 1
#
# Return the sampling probabilities for a vector of logits and a temperature above 0. The result must be finite for logits as
# large as 1,000.

# %% nbgrader={"grade": false, "grade_id": "exercise-1", "locked": false, "schema_version": 3, "solution": true, "task": false}
def compute_probabilities(logits, temperature):
    ### BEGIN SOLUTION
    weights = np.exp((logits - logits.max()) / temperature)
    return weights / weights.sum()
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-1-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(8, 1, compute_probabilities)
### BEGIN HIDDEN TESTS
assert check_exercise(8, 1, compute_probabilities, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ### Exercise 2
#
# Return the causal mask, shaped (length, length). Element `[i, j]` is 0 if position `i` may attend to position `j`, and `-np.inf`
# otherwise.

# %% nbgrader={"grade": false, "grade_id": "exercise-2", "locked": false, "schema_version": 3, "solution": true, "task": false}
def create_causal_mask(length):
    ### BEGIN SOLUTION
    return np.triu(np.full((length, length), -np.inf), 1)
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-2-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
check_exercise(8, 2, create_causal_mask)
### BEGIN HIDDEN TESTS
assert check_exercise(8, 2, create_causal_mask, seed=1)
### END HIDDEN TESTS

# %% [markdown]
# ## GPT-2
#
# GPT-2 is this network with 12 blocks of width 768, and a vocabulary of 50,257 subword tokens. This section needs the `gpt` extra,
# and downloads 550 MB the first time. `optional` prints a message and returns `None` if either is unavailable.

# %%
gpt2 = optional(lambda: mt.load_gpt2("openai-community/gpt2"))
prompt = "Alan Turing theorized that computers would one day become"
if gpt2:
    gpt2.generate(prompt, 30, stream=True)

# %% [markdown]
# Each new token reads every weight once, so the weights can be swapped from disk, as in lab 7:

# %%
if gpt2:
    swapped = mt.load_gpt2("openai-community/gpt2", swap=mt.Swap(budget="25MB"))
    print(swapped.generate(prompt, 8))
    print(swapped.swap)
else:
    print("This section is skipped, because GPT-2 is not loaded.")

# %% [markdown]
# ### Exercise 3
#
# During generation, the *key-value cache* stores each block's key and value for every token, to avoid recomputing them. Each is a
# float32 vector of length `width`. Return the size of the cache in bytes.

# %% nbgrader={"grade": false, "grade_id": "exercise-3", "locked": false, "schema_version": 3, "solution": true, "task": false}
def count_cache_bytes(block_count, width, token_count):
    ### BEGIN SOLUTION
    return block_count * token_count * 2 * width * 4
    ### END SOLUTION


# %% nbgrader={"grade": true, "grade_id": "exercise-3-test", "locked": true, "points": 1, "schema_version": 3, "solution": false, "task": false}
is_exercise_3_solved = check_exercise(8, 3, count_cache_bytes)
### BEGIN HIDDEN TESTS
assert check_exercise(8, 3, count_cache_bytes, seed=1)
### END HIDDEN TESTS

# %%
if is_exercise_3_solved:
    print(f"GPT-2 at its maximum context of 1,024 tokens: {count_cache_bytes(12, 768, 1024) / 1e6:.0f} MB")
else:
    print("This cell is skipped until exercise 3 is solved.")
