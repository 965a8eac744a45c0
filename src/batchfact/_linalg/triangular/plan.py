"""Chooses the route of a triangular solve."""

import math
from collections.abc import Sequence

import torch

from batchfact._linalg.triangular.on_chip import substitute
from batchfact._runtime.route import Route, card_or_torch, to_torch

FEWEST_TO_HALVE = 8
# Fewer triangles are halved too if together they have this many rows, and as many sides. The
# leaves of float64 are too small for that to pay.
MANY_SIDES = 2048
FEWEST_ROWS_TO_HALVE = {torch.float32: MANY_SIDES, torch.float64: math.inf}


def plan(batch: int, n: int, sides: int, dtype: torch.dtype) -> Route:
    if n <= substitute.LARGEST_ORDER[dtype]:
        return Route("substitution", f"a triangle of order {n} fits in shared memory")
    if batch < FEWEST_TO_HALVE and batch * min(n, sides) < FEWEST_ROWS_TO_HALVE[dtype]:
        return to_torch("cuBLAS is faster on a few triangles with little work")
    return Route("halves", f"a triangle of order {n} is halved until it fits in shared memory")


def route(shape: Sequence[int], dtype: torch.dtype, device: torch.device, left: bool) -> Route:
    """`shape` is that of the solution."""
    card, (n, sides) = card_or_torch(shape, dtype, device), shape[-2:][:: 1 if left else -1]
    return card if isinstance(card, Route) else plan(math.prod(shape[:-2]), n, sides, dtype)
