"""What `test_distributed.py` runs under torchrun: `distributed_job.py CONFIG FOLDER [STEP TO STALL AT]`."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh

import tokenfeed.torch

GLOBAL_BATCH = 8

config, folder, stall_at = sys.argv[1], Path(sys.argv[2]), [int(step) for step in sys.argv[3:]]
dist.init_process_group("gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
(folder / f"pid-{os.getpid()}").touch()

if world_size == 4:
    pair, _ = dist.new_subgroups(2)
    whole = tokenfeed.Loader(config, batch_size=2, world_size=1)
    assert next(tokenfeed.torch.Loader(config, process_group=pair, batch_size=1)).ids.tolist() == [
        next(whole).ids[rank % 2].tolist()
    ]
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    own = next(tokenfeed.torch.Loader(config, process_group=mesh["dp"], batch_size=1))
    assert own.ids.tolist() == [whole.batch(0).ids[rank // 2].tolist()]
    with pytest.raises(tokenfeed.SettingError, match="2 dimensions"):
        tokenfeed.torch.Loader(config, process_group=mesh)
    with pytest.raises(tokenfeed.SettingError, match="rank 3 has stream_id"):
        tokenfeed.torch.Loader(config, seed=rank // 3).check_ranks()
    with pytest.raises(tokenfeed.SettingError, match="only one is given"):
        tokenfeed.torch.Loader(config, world_size=4)

loader = tokenfeed.torch.Loader(config, batch_size=GLOBAL_BATCH // world_size, workers=world_size - 1)
# In place of weights: a digest that any sample repeated, lost or out of order would change.
state = {"loader": loader, "digest": torch.zeros(GLOBAL_BATCH, loader.shape[1], dtype=torch.int64)}
saved = sorted(folder.glob("step-*/.metadata"))
if saved:
    dcp.load(state, checkpoint_id=saved[-1].parent)
loader.check_ranks()

with open(folder / f"samples-{world_size}-{rank}.jsonl", "w") as log:
    for batch in loader:
        print(json.dumps([batch.step, batch.ids.tolist()]), file=log, flush=True)
        parts = [torch.empty_like(batch.ids) for _ in range(world_size)]
        dist.all_gather(parts, batch.ids)
        state["digest"] = (state["digest"] * 31 + torch.cat(parts)) % 1_000_003
        if batch.step in stall_at:
            (folder / "stalled").touch()
            signal.pause()
        if loader.step % 5 == 0:
            dcp.save(state, checkpoint_id=folder / f"step-{loader.step:04}")
(folder / "digest.json").write_text(json.dumps(state["digest"].tolist()))
dist.destroy_process_group()
