"""The whole of large eigh, and its buffers in the order of `LargeProblem::Table`."""

import itertools
from collections.abc import Sequence

import torch

from batchfact._eigh.large import band, chase, conquer, scale, windows
from batchfact._eigh.large.problem import MERGE_BYTES_A_ROW, Problem
from batchfact._eigh.on_chip import Solution, Solver, result_allocator
from batchfact._qr import blocked
from batchfact._runtime import call, workspace
from batchfact._runtime.program import Step

WORKSPACE_OVER_INPUT = 4


def reduction(problem: Problem) -> list[Step]:
    scaling = scale.scale(problem, chase.mail_bytes(problem))
    return [*scaling, *band.steps(problem), chase.chase(problem)]


def steps(problem: Problem) -> list[Step]:
    launches = [*reduction(problem), *conquer.steps(problem), scale.unscale(problem)]
    if problem.vectors:
        launches.append(windows.slide(problem))
        launches += blocked.apply_q(problem.qr, problem.layout, range(1, problem.panels), problem.n)
    return launches


def arena(problem: Problem) -> tuple[int, list[int]]:
    """The bytes that the phases use in turn, and where the buffers after the squares begin."""
    squares = problem.batch * (2 * problem.panels) ** 2 * problem.form.block_bytes
    reducing = (*band.workspace_bytes(problem), chase.mail_bytes(problem))
    merging = (problem.batch * problem.n * MERGE_BYTES_A_ROW, conquer.basis_bytes(problem))
    phases = [workspace.offsets((squares, *sizes))[1:] for sizes in (reducing, merging)]
    size = max(offsets[-1] for offsets in phases)
    return size, list(itertools.chain(*(offsets[:-1] for offsets in phases)))


def workspace_bytes(problem: Problem, launches: Sequence[Step]) -> list[int]:
    """For the reflectors, their taus and triangles, the lines, QR's scratch, and the arena."""
    n, qr = problem.n, problem.qr
    entries = (n * qr.n, n, qr.panels * qr.triangle_entries, 2 * (n + 1))
    return [
        *(problem.batch * problem.dtype.itemsize * count for count in entries),
        max((step.scratch_bytes for step in launches), default=0),
        arena(problem)[0],
    ]


def excess_bytes(problem: Problem) -> int:
    """Of a matrix's workspace. Padding and the flanks make it positive for the smallest ones."""
    allowed = WORKSPACE_OVER_INPUT * problem.n**2 * problem.dtype.itemsize
    return sum(workspace_bytes(problem, ())) // problem.batch - allowed


def addresses(
    A: torch.Tensor, solution: Solution, buffers: Sequence[int], offsets: Sequence[int]
) -> tuple[int, ...]:
    w, V, info = solution
    *of_panels, lines, scratch, shared = buffers
    of_qr = (A.data_ptr(), *of_panels, 0 if V is None else V.data_ptr(), 0, scratch)
    return *of_qr, w.data_ptr(), info.data_ptr(), lines, shared, *(shared + x for x in offsets)


def prepare(problem: Problem, shape: Sequence[int], device: torch.device) -> Solver:
    launches, (_, offsets) = steps(problem), arena(problem)
    run = call.backend(device).runner(launches)
    new_solution = result_allocator(shape, problem.dtype, device, problem.vectors)
    new_workspace = workspace.allocator(workspace_bytes(problem, launches), device)

    def solve(A: torch.Tensor) -> Solution:
        A = A.contiguous() if problem.layout.of_copy else A
        solution, (_memory, buffers) = new_solution(), new_workspace()
        run(addresses(A, solution, buffers, offsets))
        return solution

    return solve
