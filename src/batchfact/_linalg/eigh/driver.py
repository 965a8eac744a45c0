"""Sends a symmetric eigendecomposition down its route."""

import functools

import torch

from batchfact._linalg.eigh import fallback, plan
from batchfact._linalg.eigh.blocked import pipeline
from batchfact._linalg.eigh.on_chip import problem as on_chip
from batchfact._linalg.eigh.solution import Solution, Solver
from batchfact._runtime import call, chunks
from batchfact._runtime.card import Card
from batchfact._runtime.layout import Layout
from batchfact._runtime.memo import remembered
from batchfact._runtime.route import Route, card_or_torch


@remembered
def _prepare(
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    upper: bool,
    vectors: bool,
) -> Solver:
    through_torch = functools.partial(fallback.solve, upper=upper, vectors=vectors)
    if isinstance(whole := card_or_torch(shape, dtype, device), Route):
        return through_torch
    layout = Layout.of(shape, strides, transpose=upper)
    if (route := plan.plan(shape[-1], dtype, vectors, whole)).kernel:
        return on_chip.prepare(route, layout, shape, dtype, device, vectors)

    def blocked(card: Card) -> Solver:
        if plan.plan(shape[-1], dtype, vectors, card).is_torch:
            return through_torch
        problem = plan.problem(layout, dtype, vectors, card)
        in_chunks = functools.partial(solve, upper=upper, vectors=vectors)
        needs = (pipeline.WORKSPACE_OVER_INPUT, pipeline.excess_bytes(problem))
        chunked = chunks.if_needed(in_chunks, shape, dtype, device, *needs)
        return chunked or pipeline.prepare(problem, shape, device)

    return call.for_each_share(blocked, device)


def solve(A: torch.Tensor, upper: bool, vectors: bool) -> Solution:
    return _prepare(A.shape, A.stride(), A.dtype, A.device, upper, vectors)(A)
