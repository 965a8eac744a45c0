"""Sends a singular value decomposition down its route."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from batchfact._linalg.svd import fallback, plan
from batchfact._linalg.svd.blocked import symmetric, tall
from batchfact._linalg.svd.job import Decomposer, Decomposition, Job, of_transpose
from batchfact._linalg.svd.on_chip import jacobi
from batchfact._runtime import backend, chunks
from batchfact._runtime.layout import column_major_strides
from batchfact._runtime.memo import remembered


def _pipeline(
    name: str, shape: torch.Size, dtype: torch.dtype, device: torch.device, vectors: bool
) -> tuple[Callable[[Tensor, bool], Decomposition], int]:
    """The route's function of a matrix that is not wide, and its workspace over the input."""
    if name == "gram":
        return symmetric.by_gram, symmetric.GRAM_WORKSPACE_OVER_INPUT
    if name == "augmented":
        return symmetric.by_augmenting, symmetric.AUGMENTED_WORKSPACE_OVER_INPUT
    batch, n = shape[:-2], min(shape[-2:])
    route = plan.of_triangles(batch.numel(), n, dtype, vectors, backend.of(device).card)
    square = (*batch, n, n)
    on_chip = jacobi.prepare(route, square, column_major_strides(square), dtype, device, vectors)
    return functools.partial(tall.decompose, of_triangle=on_chip), tall.WORKSPACE_OVER_INPUT


def _complete(A: Tensor) -> Decomposition:
    U, S, Vh, info = decompose(A, "reduced")
    if A.shape[-2] > A.shape[-1]:
        return tall.completed(U), S, Vh, info
    return U, S, tall.completed(Vh.mT).mT, info


def _in_chunks(
    shape: torch.Size, dtype: torch.dtype, device: torch.device, job: Job, workspace: int
) -> Decomposer | None:
    def turn(results: Decomposition) -> Decomposition:
        """Chunks are gathered into column-major matrices, so they hold V in place of Vh."""
        U, S, V, info = results
        return results if job == "values" else (U, S, V.mT, info)

    chunked = chunks.if_needed(lambda A: turn(decompose(A, job)), shape, dtype, device, workspace)
    return chunked and (lambda A: turn(chunked(A)))


@remembered
def _prepare(
    shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype, device: torch.device, job: Job
) -> Decomposer:
    (m, n), vectors = shape[-2:], job != "values"
    route = plan.route(shape, dtype, device, vectors)
    if route.is_torch:
        return functools.partial(fallback.decompose, job=job)
    if job == "complete" and m != n:
        return _complete
    if route.kernel:
        return jacobi.prepare(route, shape, strides, dtype, device, vectors)
    pipeline, workspace = _pipeline(route.name, shape, dtype, device, vectors)
    if chunked := _in_chunks(shape, dtype, device, job, workspace):
        return chunked
    return lambda A: pipeline(A, vectors) if m >= n else of_transpose(pipeline(A.mT, vectors))


def decompose(A: Tensor, job: Job) -> Decomposition:
    return _prepare(A.shape, A.stride(), A.dtype, A.device, job)(A)
