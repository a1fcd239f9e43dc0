"""A `transformers.Trainer` that reads a tokenfeed stream in order, and resumes it exactly.

trainer = tokenfeed.hf.Trainer(model=model, args=args, data="train.toml")
trainer.train(resume_from_checkpoint=True)
"""

import copy
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch
import transformers

from ._errors import CheckpointError, DataWarning, SettingError
from ._native import save_state
from ._settings import Target, outline
from .torch import Batch, Loader
from .torch._model_inputs import model_inputs

__all__ = ["STATE_FILE", "Trainer"]

STATE_FILE = "tokenfeed.ckpt"
"""The loader's state, in each checkpoint's folder."""

_FROM_ARGS = {"batch_size", "global_batch_size", "rank", "world_size", "split", "resume", "allow_change"}


class Trainer(transformers.Trainer):
    """Takes the batch size, the accumulation and the ranks from `args`, and evaluates on the holdout.

    The whole stream is one of the trainer's epochs. It ends at `args.max_steps`, or else where the data's
    `epochs` or `max_tokens` say, or else after `args.num_train_epochs` passes over the data.

    Args:
        data: A `.toml` config, or one source, as `tokenfeed.Loader` takes them.
        data_settings: More of the loader's settings.

    The other arguments are those of `transformers.Trainer`, without `train_dataset` and `data_collator`.
    """

    def __init__(
        self,
        model: Any = None,
        args: transformers.TrainingArguments | None = None,
        *,
        data: Target | None = None,
        data_settings: Mapping[str, Any] | None = None,
        **arguments: Any,
    ) -> None:
        self._data, self._settings = data, dict(data_settings or {})
        for key in sorted(_FROM_ARGS & self._settings.keys()):
            raise SettingError(f"{key}: comes from the trainer and its args; remove it from data_settings")
        for key in sorted({"train_dataset", "data_collator"} & arguments.keys()):
            raise SettingError(f"{key}: has no use, since the batches come from data; remove it")
        self._outline = outline(data, self._settings)
        args = copy.copy(args or transformers.TrainingArguments("tmp_trainer"))
        # The loader goes on by itself, and every target has the same weight on every rank.
        args.ignore_data_skip = args.average_tokens_across_devices = True
        if arguments.get("eval_dataset") is None and self._outline.has_holdout:
            arguments["eval_dataset"] = _HOLDOUT
        elif arguments.get("eval_dataset") is None and args.eval_strategy != "no":
            raise SettingError('holdout: is unset, so there is nothing to evaluate on; set one, such as "1%"')
        super().__init__(model, args, **arguments)
        self._check_parallelism()
        self._max_steps = args.max_steps
        self._progress = _Progress()
        self.add_callback(self._progress)
        # The evaluation's summed loss so far, and its count of targets.
        self._evaluated = [0.0, 0]

    @property
    def loader(self) -> Loader | None:
        """The training loader, once `train` has opened it."""
        return self._progress.loader

    def train(
        self, resume_from_checkpoint: Any = None, *args: Any, allow_change: bool = False, **kwargs: Any
    ) -> Any:
        """As `transformers.Trainer.train`. With `allow_change`, the resume may change the run's course."""
        folder = self._last_checkpoint() if resume_from_checkpoint is True else resume_from_checkpoint or None
        state = folder and Path(folder, STATE_FILE)
        if state and not state.exists():
            raise CheckpointError(
                f"{folder}: has no {STATE_FILE}, so its place in the data is not known; to start anew from "
                "its weights, load them with from_pretrained"
            )
        batch_size = self.args.per_device_train_batch_size
        settings = {"global_batch_size": self.get_total_train_batch_size(self.args)}
        if self._max_steps <= 0 and not self._outline.has_end:
            settings["epochs"] = math.ceil(self.args.num_train_epochs)
        with self._open(batch_size=batch_size, resume=state, allow_change=allow_change, **settings) as loader:
            updates = loader.update_count
            if "epochs" in settings and updates:
                updates = math.ceil(updates * (self.args.num_train_epochs / settings["epochs"]))
            if updates is not None and self._max_steps > updates:
                raise SettingError(
                    f"max_steps: is {self._max_steps}, but the data ends after {updates} updates; lower it, "
                    "or raise the data's epochs or max_tokens"
                )
            self.args.max_steps = self._max_steps if self._max_steps > 0 else updates or 0
            self._progress.loader, self._progress.step = loader, loader.step
            return super().train(os.fspath(folder) if folder else None, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        loader = self._progress.loader
        if loader is None:
            raise SettingError("the training batches exist only during train(); use a tokenfeed.torch.Loader")

        def batches() -> Iterator[Batch]:
            # `iter(loader)` would be an error for a finished run.
            rest = iter(lambda: next(loader, None), None)
            return takewhile(lambda batch: batch.update < self.args.max_steps, rest)

        return _Inputs(batches, None, self._is_flattened())

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        if (self.eval_dataset if eval_dataset is None else eval_dataset) is not _HOLDOUT:
            return super().get_eval_dataloader(eval_dataset)
        loader = self._open(split="validation", batch_size=self.args.per_device_eval_batch_size)
        return _Inputs(loader.__iter__, len(loader), self._is_flattened())

    def compute_loss(self, *args: Any, num_items_in_batch: Any = None, **kwargs: Any) -> Any:
        if num_items_in_batch is not None:
            # An update may have no target that counts.
            num_items_in_batch = torch.as_tensor(num_items_in_batch).clamp(min=1)
        return super().compute_loss(*args, num_items_in_batch=num_items_in_batch, **kwargs)  # type: ignore[misc]

    def prediction_step(self, model: Any, inputs: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        loss, *outputs = super().prediction_step(model, inputs, *args, **kwargs)
        if loss is not None and "shift_labels" in inputs:
            own_count = inputs["shift_labels"].ne(-100).sum().to(loss.device)
            count = self.accelerator.reduce(own_count, "sum").item()
            self._evaluated[0] += self.accelerator.reduce(loss.clone(), "mean").item() * count
            self._evaluated[1] += count
        return loss, *outputs

    def evaluation_loop(
        self, dataloader: Any, *args: Any, metric_key_prefix: str = "eval", **kwargs: Any
    ) -> Any:
        self._evaluated = [0.0, 0]
        output = super().evaluation_loop(dataloader, *args, metric_key_prefix=metric_key_prefix, **kwargs)  # type: ignore[misc]
        if isinstance(dataloader, _Inputs) and output.metrics is not None:
            # The trainer's own figure is a mean of the batches' means.
            total, count = self._evaluated
            output.metrics[f"{metric_key_prefix}_loss"] = total / max(count, 1)
        return output

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        loader = self._progress.loader
        if loader is not None and self.args.should_save:
            # First, so that a checkpoint which has the trainer's own state has this one too.
            folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
            folder.mkdir(parents=True, exist_ok=True)
            save_state(loader._state_at(self._progress.step), folder / STATE_FILE)
        super()._save_checkpoint(model, trial)

    def _last_checkpoint(self) -> Path:
        """A kill during a save leaves a folder without `trainer_state.json`, which is written last."""
        folders = [
            path.parent for path in Path(self.args.output_dir or "").glob("checkpoint-*/trainer_state.json")
        ]
        by_step = {int(step): path for path in folders if (step := path.name.split("-", 1)[1]).isdigit()}
        if not by_step:
            raise CheckpointError(f"{self.args.output_dir}: has no whole checkpoint to resume from")
        return by_step[max(by_step)]

    def _check_parallelism(self) -> None:
        for is_set, key, fix in [
            (self.args.n_gpu > 1, "n_gpu", "start a process for each GPU, with torchrun or accelerate"),
            (self.get_cp_size() * self.get_sp_size() > 1, "parallelism_config", "split no sequences"),
            (self.args.auto_find_batch_size, "auto_find_batch_size", "set per_device_train_batch_size"),
        ]:
            if is_set:
                raise SettingError(f"{key}: would cut the batches up anew; {fix}")

    def _is_flattened(self) -> bool:
        """The kernels of linear attention keep documents apart only in a batch of one row."""
        return "linear_attention" in (getattr(getattr(self.model, "config", None), "layer_types", None) or [])

    def _open(self, **settings: Any) -> Loader:
        # Neighbouring processes share one replica under tensor parallelism.
        shared = self.get_tp_size()
        settings |= {"rank": self.args.process_index // shared, "world_size": self.args.world_size // shared}
        seed = {} if self.args.data_seed is None else {"seed": self.args.data_seed}
        settings = seed | self._settings | settings
        if "extras" in self._settings or "position_ids" in self._outline.extras:
            return Loader(self._data, **settings)
        try:
            return Loader(self._data, **settings, extras=[*self._outline.extras, "position_ids"])
        except SettingError as refusal:
            # If this opens, the data has no document boundaries, so each row is one text.
            loader = Loader(self._data, **settings)
            if self._outline.source_count > 1:
                message = f"documents attend to each other, which extras=[] accepts, because: {refusal}"
                warnings.warn(message, DataWarning, stacklevel=3)
            return loader


class _Holdout:
    """Stands for the holdout as the trainer's `eval_dataset`."""


_HOLDOUT = _Holdout()


class _Inputs:
    """Takes the place of a `DataLoader`."""

    def __init__(self, batches: Callable[[], Iterator[Batch]], length: int | None, flatten: bool) -> None:
        self._batches, self._length, self._flatten = batches, length, flatten

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._batches():
            yield model_inputs(batch._host, batch.tensors(), None, self._flatten)

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("the training batches have no len()")
        return self._length


class _Progress(transformers.TrainerCallback):
    """Knows the step after the last finished update. The trainer may have taken batches beyond it."""

    loader: Loader | None = None
    step = 0

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.loader is not None:
            self.step = self.loader.step
        # The trainer would count this from 0 again after a resume.
        state.epoch = state.global_step / state.max_steps
