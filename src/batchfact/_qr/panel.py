"""Launches `panel.cuh`."""

from batchfact._qr.problem import Problem
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.layout import Layout
from batchfact._runtime.program import Step


def fits(problem: Problem, panel: int) -> bool:
    schedule = problem.schedule
    return problem.rows_from(panel) <= schedule.panel.most_rows(schedule.most_blocks)


def factor(problem: Problem, panel: int, layout: Layout, from_input: bool) -> Step:
    shape = problem.schedule.panel
    c_type = f"QrPanel<{problem.c_type}, {shape.groups}, {shape.most_warps}, {problem.aligned}>"
    kernel = Kernel("batchfact_qr_panel", "_qr/panel.cuh", c_type, 32 * shape.most_warps)
    parts, warps = shape.spread(problem.rows_from(panel), problem.schedule.most_blocks)
    arguments = problem.pack(problem.first_matrix, panel, parts, from_input) + layout.pack()
    return Step(kernel, problem.batch * parts, 32 * warps, arguments, cluster=parts)
