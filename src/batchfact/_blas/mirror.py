"""Makes a matrix symmetric from its lower triangle, by `mirror.cuh` where that pays."""

import math
import struct
from collections.abc import Callable

import torch
from torch import Tensor

from batchfact._runtime import call
from batchfact._runtime.kernel import C_TYPES, Kernel
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.route import Route, card_or_torch, needs_dispatcher

SMALLEST_ORDER = 16  # a tile is mostly empty below this
_TILE, _WARPS = 32, 4


def kernel(dtype: torch.dtype) -> Kernel:
    c_type = f"Mirror<{C_TYPES[dtype]}, {_WARPS}>"
    return Kernel("batchfact_mirror", "_blas/mirror.cuh", c_type, 32 * _WARPS)


@call.remembered
def _prepare(
    shape: torch.Size, dtype: torch.dtype, device: torch.device
) -> Callable[[int, float], None] | None:
    n, pack = shape[-1], struct.Struct("Qqd").pack
    if n < SMALLEST_ORDER or isinstance(card_or_torch(shape, dtype, device), Route):
        return None
    launch = call.backend(device).launcher(kernel(dtype))
    blocks = math.prod(shape[:-2]) * ceil_div(n, _TILE) ** 2
    return lambda address, factor: launch(blocks, pack(address, n, factor))


def mirrored(P: Tensor, factor: float) -> Tensor:
    """`factor` times the symmetric matrix with P's lower triangle. P may be overwritten."""
    is_plain = not needs_dispatcher(P) and P.is_contiguous()
    if is_plain and (launch := _prepare(P.shape, P.dtype, P.device)):
        launch(P.data_ptr(), factor)
        return P
    return factor * (P.tril() + P.tril(-1).mT)
