"""`model_inputs()`, against each model's loss on the same documents one by one."""

from itertools import pairwise

import numpy as np
import pytest

import tokenfeed

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
from tiny_models import KINDS, documents, loss_one_by_one, tiny  # noqa: E402
from transformers import modeling_flash_attention_utils as flash  # noqa: E402
from transformers.models.lfm2 import modeling_lfm2  # noqa: E402

import tokenfeed.torch  # noqa: E402

DOCUMENTS = documents(9)


@pytest.fixture
def packed(tmp_path):
    tokenfeed.build(DOCUMENTS, tmp_path / "set")
    defaults = {"layout": "best-fit", "seq_len": 32, "batch_size": 4, "extras": "position_ids"}

    def batch(**settings):
        [batch] = tokenfeed.torch.Loader(tmp_path / "set", epochs=1, tail="pad", **defaults | settings)
        return batch

    return batch


def flash_attention(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1), **_):
    """What FlashAttention's kernel computes, on `[batch, tokens, heads, width]`."""
    distance = torch.arange(q.shape[1])[:, None] - torch.arange(q.shape[1])
    mask = ((distance >= 0) | (not causal)) & ((distance <= window_size[0]) | (window_size[0] < 0))
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, mask, scale=softmax_scale, enable_gqa=True).transpose(1, 2)


def flash_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, window_size=(-1, -1), **options):
    assert cu_seqlens_q.dtype == torch.int32 and max_seqlen_q == cu_seqlens_k.diff().max()
    pieces = ([x[None, start:end] for x in (q, k, v)] for start, end in pairwise(cu_seqlens_q.tolist()))
    return torch.cat([flash_attention(*piece, window_size=window_size, **options)[0] for piece in pieces])


@pytest.fixture
def kernels(monkeypatch):
    """CPU stand-ins for the kernels of FlashAttention and of `causal_conv1d`, behind the real dispatch."""
    functions = (flash_attention, flash_varlen, None, None, None)
    monkeypatch.setattr(flash, "_lazy_imports", lambda *_, **__: functions)
    monkeypatch.setattr(flash, "_loaded_implementation", None)
    plain = modeling_lfm2.causal_conv1d_fn

    def convolve(x, *weights, seq_idx=None, activation=None, **_):
        if seq_idx is None:
            return plain(x, *weights, activation=activation)
        assert seq_idx.dtype == torch.int32 and seq_idx.shape == (len(x), x.shape[2])
        rows = (
            row.split(ids.unique_consecutive(return_counts=True)[1].tolist(), 1)
            for row, ids in zip(x, seq_idx, strict=True)
        )
        return torch.cat([torch.cat([convolve(piece[None], *weights) for piece in row], 2) for row in rows])

    monkeypatch.setattr(modeling_lfm2, "causal_conv1d_fn", convolve)


@pytest.mark.parametrize("attention", ["eager", "sdpa", "flash_attention_2"])
@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_the_packed_loss_is_that_of_the_documents_one_by_one(packed, kernels, kind, attention):
    model = tiny(kind, "eager").eval()
    expected = pytest.approx(loss_one_by_one(model, DOCUMENTS), rel=1e-5)
    model.config._attn_implementation = attention
    fixed = {"extras": ["position_ids", "cu_seqlens"], "max_documents": 4, "document_alignment": 2}
    for settings in [{}, fixed, {"output_dtype": "uint32"}, {"layout": "documents", "batch_size": 9}]:
        for flatten in (False, True):
            assert model(**packed(**settings).model_inputs(flatten=flatten)).loss.item() == expected

    if attention == "flash_attention_2" or kind == "lfm2":
        inputs = packed().model_inputs()
        usual = {name: inputs[name] for name in ("input_ids", "position_ids", "labels", "use_cache")}
        assert model(**usual).loss.item() != expected


def test_a_hybrid_without_its_kernels_takes_one_document_a_row_and_refuses_more(packed):
    model = tiny("lfm2").eval()
    loss = model(**packed(layout="documents", batch_size=9).model_inputs()).loss
    assert loss.item() == pytest.approx(loss_one_by_one(model, DOCUMENTS), rel=1e-5)
    with pytest.raises(ValueError, match="packed sequences"):
        model(**packed().model_inputs())


def test_a_row_s_last_target_counts_and_no_target_gives_no_loss():
    model, tokens = tiny("llama").eval(), np.array([5, 6, 7, 8, 9] + [-100] * 4)
    settings = {"seq_len": 4, "order": "sequential", "row_len": 9, "layout": "packed", "eos_id": 9}
    loader = tokenfeed.Loader(tokens, **settings, extras="position_ids")
    batch, empty = next(loader), next(loader)
    expected = loss_one_by_one(model, [{"input_ids": tokens[:5], "labels": tokens[:5]}])
    assert model(**batch.model_inputs()).loss.item() == pytest.approx(expected)
    assert model(**batch.model_inputs(target_count=16)).loss.item() == pytest.approx(expected / 4)
    assert model(**empty.model_inputs()).loss.item() == 0
    with pytest.raises(tokenfeed.SettingError, match="position_ids"):
        next(tokenfeed.Loader(tokens, **settings)).model_inputs()
