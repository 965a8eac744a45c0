"""Sends a symmetric eigendecomposition down its route."""

import functools

import torch

from batchfact._linalg.eigh import fallback, plan
from batchfact._linalg.eigh.blocked import pipeline
from batchfact._linalg.eigh.on_chip import problem as on_chip
from batchfact._linalg.eigh.solution import Solution, Solver
from batchfact._runtime import backend, chunks
from batchfact._runtime.layout import Layout
from batchfact._runtime.memo import remembered


@remembered
def _prepare(
    shape: torch.Size,
    strides: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    upper: bool,
    vectors: bool,
) -> Solver:
    route = plan.route(shape, dtype, device, vectors)
    if route.is_torch:
        return functools.partial(fallback.solve, upper=upper, vectors=vectors)
    layout = Layout.of(shape, strides, transpose=upper)
    if route.kernel:
        return on_chip.prepare(route, layout, shape, dtype, device, vectors)
    problem = plan.problem(layout, dtype, vectors, backend.of(device).card)
    in_chunks = functools.partial(solve, upper=upper, vectors=vectors)
    needs = (pipeline.WORKSPACE_OVER_INPUT, pipeline.excess_bytes(problem))
    chunked = chunks.if_needed(in_chunks, shape, dtype, device, *needs)
    return chunked or pipeline.prepare(problem, shape, device)


def solve(A: torch.Tensor, upper: bool, vectors: bool) -> Solution:
    return _prepare(A.shape, A.stride(), A.dtype, A.device, upper, vectors)(A)
