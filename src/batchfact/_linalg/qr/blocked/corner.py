"""Launches `corner.cuh`."""

from batchfact._linalg.qr.blocked.problem import PANEL, PackedProblem, Problem, kernel
from batchfact._runtime.kernel import Team
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

_TEAM = Team(4, PANEL)
_MOST_ROWS = 40


class _Arguments(Struct):
    problem: PackedProblem
    first_matrix: int
    panel: int
    wants_t: bool


def fits(problem: Problem, panel: int) -> bool:
    return panel > 0 and problem.rows_from(panel) <= _MOST_ROWS


def factor(problem: Problem, panel: int) -> Step:
    c_type = f"QrCorner<{problem.c_type}, {_MOST_ROWS}, {_TEAM.c_type}>"
    arguments = _Arguments(
        problem=problem.packed,
        first_matrix=problem.first_matrix,
        panel=panel,
        wants_t=problem.keeps_last_t or problem.n > (panel + 1) * PANEL,
    )
    return Step(
        kernel("corner", c_type, _Arguments, _TEAM.size), problem.batch, _TEAM.size, arguments
    )
