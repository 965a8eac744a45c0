"""Runs a batch in parts when the workspace for all of it would take too much of the card."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from batchfact._runtime import backend, call
from batchfact._runtime.layout import batch_levels, ceil_div, dense_strides
from batchfact._runtime.torch_private import tree_leaves, tree_map

MOST_OF_THE_CARD = 1 / 8
MOST_EXCESS_BYTES = 48 << 20


def _part(x: Tensor, batch: torch.Size, first: int, end: int) -> Tensor:
    """A batch whose dimensions do not merge is copied, but only a part at a time."""
    if len(batch_levels(batch, x.stride()[: len(batch)])) <= 1:
        return x.flatten(end_dim=len(batch) - 1)[first:end]
    indices = torch.arange(first, end, device=x.device)
    return x[
        tuple(
            indices // step % size for size, step in zip(batch, dense_strides(batch), strict=True)
        )
    ]


def _run(function: Callable[..., Any], size: int, *tensors: Tensor) -> Any:
    batch, results = tensors[0].shape[:-2], None

    def for_the_batch(part: Tensor | None) -> Tensor | None:
        if part is None or not len(part):  # a result that was not asked for
            return part
        new = call.matrices if part.ndim == 3 else call.array
        return new((*batch, *part.shape[1:]), part.dtype, part.device)()

    def run_part(first: int, end: int) -> None:  # whose own results are gone before the next
        nonlocal results
        parts = function(*(_part(x, batch, first, end) for x in tensors))
        results = results if first else tree_map(for_the_batch, parts)
        for whole, part in zip(tree_leaves(results), tree_leaves(parts), strict=True):
            if part is not None and len(part):
                whole.flatten(end_dim=len(batch) - 1)[first:end] = part

    for first in range(0, batch.numel(), size):
        run_part(first, min(first + size, batch.numel()))
    return results


def if_needed(
    function: Callable[..., Any],
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    workspace_over_input: int,
    excess_bytes: int = 0,
    result_entries: int | None = None,
) -> Callable[..., Any] | None:
    """`function` made to go by even chunks, or None if the batch is best done whole.

    `excess_bytes` is what each matrix needs beyond that multiple of its size. Its results have
    `result_entries`, or by default about as many as it has.
    """
    count, entries = math.prod(shape[:-2]), shape[-2] * shape[-1]
    of_matrix = workspace_over_input * entries * dtype.itemsize
    room = int(MOST_OF_THE_CARD * backend.of(device).card.memory_bytes)
    most = max(1, MOST_EXCESS_BYTES // excess_bytes) if excess_bytes > 0 else count
    if count <= most and count * of_matrix <= room:
        return None
    # A chunk has its own results too, and a copy of its input if the batch has several dimensions.
    copied = entries * (sum(size > 1 for size in shape[:-2]) > 1) + (result_entries or entries)
    in_chunk = of_matrix + copied * dtype.itemsize
    if in_chunk > count * of_matrix and count <= most:
        return None
    most = min(most, max(1, min(room, count * of_matrix) // in_chunk))
    size = ceil_div(count, ceil_div(count, most))
    return None if size == count else lambda *tensors: _run(function, size, *tensors)
