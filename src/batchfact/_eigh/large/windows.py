"""Launches `windows.cuh`."""

from batchfact._blas.operand import BLOCK
from batchfact._eigh.large.problem import Problem, kernel
from batchfact._qr.problem import PANEL
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.program import Step


def slide(problem: Problem) -> Step:
    columns, entry_bytes = problem.schedule.window_columns, problem.dtype.itemsize
    of_warp = 2 * BLOCK * (PANEL + 32 * columns) * entry_bytes
    in_registers = 16 if columns * entry_bytes <= 8 and entry_bytes == 4 else 8
    most_warps = min(in_registers, problem.card.shared_bytes // of_warp)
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
