"""What `test_trainers.py` runs, in its own process and under torchrun: `trainer_job.py KIND FOLDER`.

Each update has 4 rows. The ids that each rank trains on go to `FOLDER/rows-PROCESSES-RANK.jsonl`.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch
from tiny_models import tiny

SETTINGS = {"layout": "best-fit", "seq_len": 16, "epochs": 2, "tail": "pad", "holdout": "20%"}
STALL_AT = 5


def record(folder, update, ids):
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    with open(folder / f"rows-{processes}-{rank}.jsonl", "a") as log:
        print(json.dumps([update, ids.tolist()]), file=log)
    if processes > 1 and update == STALL_AT:
        (folder / f"stalled-{os.getpid()}").touch()
        signal.pause()


def hf(folder, accumulation, resume=False, allow_change=False, data=SETTINGS, **arguments):
    import transformers

    import tokenfeed.hf

    class Trainer(tokenfeed.hf.Trainer):
        def training_step(self, model, inputs, *rest):
            record(folder, self.state.global_step, inputs["input_ids"])
            return super().training_step(model, inputs, *rest)

    sizes = {"per_device_train_batch_size": 1, "per_device_eval_batch_size": 2, "save_steps": 3}
    quiet = {"use_cpu": True, "disable_tqdm": True, "logging_steps": 1, "report_to": []}
    arguments = sizes | quiet | {"optim": "sgd", "learning_rate": 0.1} | arguments
    args = transformers.TrainingArguments(folder, gradient_accumulation_steps=accumulation, **arguments)
    trainer = Trainer(model=tiny("llama"), args=args, data=folder.parent / "set", data_settings=data)
    trainer.train(resume_from_checkpoint=resume, allow_change=allow_change)
    return trainer


def lightning(folder, accumulation, resume=False, allow_change=False, data=SETTINGS, **arguments):
    import lightning.pytorch as pl

    import tokenfeed.lightning

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.model, self.validated = tiny("llama"), []

        def training_step(self, batch):
            record(folder, self.global_step, batch.ids)
            return self.model(**batch.model_inputs()).loss

        def validation_step(self, batch):
            self.validated.append(batch.step)

        def configure_optimizers(self):
            self.estimate = self.trainer.estimated_stepping_batches
            return torch.optim.SGD(self.parameters(), 0.1)

    saving = pl.callbacks.ModelCheckpoint(
        folder, save_last=True, **arguments.pop("saving", {"every_n_train_steps": 3})
    )
    processes = int(os.environ.get("WORLD_SIZE", 1))
    devices = {"accelerator": "cpu", "devices": processes, "strategy": "ddp" if processes > 1 else "auto"}
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(
        callbacks=saving, accumulate_grad_batches=accumulation, **devices, **quiet, **arguments
    )
    data = tokenfeed.lightning.DataModule(
        folder.parent / "set", allow_change=allow_change, extras="position_ids", **data
    )
    trainer.fit(Module(), datamodule=data, ckpt_path=folder / "last.ckpt" if resume else None)
    return trainer


if __name__ == "__main__":
    {"hf": hf, "lightning": lightning}[sys.argv[1]](Path(sys.argv[2]), accumulation=2)
