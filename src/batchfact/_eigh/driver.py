"""Sends a symmetric eigendecomposition down its route."""

import functools

import torch

from batchfact._eigh import on_chip, plan, through_torch
from batchfact._eigh.large import pipeline
from batchfact._runtime import call, chunks
from batchfact._runtime.layout import Layout


@call.remembered
def _prepare(
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    upper: bool,
    vectors: bool,
) -> on_chip.Solver:
    route = plan.route(shape, dtype, device, vectors)
    if route.is_torch:
        return functools.partial(through_torch.solve, upper=upper, vectors=vectors)
    layout = Layout.of(shape, strides, transpose=upper)
    if route.kernel:
        return on_chip.prepare(route, layout, shape, dtype, device, vectors)
    problem = plan.problem(layout, dtype, vectors, call.backend(device).card)
    in_chunks = functools.partial(solve, upper=upper, vectors=vectors)
    needs = (pipeline.WORKSPACE_OVER_INPUT, pipeline.excess_bytes(problem))
    chunked = chunks.if_needed(in_chunks, shape, dtype, device, *needs)
    return chunked or pipeline.prepare(problem, shape, device)


def solve(A: torch.Tensor, upper: bool, vectors: bool) -> on_chip.Solution:
    return _prepare(A.shape, A.stride(), A.dtype, A.device, upper, vectors)(A)
