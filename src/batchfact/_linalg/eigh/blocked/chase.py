"""Launches `chase.cuh`."""

from batchfact._linalg.eigh.blocked.problem import MOST_WARPS, PackedProblem, Problem, kernel
from batchfact._linalg.qr.blocked.problem import PANEL
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

_LETTERS_A_BLOCK = 3 * 2 * 32


class _Arguments(Struct):
    problem: PackedProblem
    parts: int


def _parts(problem: Problem) -> int:
    return ceil_div(problem.panels, problem.schedule.chase_warps)


def _uses_mail(problem: Problem) -> bool:
    return _parts(problem) > problem.card.largest_cluster


def _blocks(problem: Problem) -> int:
    """With mail, only as many as are resident together, in even waves."""
    parts, matrices = _parts(problem), problem.batch
    if _uses_mail(problem):
        matrices = ceil_div(matrices, ceil_div(matrices, problem.card.multiprocessors // parts))
    return parts * matrices


def mail_bytes(problem: Problem) -> int:
    return _uses_mail(problem) * _blocks(problem) * _LETTERS_A_BLOCK * 4 * problem.dtype.itemsize


def chase(problem: Problem) -> Step:
    parts, most_warps = _parts(problem), MOST_WARPS[problem.dtype]
    warps = ceil_div(problem.panels, parts)
    link = "MailLink" if _uses_mail(problem) else "ClusterLink" if parts > 1 else "NoLink"
    of_warp = PANEL * ((PANEL + 2) * problem.dtype.itemsize + 16)
    c_type = f"Chase<{problem.c_type}, {most_warps}, {link}>"
    return Step(
        kernel("chase", c_type, _Arguments, 32 * most_warps, most_warps * of_warp),
        _blocks(problem),
        32 * warps,
        _Arguments(problem=problem.packed, parts=parts),
        cluster=1 if _uses_mail(problem) else parts,
        cooperative=_uses_mail(problem),
        shared_bytes=warps * of_warp,
    )
