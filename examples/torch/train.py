"""Trains a small GPT on any number of processes. Kill it and run it again, on as many or as few.

tokenfeed build docs/*.md --out data
torchrun --nproc-per-node 2 examples/torch/train.py data runs/gpt
"""

import argparse
import contextlib
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.nn.functional import cross_entropy

import tokenfeed.torch

SEQ_LEN, GLOBAL_BATCH, MICRO_BATCH, WIDTH = 64, 16, 4, 64


class Gpt(nn.Module):
    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocab_size, WIDTH), nn.Embedding(SEQ_LEN, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, vocab_size))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.tokens(ids) + self.places.weight
        mask = nn.Transformer.generate_square_subsequent_mask(SEQ_LEN, device=ids.device)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return self.head(hidden).flatten(0, 1)


@torch.no_grad()
def evaluate(model: nn.Module, loader: tokenfeed.torch.Loader, device: torch.device) -> float:
    """The mean loss of every held-out token, each counted once on any number of ranks."""
    totals = torch.zeros(2, dtype=torch.float64, device=device)
    for batch in loader:
        totals[0] += cross_entropy(model(batch.ids), batch.targets.flatten(), reduction="sum")
        totals[1] += batch.target_count
    dist.all_reduce(totals)
    return (totals[0] / totals[1]).item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("run", type=Path, help="the folder for checkpoints")
    parser.add_argument("--vocab-size", type=int, default=257)
    parser.add_argument("--steps", type=int, default=300, help="optimizer steps")
    parser.add_argument("--save-every", type=int, default=50)
    args = parser.parse_args()

    has_gpu = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if has_gpu else "cpu")
    dist.init_process_group("nccl" if has_gpu else "gloo", device_id=device if has_gpu else None)
    ranks = dist.get_world_size()

    loader, held_out = (
        tokenfeed.torch.Loader(
            args.data,
            split=split,
            holdout="5%",
            seq_len=SEQ_LEN,
            batch_size=min(MICRO_BATCH, max(GLOBAL_BATCH // ranks, 1)),
            global_batch_size=GLOBAL_BATCH,
            max_tokens=args.steps * GLOBAL_BATCH * SEQ_LEN,
            vocab_size=args.vocab_size,
            device=device,
        )
        for split in ("train", "validation")
    )

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Gpt(args.vocab_size).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    def state() -> dict[str, object]:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "loader": loader}

    # `.metadata` is written last, so a save that was cut short is passed over.
    if saved := sorted(args.run.glob("step-*/.metadata")):
        loaded = state()
        dcp.load(loaded, checkpoint_id=saved[-1].parent)
        set_state_dict(
            model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
        )
    loader.check_ranks()

    for update in loader.updates():
        target_count = torch.tensor(update.target_count, device=device)
        dist.all_reduce(target_count)
        for batch in update:
            # Gradients are exchanged only after the last batch. That takes their mean over the ranks.
            with contextlib.nullcontext() if batch.ends_update else model.no_sync():
                summed = cross_entropy(model(batch.ids), batch.targets.flatten(), reduction="sum")
                (summed * ranks / target_count.clamp(min=1)).backward()
        optimizer.step()
        optimizer.zero_grad()
        done = update.update + 1
        if done % args.save_every == 0 or done == loader.update_count:
            dcp.save(state(), checkpoint_id=args.run / f"step-{done:09}")
            loss = evaluate(model, held_out, device)
            if dist.get_rank() == 0:
                print(f"step {done}: held-out loss {loss:.4f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
