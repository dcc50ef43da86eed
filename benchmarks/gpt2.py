"""Time GPT-2 small against transformers: python benchmarks/gpt2.py"""

from functools import partial

import torch
from timing import print_machine_info, print_timings, time_interleaved
from transformers import GPT2LMHeadModel

import mltoolkit as mt

MODEL_NAME = "openai-community/gpt2"
WORKLOADS = [(10, 40), (900, 1), (900, 40)]  # (prompt length, new token count)


def benchmark_generation():
    model = mt.load_gpt2(MODEL_NAME)
    peer_model = GPT2LMHeadModel.from_pretrained(MODEL_NAME).eval()
    swapped_model = mt.load_gpt2(MODEL_NAME, swap=mt.Swap("25MB"))
    sonnets = mt.load_dataset("sonnets", tokenizer=model.tokenizer, context=900)
    token_ids = sonnets.train.x[0].tolist()
    for prompt_length, new_token_count in WORKLOADS:
        prompt = model.tokenizer.decode(token_ids[:prompt_length])
        prompt_ids = torch.tensor([model.tokenizer.encode(prompt)])
        peer_options = {"max_new_tokens": new_token_count, "do_sample": False, "pad_token_id": 0}
        implementations = {
            "mltoolkit": partial(model.generate, prompt, new_token_count),
            "swapped": partial(swapped_model.generate, prompt, new_token_count),
            "transformers": partial(peer_model.generate, prompt_ids, **peer_options),
        }
        seconds = time_interleaved(implementations, round_count=3)
        print_timings(f"{prompt_length} prompt tokens, {new_token_count} new tokens", seconds)
        print(f"  swapped in 25 MB: {seconds['transformers'] / seconds['swapped']:.2f}x unswapped transformers")


if __name__ == "__main__":
    print_machine_info()
    benchmark_generation()
