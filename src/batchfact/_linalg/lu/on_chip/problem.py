"""Launches either on-chip kernel for any job; `problem.cuh` is the C++ side."""

from typing import Any

import torch
from torch import Tensor

from batchfact._linalg.lu.job import Determinant, Factors, Inverse, Job, Prepared, Solution
from batchfact._runtime import alarm, call
from batchfact._runtime.layout import Layout, PackedLayout
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.route import Route


class Shares(Struct):
    entries: int = 0
    teams: int = 1
    chunks: int = 0
    width: int = 0


class Arguments(Struct):
    matrices: Address = 0
    sides: Address = 0
    solutions: Address = 0
    factors: Address = 0
    pivots: Address = 0
    info: Address = 0
    det: Address = 0
    sign: Address = 0
    logabsdet: Address = 0
    of_matrices: PackedLayout
    of_sides: PackedLayout
    of_pivots: PackedLayout
    factored: bool
    adjoint: bool
    shares: Shares


_ADDRESSES = tuple(word.path for word in Arguments.words if word.is_address)


def _layouts(job: Job) -> tuple[Layout, Layout, Layout]:
    """Of the matrices, sides and pivots. The first stands in for those that are not given."""
    matrices = sides = pivots = Layout.of(job.shape, job.strides, transpose=job.adjoint)
    if job.sides:
        sides = Layout.of(job.solution_shape, job.side_strides)
    if job.task == "solve_factored":
        pivots = Layout.of((*job.shape[:-1], 1), (*job.pivot_strides, 1))
    return matrices, sides, pivots


def _with_results(job: Job, launch: call.Bound) -> Prepared:
    batch, dtype, device = job.shape[:-2], job.dtype, job.device
    new_factors = job.factor_allocator()
    new_solutions = call.matrices(job.solution_shape if job.sides else job.shape, dtype, device)
    new_info, new_numbers, new_reals = (
        call.array(batch, x, device) for x in (torch.int32, dtype, dtype.to_real())
    )
    new_verdict: Any = alarm.bell_of(device).silenced if job.rings else new_info
    address_of, conjugates = call.addresser(dtype), job.adjoint and dtype.is_complex

    def factor(A: Tensor) -> Factors:
        (LU, pivots), info = new_factors(), new_info()
        launch(address_of(A), 0, 0, LU.data_ptr(), pivots.data_ptr(), info.data_ptr(), 0, 0, 0)
        return LU, pivots, info

    def solve_factored(LU: Tensor, pivots: Tensor, B: Tensor) -> Tensor:
        X = new_solutions()
        given = address_of(LU) ^ conjugates, address_of(B)
        launch(*given, X.data_ptr(), 0, pivots.data_ptr(), 0, 0, 0, 0)
        return X

    def solve(A: Tensor, B: Tensor) -> Solution:
        X, (LU, pivots), info = new_solutions(), new_factors(), new_verdict()
        kept = LU.data_ptr(), pivots.data_ptr()
        launch(address_of(A), address_of(B), X.data_ptr(), *kept, info.data_ptr(), 0, 0, 0)
        return X, LU, pivots, info

    def invert(A: Tensor) -> Inverse:
        X, info = new_solutions(), new_info()
        launch(address_of(A), 0, X.data_ptr(), 0, 0, info.data_ptr(), 0, 0, 0)
        return X, info

    def determinant(A: Tensor) -> Determinant:
        det, sign, log, (LU, pivots) = new_numbers(), new_numbers(), new_reals(), new_factors()
        numbers = det.data_ptr(), sign.data_ptr(), log.data_ptr()
        launch(address_of(A), 0, 0, LU.data_ptr(), pivots.data_ptr(), 0, *numbers)
        return det, sign, log, LU, pivots

    ways: tuple[Prepared, ...] = (factor, solve_factored, solve, invert, determinant)
    return next(way for way in ways if way.__name__ == job.task)


def prepare(job: Job, route: Route, shares: Shares) -> Prepared:
    matrices, sides, pivots = _layouts(job)
    arguments = Arguments(
        of_matrices=matrices.packed,
        of_sides=sides.packed,
        of_pivots=pivots.packed,
        factored=job.task == "solve_factored",
        adjoint=job.adjoint,
        shares=shares,
    )
    kernel, blocks = route.launch(matrices.count * shares.teams)
    shared = route.matrices_per_block * shares.entries * job.dtype.itemsize
    launch = call.bind(kernel, blocks, job.device, arguments, *_ADDRESSES, shared_bytes=shared)
    prepared = _with_results(job, launch)
    given = [matrices, *[pivots] * arguments.factored, *[sides] * bool(job.sides)]
    if not any(layout.of_copy for layout in given):
        return prepared
    return lambda *tensors: prepared(
        *[x.contiguous() if each.of_copy else x for x, each in zip(tensors, given, strict=True)]
    )
