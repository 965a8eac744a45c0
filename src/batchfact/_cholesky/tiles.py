"""Launches `equilibrate.cuh` and `tiles.cuh`."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from batchfact._blas import operand
from batchfact._blas.operand import BLOCK, Operand
from batchfact._runtime import call, workspace
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.layout import Layout, ceil_div
from batchfact._runtime.program import Step, integers

_COUNTERS_A_PASS = 2


@dataclass(frozen=True)
class Schedule:
    tile: int
    most_blocks: int
    band: int  # the columns of tiles that are drawn together
    relays: bool  # tiles on the chain take each step as it is done
    tries_half: bool  # first with fp16 operands, and at full precision only where that breaks down


@dataclass(frozen=True)
class Problem:
    layout: Layout
    dtype: torch.dtype
    upper: bool
    schedule: Schedule
    jitters: tuple[float, ...] | None = None  # of each retry; None if the call returns no jitter

    @property
    def tiles(self) -> int:
        return ceil_div(self.layout.rows, self.schedule.tile)

    @property
    def passes(self) -> list[tuple[Operand, float]]:
        """The form of the operands and the jitter in each."""
        full = operand.AT_FULL_PRECISION[self.dtype]
        attempt = [(operand.HALF, 0.0)] * self.schedule.tries_half
        return [*attempt, *((full, jitter) for jitter in (0.0, *(self.jitters or ())))]

    def pack(self, this_pass: int) -> bytes:
        order = (self.tiles, self.schedule.band, self.schedule.relays)
        sizes = integers(self.layout.rows, *order, self.upper, len(self.passes), this_pass)
        return sizes + struct.pack("d", self.passes[this_pass][1]) + self.layout.pack()


def workspace_bytes(problem: Problem) -> list[int]:
    """For the scales, the counters, the leaves and the operands."""
    batch, n, last = problem.layout.count, problem.layout.rows, problem.tiles - 1
    side = problem.schedule.tile // BLOCK
    in_last_row = ceil_div(n, BLOCK) - last * side
    leaves = last * side * (side + 1) // 2
    operands = last * (last - 1) // 2 * side * side + last * side * in_last_row
    block_bytes = operand.AT_FULL_PRECISION[problem.dtype].block_bytes
    return [
        batch * n * problem.dtype.itemsize,
        4 * len(problem.passes) * (_COUNTERS_A_PASS + batch * (problem.tiles + 1)),
        batch * leaves * block_bytes,
        batch * operands * block_bytes,
    ]


def _equilibrate(problem: Problem, this_pass: int) -> Step:
    tile, (form, _) = problem.schedule.tile, problem.passes[this_pass]
    c_type = f"Equilibrate<{form.c_type}, {tile}>"
    kernel = Kernel("batchfact_cholesky_equilibrate", "_cholesky/equilibrate.cuh", c_type, tile)
    return Step(kernel, problem.layout.count * problem.tiles, tile, problem.pack(this_pass))


def _factor(problem: Problem, this_pass: int) -> Step:
    tile, (form, _) = problem.schedule.tile, problem.passes[this_pass]
    c_type, shared = f"CholeskyTiles<{form.c_type}, {tile}>", operand.product_shared_bytes(tile)
    kernel = Kernel("batchfact_cholesky_tiles", "_cholesky/tiles.cuh", c_type, tile, shared)
    tickets = problem.layout.count * problem.tiles * (problem.tiles + 1) // 2
    blocks = min(tickets, problem.schedule.most_blocks)
    return Step(kernel, blocks, tile, problem.pack(this_pass), shared_bytes=shared)


def steps(problem: Problem) -> Iterator[Step]:
    for this_pass in range(len(problem.passes)):
        yield _equilibrate(problem, this_pass)
        yield _factor(problem, this_pass)


def prepare(problem: Problem, shape: Sequence[int], device: torch.device) -> Callable[..., Any]:
    """The call gives the factor, `info`, and the jitters if the problem has any."""
    run = call.backend(device).runner(list(steps(problem)))
    new_factors = call.matrices(shape, problem.dtype, device)
    new_info, new_jitters = (
        call.array(shape[:-2], x, device) for x in (torch.int32, problem.dtype)
    )
    new_workspace = workspace.allocator(workspace_bytes(problem), device)

    def factor(A: torch.Tensor) -> tuple[torch.Tensor, ...]:
        A = A.contiguous() if problem.layout.of_copy else A
        L, info, (_memory, buffers) = new_factors(), new_info(), new_workspace()
        jitters = None if problem.jitters is None else new_jitters()
        run(
            (
                A.data_ptr(),
                L.data_ptr(),
                info.data_ptr(),
                0 if jitters is None else jitters.data_ptr(),
                *buffers,
            )
        )
        return (L, info) if jitters is None else (L, info, jitters)

    return factor
