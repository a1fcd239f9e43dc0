"""Set TOKENFEED_TEST_GPT2 to a model's name, such as openai-community/gpt2, to use trained weights."""

import os

import numpy as np
import pytest

import tokenfeed

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
import tokenfeed.torch  # noqa: E402


def gpt2():
    if name := os.environ.get("TOKENFEED_TEST_GPT2"):
        return transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    torch.manual_seed(0)
    # Large weights, so that the loss depends on the context as a trained model's does.
    sizes = {"vocab_size": 500, "n_positions": 64, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config).eval()


@torch.no_grad()
def test_gpt2_has_the_same_loss_on_a_packed_batch_as_on_its_documents(tmp_path):
    model, random = gpt2(), np.random.default_rng(5)
    documents = []
    for length in [30, 9, 17, 41, 5, 22, 12, 26, 8]:
        ids = random.integers(1, 500, length)
        prompt = np.arange(length) < random.integers(0, length // 2)
        documents.append({"input_ids": ids, "labels": np.where(prompt, -100, ids)})
    total = count = 0
    for document in documents:
        targets = int((document["labels"][1:] != -100).sum())
        loss = model(**{name: torch.from_numpy(array)[None] for name, array in document.items()}).loss
        total, count = total + loss.item() * targets, count + targets

    tokenfeed.build(documents, tmp_path / "chats")
    extras = ["position_ids", "segment_ids", "labels"]
    [batch] = tokenfeed.torch.Loader(
        tmp_path / "chats", layout="best-fit", seq_len=64, batch_size=4, epochs=1, tail="pad", extras=extras
    )
    assert batch.segment_ids.max() >= 3 and (batch.segment_ids == 0).any()
    assert batch.target_count == count

    packed = model(input_ids=batch.ids, position_ids=batch.position_ids, labels=batch.labels, use_cache=False)
    by_targets = torch.nn.functional.cross_entropy(packed.logits.flatten(0, 1), batch.targets.flatten())
    inputs = {"input_ids": batch.ids, "position_ids": batch.position_ids, "labels": batch.labels}
    flat = model(**{name: tensor.view(1, -1) for name, tensor in inputs.items()}, use_cache=False)
    leaky = model(input_ids=batch.ids, labels=batch.labels, use_cache=False)
    print(f"one by one {total / count:.6f}, packed {packed.loss:.6f}, without position_ids {leaky.loss:.6f}")
    assert packed.loss.item() == pytest.approx(total / count, rel=1e-5)
    assert by_targets.item() == pytest.approx(total / count, rel=1e-5)
    assert flat.loss.item() == pytest.approx(total / count, rel=1e-5)
    assert leaky.loss.item() != pytest.approx(total / count, rel=1e-3)


def test_flash_attention_finds_the_documents_only_in_a_batch_of_one_row(tokens):
    from transformers import modeling_flash_attention_utils as flash

    extras = ["position_ids", "cu_seqlens"]
    batch = next(tokenfeed.torch.Loader(tokens % 7, eos_id=0, seq_len=16, batch_size=2, extras=extras))
    flat = batch.position_ids.view(1, -1)
    assert flash._is_packed_sequence(flat, 1) and not flash._is_packed_sequence(batch.position_ids, 2)
    (starts, _), _ = flash.prepare_fa_kwargs_from_position_ids(flat)
    assert starts.tolist() == batch.cu_seqlens.tolist()
