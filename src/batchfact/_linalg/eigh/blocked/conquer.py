"""Launches divide and conquer: `leaves.cuh`, `merge.cuh`, either product, and `order.cuh`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from batchfact._blas import operand
from batchfact._blas.operand import RING_THREADS, SQUARE, SQUARE_BYTES
from batchfact._linalg.eigh.blocked.problem import PackedProblem, Problem, kernel
from batchfact._linalg.eigh.on_chip import tridiagonal
from batchfact._runtime.layout import ceil_div, round_up
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

LEAF_ORDER = 64
_MERGE_THREADS = 128
_MERGE_BYTES_A_ROW = 112
# Of `quick_merge.cuh`: the rows that fit in any card's shared memory, and those of both margins.
_LARGEST_QUICK, _QUICK_MARGINS = 4096, 32
_RESIDENT_QUICK = 5  # blocks, as the registers of the solver in double allow


@dataclass(frozen=True)
class _MergeWork:
    name: str
    rows: int  # of a block
    quick: str  # what takes its place at `fast`, with a thread for each row
    quick_bytes: int  # of shared memory, for each row of a group


_MERGE_WORK = (
    _MergeWork("SortPoles", _MERGE_THREADS, "SortPoles<float, float>", 0),
    _MergeWork("FindRoots", _MERGE_THREADS // 4, "QuickRoots", 8),
    _MergeWork("MatchWeights", _MERGE_THREADS // 4, "QuickWeights", 16),
    _MergeWork("FormCoefficients", _MERGE_THREADS // 2, "QuickNorms", 16),
)


class _Level(Struct):
    problem: PackedProblem
    half: int
    stores_coefficients: bool
    fast: bool
    crews: int = 0
    basis_in_output: bool


def in_squares(problem: Problem) -> bool:
    return problem.vectors and problem.schedule.merges_in_squares


def _halves(n: int) -> list[int]:
    return [LEAF_ORDER << level for level in range((ceil_div(n, LEAF_ORDER) - 1).bit_length())]


def _basis_bytes(problem: Problem) -> int:
    """Of the last level's basis. The one before is half of that, and fits in the output."""
    rows = round_up(problem.n, SQUARE if in_squares(problem) else operand.FRAGMENT)
    return problem.vectors * problem.batch * rows * _halves(problem.n)[-1] * problem.dtype.itemsize


def workspace_bytes(problem: Problem) -> dict[str, int]:
    return {
        "merges": problem.batch * problem.n * _MERGE_BYTES_A_ROW,
        "tears": problem.batch * ceil_div(problem.n, LEAF_ORDER) * 8,
        "ranks": (problem.batch * problem.n + 1 + problem.batch) * 4,  # and `graded.cuh`'s list
        "bases": _basis_bytes(problem),
    }


def _level(problem: Problem, half: int) -> _Level:
    levels_above = sum(other > half for other in _halves(problem.n))
    return _Level(
        problem=problem.packed,
        half=half,
        stores_coefficients=problem.vectors and not in_squares(problem),
        fast=problem.fast and min(2 * half, problem.n) <= _LARGEST_QUICK,
        basis_in_output=levels_above % 2 == 1,
    )


def _leaves(problem: Problem) -> Step:
    options = f"{problem.vectors}, {in_squares(problem)}".lower()
    shared = problem.vectors * tridiagonal.eigenvector_bytes(LEAF_ORDER, problem.dtype)
    blocks = problem.batch * ceil_div(problem.n, LEAF_ORDER)
    c_type = f"Leaves<{problem.form.c_type}, {options}>"
    leaves = kernel("leaves", c_type, _Level, LEAF_ORDER, shared)
    return Step(leaves, blocks, LEAF_ORDER, _level(problem, LEAF_ORDER), shared_bytes=shared)


def _in_double(problem: Problem, level: _Level, work: _MergeWork) -> Step:
    merge = kernel("merge", f"MergeStep<{work.name}, {problem.c_type}>", _Level, _MERGE_THREADS)
    return Step(merge, problem.batch * ceil_div(problem.n, work.rows), _MERGE_THREADS, level)


def _in_float(problem: Problem, level: _Level, work: _MergeWork) -> Step:
    quick, rows, of_row = work.quick, _MERGE_THREADS, work.quick_bytes
    if work is _MERGE_WORK[-1] and level.stores_coefficients:
        quick, rows, of_row = f"{work.name}<float, float>", work.rows, 0
    c_type, most = f"QuickMergeStep<{work.name}, {quick}>", _LARGEST_QUICK + _QUICK_MARGINS
    size = ceil_div(problem.n, work.rows)
    crews = problem.crews(size, _RESIDENT_QUICK)
    return Step(
        kernel("merge", c_type, _Level, _MERGE_THREADS, most * of_row, _RESIDENT_QUICK),
        crews * size + problem.batch * ceil_div(problem.n, rows),
        _MERGE_THREADS,
        replace(level, crews=crews),
        shared_bytes=(min(2 * level.half, problem.n) + _QUICK_MARGINS) * of_row,
    )


def _merge(problem: Problem, half: int) -> Iterator[Step]:
    level = _level(problem, half)
    for work in _MERGE_WORK if problem.vectors or 2 * half < problem.n else _MERGE_WORK[:2]:
        step = (_in_float if level.fast else _in_double)(problem, level, work)
        yield replace(step, kernel=replace(step.kernel, name=f"batchfact_eigh_{work.name}"))


def _multiply(problem: Problem, half: int) -> Step:
    tile = min(half, operand.LARGEST_TILE[problem.dtype])
    shared = operand.product_shared_bytes(tile)
    product = kernel(
        "product", f"MergeVectors<{problem.form.c_type}, {tile}>", _Level, tile, shared
    )
    blocks = problem.batch * ceil_div(problem.n, tile) * ceil_div(min(2 * half, problem.n), tile)
    return Step(product, blocks, tile, _level(problem, half), shared_bytes=shared)


def _multiply_squares(problem: Problem, half: int) -> Step:
    """Taller tiles work out fewer coefficients, but must still fill the card."""

    def tiles(slabs: int) -> int:
        down = ceil_div(min(2 * half, problem.n), SQUARE * slabs)
        return problem.batch * ceil_div(problem.n, 2 * SQUARE) * down

    places = problem.card.multiprocessors
    slabs = next((x for x in (4, 2) if SQUARE * x <= half and tiles(x) >= places), 1)
    shared = (3 if slabs == 4 else 6) * (slabs * SQUARE_BYTES + SQUARE * 32 + 16)  # of its ring
    options = f"{slabs}, {problem.fast}, {problem.qr.aligned}".lower()
    product = kernel("square_product", f"MergeSquares<{options}>", _Level, RING_THREADS, shared)
    blocks = min(tiles(slabs), places)
    return Step(product, blocks, RING_THREADS, _level(problem, half), shared_bytes=shared)


def _order(problem: Problem) -> Step:
    order = kernel("order", f"OrderEigenvalues<{problem.c_type}>", PackedProblem, _MERGE_THREADS)
    blocks = problem.batch * ceil_div(problem.n, _MERGE_THREADS)
    return Step(order, blocks, _MERGE_THREADS, problem.packed)


def steps(problem: Problem) -> Iterator[Step]:
    yield _leaves(problem)
    for half in _halves(problem.n):
        yield from _merge(problem, half)
        if 2 * half >= problem.n:
            yield _order(problem)
        if problem.vectors:
            yield (_multiply_squares if in_squares(problem) else _multiply)(problem, half)
