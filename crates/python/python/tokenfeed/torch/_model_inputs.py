"""Turns a batch into the keyword arguments of a Hugging Face causal model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .. import _native

_IGNORED = -100


def model_inputs(
    host: _native.Batch, tensors: Mapping[str, torch.Tensor], target_count: Any, flatten: bool
) -> dict[str, Any]:
    """Without `position_ids`, each row is one document. Nothing here waits for the tensors' device."""
    targets = tensors["targets"].long()
    targets = targets.masked_fill(targets == host.ignore_index, _IGNORED)
    inputs: dict[str, Any] = {
        "input_ids": tensors["ids"].long(),
        # A model computes a loss only if it has `labels`. Those cannot hold a row's last target.
        "labels": torch.nn.functional.pad(targets[:, :-1], (1, 0), value=_IGNORED),
        "shift_labels": targets,
    }
    if host.position_ids is not None:
        inputs["position_ids"] = tensors["position_ids"].long()
        if flatten:
            inputs = {name: tensor.reshape(1, -1) for name, tensor in inputs.items()}
        inputs |= _boundaries(host, inputs["position_ids"])
    if target_count is not None or host.target_count == 0:
        # The model then divides the sum by this. Its own mean of no targets would be NaN.
        inputs["num_items_in_batch"] = torch.as_tensor(target_count if target_count is not None else 0).clamp(
            min=1
        )
    # With a cache, the model does not look for documents in `position_ids`.
    return inputs | {"use_cache": False}


def _boundaries(host: _native.Batch, position_ids: torch.Tensor) -> dict[str, Any]:
    """What FlashAttention, linear attention and state-space layers need to keep documents apart."""
    is_start = np.reshape(np.equal(np.asarray(host.position_ids), 0), position_ids.shape)
    counts = np.reshape(host.targets != host.ignore_index, position_ids.shape)
    cu_seqlens = host.cu_seqlens
    if cu_seqlens is None:
        # Models refuse these arguments if they lack the kernels for them, so they get them only if needed.
        if not counts[is_start.cumsum(1) > 1].any():
            return {}
        cu_seqlens = np.append(np.flatnonzero(is_start), is_start.size).astype(np.int32)
    starts = torch.from_numpy(cu_seqlens).to(position_ids.device, non_blocking=True)
    longest = int(np.diff(cu_seqlens).max())
    return {
        "cu_seq_lens_q": starts,
        "cu_seq_lens_k": starts,
        "max_length_q": longest,
        "max_length_k": longest,
        "seq_idx": (position_ids == 0).cumsum(1, dtype=torch.int32) - 1,
    }
