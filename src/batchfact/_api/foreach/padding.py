"""Chooses the large matrices of a list that are padded to a slightly larger size in it.

A large matrix alone is bound by the latency of its columns, and costs far less as one more member
of a batch. Small ones are not padded: the copies would cost as much as the launch that they save.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

SMALLEST_SIDE = 129
MOST_GROWTH = 1.07  # of a side, which is about a fifth more work

_Kind = tuple[torch.Size, torch.dtype]


def padded_shapes(matrices: Sequence[Tensor]) -> dict[_Kind, torch.Size]:
    """The shape that each kind of matrix joins, if it is a single, large and real one."""
    kinds = {
        (A.shape, A.dtype)
        for A in matrices
        if A.ndim == 2 and A.dtype in (torch.float32, torch.float64)
    }
    shapes: dict[_Kind, torch.Size] = {}
    for shape, dtype in sorted(
        kinds, key=lambda kind: (-kind[0].numel(), kind[0], kind[1].itemsize)
    ):
        if min(shape) < SMALLEST_SIDE:
            continue
        hosts = (
            host
            for (_, host_dtype), host in shapes.items()
            if host_dtype == dtype
            and (host[0] == host[1]) == (shape[0] == shape[1])
            and all(
                own <= other <= MOST_GROWTH * own for own, other in zip(shape, host, strict=True)
            )
        )
        shapes[shape, dtype] = next(hosts, shape)
    return shapes
