"""Runs a batch in parts when the workspace for all of it would take too much of the card."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from batchfact._runtime import backend, call
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.torch_private import tree_leaves, tree_map

MOST_OF_THE_CARD = 1 / 8
MOST_EXCESS_BYTES = 48 << 20


def _run(function: Callable[..., Any], size: int, *tensors: Tensor) -> Any:
    batch, results = tensors[0].shape[:-2], None
    flat = [x.flatten(end_dim=len(batch) - 1) for x in tensors]

    def for_the_batch(part: Tensor | None) -> Tensor | None:
        if part is None or not len(part):  # a result that was not asked for
            return part
        new = call.matrices if part.ndim == 3 else call.array
        return new((*batch, *part.shape[1:]), part.dtype, part.device)()

    for first in range(0, batch.numel(), size):
        parts = function(*(x[first : first + size] for x in flat))
        results = results if first else tree_map(for_the_batch, parts)
        for whole, part in zip(tree_leaves(results), tree_leaves(parts), strict=True):
            if part is not None and len(part):
                whole.flatten(end_dim=len(batch) - 1)[first : first + size] = part
    return results


def if_needed(
    function: Callable[..., Any],
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    workspace_over_input: int,
    excess_bytes: int = 0,
) -> Callable[..., Any] | None:
    """`function` made to go by even chunks, or None if the batch can be done whole.

    `excess_bytes` is what each matrix needs beyond that multiple of its size.
    """
    count = math.prod(shape[:-2])
    of_matrix = workspace_over_input * shape[-2] * shape[-1] * dtype.itemsize
    most = max(1, int(MOST_OF_THE_CARD * backend.of(device).card.memory_bytes) // of_matrix)
    if excess_bytes > 0:
        most = min(most, max(1, MOST_EXCESS_BYTES // excess_bytes))
    size = ceil_div(count, ceil_div(count, most))
    return None if size == count else lambda *tensors: _run(function, size, *tensors)
