"""The `finetune` example, which `cargo test -p tokenfeed-candle` has built, against transformers.

Set TOKENFEED_TEST_LLAMA to a model's folder to use its weights in place of a tiny random model's.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
import transformers

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[3] / "target"))
EXAMPLE = os.environ.get("TOKENFEED_FINETUNE", TARGET / "debug/examples/finetune")
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
WORDS = ["the", "a", "cat", "dog", "sees", "likes", "red", "blue", "house", "tree", "what", "now"]
CHATS = [
    [
        {"role": role, "content": " ".join(WORDS[(number * 5 + at) % 12] for at in range(length))}
        for role, length in [("user", 1 + number % 3), ("assistant", 1 + number * 3 % 7)]
    ]
    for number in range(8)
]


def tiny_llama(folder, **config):
    from tokenizers import Tokenizer, models, pre_tokenizers

    special = ["<end>", "<user>", "<assistant>"]
    vocab = {word: number for number, word in enumerate(["?", *special, *WORDS])}
    words = Tokenizer(models.WordLevel(vocab, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    words.add_special_tokens(special)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    # Large weights, so that the loss depends on the context as a trained model's does.
    config = transformers.LlamaConfig(**sizes, vocab_size=16, initializer_range=0.3, **config)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@torch.no_grad()
def loss_one_by_one(folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    total = count = 0
    for chat in CHATS:
        prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"]
        ids = tokenizer.apply_chat_template(chat)["input_ids"]
        ids = torch.tensor(ids[: ids.index(tokenizer.eos_token_id, len(prompt)) + 1])
        logits, targets = model(ids[None]).logits[0, len(prompt) - 1 : -1], ids[len(prompt) :]
        total += torch.nn.functional.cross_entropy(logits, targets, reduction="sum").item()
        count += len(targets)
    return total / count, count


def start(model, out, flags):
    chats = out.parent / "chats.jsonl"
    chats.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in CHATS))
    return subprocess.Popen([EXAMPLE, model, chats, out, *flags.split()], stdout=subprocess.PIPE, text=True)


def finish(*arguments):
    """Each update's loss, and its count of targets."""
    process = start(*arguments)
    output = process.communicate()[0]
    assert process.returncode == 0
    return [(float(loss), int(count)) for loss, count in re.findall(r"loss (\S+) targets (\d+)", output)]


LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA_3 |= {"rope_theta": 500.0, "original_max_position_embeddings": 64}


@pytest.mark.parametrize(
    "config", [{"num_key_value_heads": 2, "tie_word_embeddings": True}, {"rope_parameters": LLAMA_3}]
)
def test_the_packed_loss_is_that_of_transformers_before_and_after_it_falls(tmp_path, config):
    real = os.environ.get("TOKENFEED_TEST_LLAMA")
    model = Path(real or tiny_llama(tmp_path / "model", **config))
    # Each run takes one more epoch, which is one update of several batches.
    flags = f"--seq-len {128 if real else 32} --global-batch-size 8 --learning-rate {0.002 if real else 0.05}"
    losses = []
    for epochs in (1, 2, 3):
        expected, count = loss_one_by_one(model if epochs == 1 else tmp_path / "out/model")
        [(loss, targets)] = finish(model, tmp_path / "out", f"{flags} --epochs {epochs}")
        print(f"candle, packed: {loss:.6f}; transformers, one by one: {expected:.6f}")
        assert (loss, targets) == (pytest.approx(expected, rel=2e-5), count)
        losses.append(loss)
    assert losses[2] < losses[1] < losses[0]


def test_killed_and_resumed_it_ends_with_the_same_weights(tmp_path):
    model = tiny_llama(tmp_path / "model")
    flags = "--seq-len 16 --global-batch-size 2 --epochs 8"
    losses = finish(model, tmp_path / "calm", flags)
    for update, workers in [(2, 0), (9, 3)]:
        process = start(model, tmp_path / "crashed", f"{flags} --workers {workers}")
        assert any(line.startswith(f"update {update} ") for line in process.stdout)
        process.kill()
        assert process.wait() == -9
    rest = finish(model, tmp_path / "crashed", flags)
    assert 0 < len(rest) < len(losses) - 8 and rest == losses[-len(rest) :]
    calm, crashed = ((tmp_path / run / "model/model.safetensors").read_bytes() for run in ("calm", "crashed"))
    assert calm == crashed
