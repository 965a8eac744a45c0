"""One allocation for each call, cut into the buffers that a program needs."""

import itertools
from collections.abc import Callable, Sequence

import torch

from batchfact._runtime import call
from batchfact._runtime.layout import round_up

_ALIGNMENT = 256


def offsets(sizes: Sequence[int]) -> list[int]:
    """Where each buffer begins, and then where the last ends."""
    return [*itertools.accumulate((round_up(size, _ALIGNMENT) for size in sizes), initial=0)]


def allocator(
    sizes: Sequence[int], device: torch.device
) -> Callable[[], tuple[torch.Tensor, list[int]]]:
    """Gives the memory, which the caller holds until it has launched, and each buffer's address."""
    *starts, end = offsets(sizes)
    new_memory = call.array((max(1, end // 8),), torch.float64, device)

    def allocate() -> tuple[torch.Tensor, list[int]]:
        memory = new_memory()
        base = memory.data_ptr()
        return memory, [base + start for start in starts]

    return allocate
