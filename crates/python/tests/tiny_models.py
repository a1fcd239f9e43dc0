"""Tiny random models, documents for them, and their loss on those one by one."""

import numpy as np
import torch
import transformers

# Large weights, so that the loss depends on the context as a trained model's does.
SIZES = {"vocab_size": 100, "hidden_size": 32, "intermediate_size": 48, "initializer_range": 0.3}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0}
KINDS = {
    "llama": {},
    "qwen3": {"head_dim": 8},
    "gemma3_text": {
        "head_dim": 8,
        "sliding_window": 6,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "lfm2": {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
}


def tiny(kind, attention="sdpa"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **KINDS[kind])
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def documents(count, longest=14):
    """Each has a masked prompt, and its own number as its first token."""
    random, made = np.random.default_rng(5), []
    for number in range(count):
        ids = np.append(number + 1, random.integers(1, 100, random.integers(2, longest)))
        prompt = np.arange(len(ids)) < random.integers(0, len(ids))
        made.append({"input_ids": ids, "labels": np.where(prompt, -100, ids)})
    return made


@torch.no_grad()
def loss_one_by_one(model, documents):
    total = count = 0
    for document in documents:
        ids, targets = (torch.from_numpy(document[key]) for key in ("input_ids", "labels"))
        logits = model(ids[None], use_cache=False).logits[0, :-1]
        total += torch.nn.functional.cross_entropy(logits, targets[1:], reduction="sum").item()
        count += int((targets[1:] != -100).sum())
    return total / count
