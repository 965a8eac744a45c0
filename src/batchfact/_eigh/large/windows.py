"""Launches `windows.cuh`."""

from batchfact._blas.operand import BLOCK
from batchfact._eigh.large.problem import MOST_WARPS, Problem, kernel
from batchfact._qr.problem import PANEL
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.program import Step


def slide(problem: Problem) -> Step:
    columns, entry_bytes = problem.schedule.window_columns, problem.dtype.itemsize
    of_warp = 2 * BLOCK * (PANEL + 32 * columns) * entry_bytes
    most_warps = min(MOST_WARPS[problem.dtype], problem.card.shared_bytes // of_warp)
    passes = ceil_div(problem.panels, min(most_warps, problem.schedule.window_warps))
    warps = ceil_div(problem.panels, passes)
    c_type = f"SlideWindows<{problem.c_type}, {columns}, {problem.qr.aligned}>"
    return Step(
        kernel("windows", c_type, 32 * most_warps, most_warps * of_warp),
        problem.batch * ceil_div(problem.n, 32 * columns),
        32 * warps,
        problem.pack(),
        shared_bytes=warps * of_warp,
    )
