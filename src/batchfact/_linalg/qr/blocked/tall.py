"""Factors a panel too tall to stay on chip, by `reconstruct.cuh` and `streamed.cuh`."""

from collections.abc import Iterator
from dataclasses import replace

from batchfact._linalg.qr.blocked import gram
from batchfact._linalg.qr.blocked.problem import (
    PANEL,
    PackedProblem,
    Problem,
    kernel,
)
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

_WARPS = 8
_THREADS = 32 * _WARPS


class _ReconstructArguments(Struct):
    gram: gram.Arguments
    verdicts: int
    triangles: int
    counters: int


class _StreamedArguments(Struct):
    problem: PackedProblem
    panel: int
    parts: int
    verdicts: int
    counters: int


def _reconstruct(problem: Problem, panels: range, given: _ReconstructArguments) -> Iterator[Step]:
    top = kernel(
        "reconstruct", f"ReconstructTop<{problem.c_type}>", _ReconstructArguments, PANEL * PANEL
    )
    rest = kernel(
        "reconstruct", f"ReconstructRest<{problem.c_type}>", _ReconstructArguments, _THREADS
    )
    yield gram.multiply(problem, panels, False)
    yield Step(top, problem.batch, top.threads, given)
    parts = ceil_div(problem.rows_from(panels.start), _THREADS)
    by_rows = replace(given, gram=replace(given.gram, parts=parts))
    yield Step(rest, problem.batch * parts, _THREADS, by_rows)


def factor(problem: Problem, panel: int) -> Iterator[Step]:
    panels, batch = range(panel, panel + 1), problem.batch
    of_gram = gram.arguments(problem, panels, False)
    parts = of_gram.parts
    # Places in the scratch, in doubles.
    verdicts = max(batch * (2 + 3 * parts) * PANEL, gram.scratch_entries(problem, panels))
    triangles = verdicts + batch
    counters = triangles + batch * problem.triangle_entries
    scratch_bytes = 8 * counters + 4 * batch * (1 + parts)

    given = _ReconstructArguments(
        gram=of_gram, verdicts=verdicts, triangles=triangles, counters=counters
    )
    yield from _reconstruct(problem, panels, given)
    c_type = f"StreamedPanel<{problem.c_type}, {_WARPS}>"
    streamed = kernel("streamed", c_type, _StreamedArguments, _THREADS)
    arguments = _StreamedArguments(
        problem=problem.packed, panel=panel, parts=parts, verdicts=verdicts, counters=counters
    )
    yield Step(streamed, batch * parts, _THREADS, arguments, scratch_bytes=scratch_bytes)
    yield from gram.triangles(problem, panels)
