"""Launches `equilibrate.cuh` and `tiles.cuh`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from batchfact._blas import operand
from batchfact._blas.operand import FRAGMENT
from batchfact._linalg.cholesky.blocked.problem import PackedProblem, Problem, Table
from batchfact._runtime import call, workspace
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.program import Step
from batchfact._runtime.workspace import Workspace

_COUNTERS_A_PASS = 4
_FLAGS = 2  # of a matrix in a pass
# A tile with at most this much of a row to its left sets no total aside; see `totals.cuh`.
_MOST_BYTES_WITHOUT_GROUPS = 1536


def workspace_of(problem: Problem) -> Workspace:
    batch, n, last = problem.layout.count, problem.layout.rows, problem.tiles - 1
    side = problem.schedule.tile // FRAGMENT
    in_last_row = ceil_div(n, FRAGMENT) - last * side
    leaves = last * side * (side + 1) // 2
    operands = last * (last - 1) // 2 * side * side + last * side * in_last_row
    fragment_bytes = operand.AT_FULL_PRECISION[problem.dtype].fragment_bytes
    tile_row_bytes = problem.schedule.tile * problem.dtype.itemsize
    has_groups = last * tile_row_bytes > _MOST_BYTES_WITHOUT_GROUPS
    return Workspace().then(
        scales=batch * problem.tiles * tile_row_bytes,
        counters=4 * len(problem.passes) * (_COUNTERS_A_PASS + batch * (problem.tiles + _FLAGS)),
        leaves=batch * leaves * fragment_bytes,
        operands=batch * operands * fragment_bytes,
        totals=has_groups * problem.blocks * problem.schedule.tile * tile_row_bytes // 2,
    )


def _kernel(name: str, c_type: str, threads: int, shared_bytes: int = 0) -> Kernel:
    header = f"_linalg/cholesky/blocked/{name}.cuh"
    return Kernel(
        f"batchfact_cholesky_{name}", header, c_type, PackedProblem, threads, shared_bytes
    )


def _equilibrate(problem: Problem, this_pass: int) -> Step:
    tile, (form, _) = problem.schedule.tile, problem.passes[this_pass]
    kernel = _kernel("equilibrate", f"Equilibrate<{form.c_type}, {tile}>", tile)
    return Step(kernel, problem.layout.count * problem.tiles, tile, problem.packed(this_pass))


def _factor(problem: Problem, this_pass: int, form: operand.Operand) -> Step:
    tile = problem.schedule.tile
    shared = operand.product_shared_bytes(tile)
    kernel = _kernel("tiles", f"CholeskyTiles<{form.c_type}, {tile}>", tile, shared)
    return Step(kernel, problem.blocks, tile, problem.packed(this_pass), shared_bytes=shared)


def steps(problem: Problem) -> Iterator[Step]:
    for this_pass, (form, _) in enumerate(problem.passes):
        yield _equilibrate(problem, this_pass)
        yield _factor(problem, this_pass, form)
        if form == operand.AT_FULL_PRECISION[torch.float32]:  # which leaves out graded matrices
            yield _factor(problem, this_pass, operand.WHOLE[torch.float32])


def prepare(problem: Problem, shape: Sequence[int], device: torch.device) -> Callable[..., Any]:
    """The call gives the factor, `info`, and the jitters if the problem has any."""
    run = workspace.bind(list(steps(problem)), Table, workspace_of(problem), device)
    new_factors = call.matrices(shape, problem.dtype, device)
    new_info, new_jitters = (
        call.array(shape[:-2], x, device) for x in (torch.int32, problem.dtype)
    )

    def factor(A: torch.Tensor) -> tuple[torch.Tensor, ...]:
        A = A.contiguous() if problem.layout.of_copy else A
        L, info = new_factors(), new_info()
        jitters = None if problem.jitters is None else new_jitters()
        run(
            input=A.data_ptr(),
            factors=L.data_ptr(),
            info=info.data_ptr(),
            jitters=0 if jitters is None else jitters.data_ptr(),
        )
        return (L, info) if jitters is None else (L, info, jitters)

    return factor
