"""Launches `scale.cuh`."""

from collections.abc import Iterator

from batchfact._linalg.eigh.blocked.problem import PackedProblem, Problem, kernel
from batchfact._runtime.layout import PackedLayout, ceil_div
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

_THREADS = 256


class _Arguments(Struct):
    problem: PackedProblem
    mail_words: int
    layout: PackedLayout


def scale(problem: Problem, mail_bytes: int) -> Iterator[Step]:
    blocks = problem.batch * ceil_div(problem.n, 32)
    arguments = _Arguments(
        problem=problem.packed, mail_words=mail_bytes // 8, layout=problem.layout.packed
    )
    for name in ("Measure", "Scale"):
        yield Step(
            kernel("scale", f"{name}<{problem.c_type}>", _Arguments, _THREADS),
            blocks,
            _THREADS,
            arguments,
        )


def unscale(problem: Problem) -> Step:
    blocks = ceil_div(problem.batch * problem.n, _THREADS)
    return Step(
        kernel("scale", f"Unscale<{problem.c_type}>", PackedProblem, _THREADS),
        blocks,
        _THREADS,
        problem.packed,
    )
