"""Asks whether all of an `info` is zero, in less than half the time of `Tensor.any`.

A kernel writes the answer straight to the host's memory, so nothing is reduced or copied.
"""

import ctypes
import threading
from collections.abc import Callable

import torch
from torch import Tensor

from batchfact._runtime import call
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.memo import remembered
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.route import Route, card_or_torch


class _Arguments(Struct):
    entries: Address = 0
    word: Address = 0
    count: int


_KERNEL = Kernel("batchfact_alarm", "_runtime/alarm.cuh", "Alarm", _Arguments, 256)


class Bell(threading.local):
    """Each thread's word on the host. It stands in for `info` where a kernel calls `report_info`.

    A call that was interrupted in its wait may ring later, so a ring must be confirmed.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        self._memory = torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=self._on_gpu)
        self._word = ctypes.c_int32.from_address(self._memory.data_ptr())

    def silenced(self) -> "Bell":
        self._word.value = 0
        return self

    def data_ptr(self) -> int:
        """Odd, which tells it from an array."""
        return ctypes.addressof(self._word) + 1

    def has_rung(self) -> bool:
        """This waits for the device."""
        if self._on_gpu:
            torch.accelerator.current_stream(self._device.index).synchronize()
        return bool(self._word.value)


bell_of: Callable[[torch.device], Bell] = remembered(Bell)


@remembered
def _prepare(count: int, device: torch.device) -> Callable[[Tensor], bool] | None:
    if isinstance(card_or_torch((count,), torch.float32, device), Route):
        return None
    blocks, bell = ceil_div(count, _KERNEL.threads), bell_of(device)
    launch = call.bind(_KERNEL, blocks, device, _Arguments(count=count), "entries", "word")

    def rings(entries: Tensor) -> bool:
        launch(entries.data_ptr(), bell.silenced().data_ptr())
        return bell.has_rung()

    return rings


def any_nonzero(entries: Tensor) -> bool:
    """This waits for the device. A meta tensor has none."""
    is_plain = entries.dtype == torch.int32 and entries.is_contiguous()
    if is_plain and (rings := _prepare(entries.numel(), entries.device)) and not rings(entries):
        return False
    return not entries.is_meta and bool(entries.any())
