"""Launches `back_transform.cuh`."""

from batchfact._blas.operand import FRAGMENT
from batchfact._linalg.eigh.blocked.problem import MOST_WARPS, PackedProblem, Problem, kernel
from batchfact._linalg.qr.blocked.problem import PANEL
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.program import Step


def of_chase(problem: Problem) -> Step:
    columns, entry_bytes = problem.schedule.back_transform_columns, problem.dtype.itemsize
    of_warp = 2 * FRAGMENT * (PANEL + 32 * columns) * entry_bytes
    most_warps = min(MOST_WARPS[problem.dtype], problem.card.shared_bytes // of_warp)
    passes = ceil_div(problem.panels, min(most_warps, problem.schedule.back_transform_warps))
    warps = ceil_div(problem.panels, passes)
    c_type = f"BackTransformChase<{problem.c_type}, {columns}, {problem.qr.aligned}>"
    return Step(
        kernel("back_transform", c_type, PackedProblem, 32 * most_warps, most_warps * of_warp),
        problem.batch * ceil_div(problem.n, 32 * columns),
        32 * warps,
        problem.packed,
        shared_bytes=warps * of_warp,
    )
