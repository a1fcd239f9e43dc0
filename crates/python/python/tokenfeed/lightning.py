"""A `LightningDataModule` that reads a tokenfeed stream in order, and resumes it exactly.

data = tokenfeed.lightning.DataModule("train.toml", batch_size=8)
trainer.fit(model, datamodule=data, ckpt_path="last")
"""

from collections.abc import Iterator
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.trainer.states import TrainerFn

from ._errors import CheckpointError, SettingError
from ._settings import Target, outline
from .torch import Batch, Loader

__all__ = ["DataModule"]


class DataModule(pl.LightningDataModule):
    """Gives `tokenfeed.torch.Batch`es. It takes ranks and accumulation from the trainer, and validates on the
    holdout.

    The whole stream is one of Lightning's epochs, unless `limit_train_batches` cuts it into several. As one
    epoch, it ends at `max_steps`, or where the data's `epochs` or `max_tokens` say, or else after
    `max_epochs` passes over the data.

    Args:
        target: A `.toml` config, or one source, as `tokenfeed.Loader` takes them.
        allow_change: Lets the resume accept a change such as new weights, sources, bans or `seq_len`.
        **settings: More of the loader's settings. `batch_size` is that of one rank.
    """

    def __init__(self, target: Target | None = None, *, allow_change: bool = False, **settings: Any) -> None:
        super().__init__()
        for key in sorted({"rank", "world_size", "split", "resume", "device"} & settings.keys()):
            raise SettingError(f"{key}: comes from Lightning's trainer; remove it")
        self._target, self._settings, self._allow_change = target, settings, allow_change
        self._outline = outline(target, settings)
        self._saved: dict[str, Any] | None = None
        self._training: _Training | None = None
        # The trainer's `max_epochs`, if nothing else ends its run.
        self._passes: int | None = None

    @property
    def loader(self) -> Loader:
        """The training loader. Lightning may have taken a batch from it that it has not trained on yet."""
        return self._open_training().loader

    def setup(self, stage: str) -> None:
        """A subclass that overrides it must call it."""
        trainer = self._attached()
        # Otherwise the same trainer goes on with a run that it began.
        if stage == TrainerFn.FITTING and (self._training is None or trainer.global_step == 0):
            # First, so that a batch is counted before another callback saves a checkpoint.
            callbacks = trainer.callbacks  # type: ignore[attr-defined]
            callbacks[:] = [_Hooks(self), *(other for other in callbacks if not isinstance(other, _Hooks))]
            self._saved = self._training = None
            self._passes = (
                trainer.max_epochs if trainer.max_steps == -1 and trainer.max_epochs != -1 else None
            )
            if self._is_one_epoch():
                # Lightning's estimate of the steps, which schedules of the learning rate use, depends on it.
                trainer.fit_loop.max_epochs = 1

    def train_dataloader(self) -> "_Batches":
        if not any(isinstance(callback, _Hooks) for callback in self._attached().callbacks):  # type: ignore[attr-defined]
            raise SettingError("setup: was overridden and not called; call super().setup(stage) in it")
        return _Batches(self._open_training())

    def val_dataloader(self) -> "_Batches | list[Any]":
        return _Batches(self._open(split="validation")) if self._outline.has_holdout else []

    def state_dict(self) -> dict[str, Any]:
        """The state after the last whole update, since Lightning saves no gradients."""
        return self._training.state_dict() if self._training is not None else self._saved or {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved, self._training = state_dict, None

    def _attached(self) -> pl.Trainer:
        if self.trainer is None:
            raise SettingError("the DataModule has no trainer yet; pass it as trainer.fit(datamodule=...)")
        return self.trainer

    def _is_one_epoch(self) -> bool:
        limit = self._attached().limit_train_batches
        return isinstance(limit, float) and limit == 1.0

    def _ranks(self) -> dict[str, Any]:
        # Under tensor parallelism these are the data-parallel ranks.
        replicas = self._attached().distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        return {"rank": replicas["rank"], "world_size": replicas["num_replicas"]}

    def _open(self, **settings: Any) -> Loader:
        return Loader(self._target, **self._settings | self._ranks() | settings)

    def _open_training(self) -> "_Training":
        if self._training is not None:
            return self._training
        trainer = self._attached()
        step_rows = (self._outline.batch_size or 1) * self._ranks()["world_size"]
        accumulation, limit = trainer.accumulate_grad_batches, trainer.limit_train_batches
        rows = self._outline.global_batch_size or step_rows * accumulation
        if trainer.lightning_module.automatic_optimization and rows != step_rows * accumulation:
            raise SettingError(
                f"global_batch_size: is {rows}, but a step has {step_rows} rows over all ranks and "
                f"accumulate_grad_batches is {accumulation}; change one of them, or remove it"
            )
        is_one_epoch = self._is_one_epoch()
        is_dry_run = getattr(trainer, "fast_dev_run", False)
        if not is_one_epoch and not is_dry_run and (isinstance(limit, float) or limit % accumulation):
            raise SettingError(
                f"limit_train_batches: is {limit}; give a number of batches that is a multiple of "
                f"accumulate_grad_batches ({accumulation})"
            )
        settings: dict[str, Any] = {"global_batch_size": rows}
        if is_one_epoch and not self._outline.has_end:
            settings["epochs"] = self._passes
        if self._saved:
            settings |= {"resume": self._saved, "allow_change": self._allow_change}
        loader = self._open(**settings)
        self._training = _Training(loader, rows // step_rows, is_one_epoch)
        return self._training


class _Training:
    """The training batches. Each loop starts after the last one that was trained on, so that those which
    Lightning read ahead are not lost."""

    def __init__(self, loader: Loader, steps_per_update: int, is_one_epoch: bool) -> None:
        self.loader, self.steps_per_update, self.is_one_epoch = loader, steps_per_update, is_one_epoch
        self.first_step = self.next_step = loader.step
        # As many batches as the earlier updates would have had at the present sizes.
        self.batches_before = (
            loader.step if self.has_ended else loader.batch(loader.step).update * steps_per_update
        )

    @property
    def has_ended(self) -> bool:
        return self.next_step == self.loader.steps

    def state_dict(self) -> dict[str, Any]:
        unfinished = 0 if self.has_ended else (self.next_step - self.first_step) % self.steps_per_update
        return self.loader._state_at(self.next_step - unfinished)

    def __iter__(self) -> Iterator[Batch]:
        if self.loader.step != self.next_step:
            self.loader.seek(self.next_step)
        while (batch := next(self.loader, None)) is not None:
            yield batch

    def __len__(self) -> int:
        return self.batches_before + len(self.loader) - self.first_step


class _Batches:
    """Takes the place of a `DataLoader`."""

    def __init__(self, loader: Loader | _Training) -> None:
        self._loader = loader

    def state_dict(self) -> dict[str, Any]:
        """The data module keeps the state. Without these two methods, Lightning warns that nothing does."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """See `state_dict`."""

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._loader)

    def __len__(self) -> int:
        return len(self._loader)


class _Hooks(pl.Callback):
    """Counts the batches that were trained on, and keeps Lightning's own counts in line with the stream."""

    def __init__(self, data: DataModule) -> None:
        self._data = data

    def on_load_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn != TrainerFn.FITTING:
            return
        if not self._data._saved:
            raise CheckpointError(
                f"the checkpoint has no state of a {type(self._data).__qualname__}, so its place in the data "
                "is not known; to start anew from its weights, use load_from_checkpoint"
            )
        training, loop = self._data._open_training(), checkpoint["loops"]["fit_loop"]
        if training.has_ended:
            return
        # Lightning steps the optimizer when its count of batches is a multiple of the accumulation, which
        # may have changed. The stream has also gone back to the start of an unfinished update.
        batches = loop["epoch_loop.batch_progress"]
        done = batches["current"]["processed"]
        shift = (
            training.batches_before - done if training.is_one_epoch else -(done % training.steps_per_update)
        )
        batches["current"] = {name: count + shift for name, count in batches["current"].items()}
        if training.is_one_epoch:
            # If the earlier run had ended, this one goes on in the same epoch.
            batches["is_last_batch"] = False
            under_way = {"ready": 1, "started": 1, "processed": 0, "completed": 0}
            loop["epoch_progress"] = {"total": under_way, "current": dict(under_way)}

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.should_stop = trainer.should_stop or self._data._open_training().has_ended

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        training = self._data._open_training()
        training.next_step += 1
        trainer.should_stop = trainer.should_stop or training.has_ended
