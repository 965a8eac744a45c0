"""Sends a symmetric eigendecomposition down its route."""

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
    fast: bool,
) -> Solver:
    def through_torch(A: torch.Tensor, wanted: torch.Tensor | None) -> Solution:
        A = A if wanted is None else torch.where(wanted[..., None, None] != 0, A, 0)
        return fallback.solve(A, upper, vectors)

    def solve_chunk(A: torch.Tensor, wanted: torch.Tensor | None = None) -> Solution:
        return solve(A, upper, vectors, None if wanted is None else wanted.contiguous(), fast)

    if isinstance(whole := card_or_torch(shape, dtype, device), Route):
        return through_torch
    layout = Layout.of(shape, strides, transpose=upper)
    if (route := plan.plan(layout.count, shape[-1], dtype, vectors, whole)).kernel:
        return on_chip.prepare(route, layout, shape, dtype, device, upper, vectors)

    def blocked(card: Card) -> Solver:
        if plan.plan(layout.count, shape[-1], dtype, vectors, card).is_torch:
            return through_torch
        problem = plan.problem(layout, dtype, vectors, card)
        problem = plan.hastened(problem) if fast else problem
        needs = (pipeline.WORKSPACE_OVER_INPUT, pipeline.excess_bytes(problem))
        if chunked := chunks.if_needed(solve_chunk, shape, dtype, device, *needs):
            return lambda A, wanted: chunked(A) if wanted is None else chunked(A, wanted)
        return pipeline.prepare(problem, shape, device)

    return call.for_each_share(blocked, device)


def solve(
    A: torch.Tensor,
    upper: bool,
    vectors: bool,
    wanted: torch.Tensor | None = None,
    fast: bool = False,
) -> Solution:
    """A matrix whose int32 in `wanted` is zero may be skipped, and all its results left unset."""
    if wanted is not None:
        assert wanted.dtype == torch.int32
        assert wanted.shape == A.shape[:-2]
        assert wanted.is_contiguous()
    return _prepare(A.shape, A.stride(), A.dtype, A.device, upper, vectors, fast)(A, wanted)
