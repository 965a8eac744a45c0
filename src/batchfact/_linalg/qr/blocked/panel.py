"""Launches `panel.cuh`."""

from batchfact._linalg.qr.blocked.problem import PackedProblem, Problem, kernel
from batchfact._runtime.layout import Layout, PackedLayout
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step


class _Arguments(Struct):
    problem: PackedProblem
    first_matrix: int
    panel: int
    parts: int
    from_input: bool
    layout: PackedLayout


def fits(problem: Problem, panel: int) -> bool:
    schedule = problem.schedule
    return problem.rows_from(panel) <= schedule.panel.most_rows(schedule.most_blocks)


def factor(problem: Problem, panel: int, layout: Layout, from_input: bool) -> Step:
    shape = problem.schedule.panel
    c_type = f"QrPanel<{problem.c_type}, {shape.groups}, {shape.most_warps}, {problem.aligned}>"
    parts, warps = shape.spread(problem.rows_from(panel), problem.schedule.most_blocks)
    arguments = _Arguments(
        problem=problem.packed,
        first_matrix=problem.first_matrix,
        panel=panel,
        parts=parts,
        from_input=from_input,
        layout=layout.packed,
    )
    factoring = kernel("panel", c_type, _Arguments, 32 * shape.most_warps)
    return Step(factoring, problem.batch * parts, 32 * warps, arguments, cluster=parts)
