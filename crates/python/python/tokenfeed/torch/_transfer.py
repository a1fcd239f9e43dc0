"""Copies batches to a device. A copy is started and finished separately, so it can overlap a step."""

import warnings

import torch

from .._errors import SettingError
from ._batch import Batch


class Transfer:
    def __init__(self, device: torch.device | str | int | None, pin_memory: bool | None) -> None:
        try:
            self._device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError) as cause:
            raise SettingError(f"device: {cause}") from None
        self._stream: torch.cuda.Stream | None = None
        if self._device.type == "cuda":
            if not torch.cuda.is_available():
                raise SettingError(f"device: is {self._device}, but PyTorch finds no GPU; use cpu")
            self._stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
            # This has the GPU's index, so the copies stay on the stream's GPU after a later `set_device`.
            self._device = self._stream.device
        if pin_memory and not torch.cuda.is_available():
            warnings.warn("pin_memory is set, but PyTorch finds no GPU, so nothing is pinned", stacklevel=3)
            pin_memory = False
        self._pins = self._stream is not None if pin_memory is None else pin_memory
        self.leaves_host = self._device.type != "cpu"
        self.is_needed = self.leaves_host or self._pins

    def start(self, batch: Batch) -> tuple[Batch, torch.cuda.Event | None]:
        """Starts the copy. Its result must go through `finish` before it is used."""
        if self._stream is None:
            return (batch.pin_memory() if self._pins else batch).to(self._device), None
        with torch.cuda.stream(self._stream):
            # From memory that is not pinned, CUDA has read the source by the time the call returns.
            moved = (batch.pin_memory() if self._pins else batch).to(self._device, non_blocking=True)
        return moved, self._stream.record_event()

    def finish(self, batch: Batch, copied: torch.cuda.Event | None) -> Batch:
        """Makes the caller's CUDA stream wait for the copy. The host does not wait."""
        if copied is not None:
            current = torch.cuda.current_stream(self._device)
            current.wait_event(copied)
            for tensor in batch.tensors().values():
                # Else the allocator could give the memory to the next copy while the step still reads it.
                tensor.record_stream(current)
        return batch
