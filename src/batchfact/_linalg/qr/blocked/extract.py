"""Launches `extract.cuh`."""

from batchfact._linalg.qr.blocked.problem import PackedProblem, Problem, kernel
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

_WARPS = 8
_ROWS_A_WARP = 1024
_MOST_BLOCKS = 2**14


class _Arguments(Struct):
    problem: PackedProblem
    rows: int
    cols: int
    columns: int


def r_factor(problem: Problem, rows: int) -> Step:
    cols = min(problem.m, problem.n)  # a wide R is in place, and has no reflectors beyond these
    c_type, columns = f"ExtractR<{problem.c_type}, {_ROWS_A_WARP}>", problem.batch * cols
    return Step(
        kernel("extract", c_type, _Arguments, 32 * _WARPS),
        min(ceil_div(columns * ceil_div(rows, _ROWS_A_WARP), _WARPS), _MOST_BLOCKS),
        32 * _WARPS,
        _Arguments(problem=problem.packed, rows=rows, cols=cols, columns=columns),
    )
