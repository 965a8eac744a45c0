"""Launches `span_update.cuh`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from batchfact._linalg.qr.blocked import sum_parts
from batchfact._linalg.qr.blocked.problem import (
    MARKED_PANELS,
    PANEL,
    PackedProblem,
    Problem,
    Streaming,
    kernel,
)
from batchfact._linalg.qr.blocked.update import Pass, Source, Update
from batchfact._runtime.layout import Layout, PackedLayout, ceil_div, round_up
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

PANELS = 4
WIDTH = PANELS * PANEL
SLAB_ROWS = 64
_THREADS = 256
_ENTRIES_OF_SUMS = WIDTH * WIDTH + 4 * _THREADS
_SHARED_BYTES = {torch.float32: 169 << 10, torch.float64: 182 << 10}


class _Arguments(Struct):
    problem: PackedProblem
    first_matrix: int
    first_panel: int
    forms_q: bool
    target_cols: int
    first_col: int
    end_col: int
    strips: int
    parts: int
    part_rows: int
    gram_parts: int
    from_input: bool
    kind: Pass
    packed_at: int
    gram_at: int
    sums_at: int
    layout: PackedLayout


def spans(problem: Problem) -> int:
    """How many of the first spans go this way. Only strips can take reflectors one at a time."""
    return max(0, problem.panels - MARKED_PANELS) // PANELS if problem.schedule.streaming else 0


def _streaming(problem: Problem) -> Streaming:
    assert problem.schedule.streaming
    return problem.schedule.streaming


def _entries(problem: Problem, cols: int) -> tuple[int, int, int]:
    """The most that one matrix needs for V in halves, for V'V, and for W."""
    streaming = _streaming(problem)
    parts = ceil_div(problem.m, streaming.part_rows)
    return (
        round_up(problem.m, SLAB_ROWS) * WIDTH * (problem.dtype == torch.float32),
        ceil_div(problem.m, streaming.gram_rows) * _ENTRIES_OF_SUMS,
        parts * ceil_div(cols, WIDTH) * _ENTRIES_OF_SUMS * (parts > 1),
    )


def workspace_bytes(problem: Problem, steps: Sequence[Step]) -> int:
    cols = [x.arguments.target_cols for x in steps if isinstance(x.arguments, _Arguments)]
    of_each = sum(_entries(problem, max(cols))) if cols else 0
    return problem.batch * of_each * problem.dtype.itemsize


@dataclass(frozen=True)
class SpanUpdate:
    """The span from `first_panel` on, for the factors or for a Q of `q_cols` columns."""

    problem: Problem
    layout: Layout
    first_panel: int
    from_input: bool = False
    q_cols: int | None = None

    def _parts(self, part_rows: int) -> tuple[int, int]:
        """How many, and the rows of each, once they are made even."""
        rows = self.problem.rows_from(self.first_panel)
        part_rows = round_up(ceil_div(rows, ceil_div(rows, part_rows)), SLAB_ROWS)
        return ceil_div(rows, part_rows), part_rows

    def _step(self, c_type: str, kind: Pass, columns: range, part_rows: int) -> Step:
        problem, (parts, part_rows) = self.problem, self._parts(part_rows)
        cols, strips = self.q_cols or problem.n, ceil_div(len(columns), WIDTH)
        packed, gram, _ = of_each = _entries(problem, cols)
        start = problem.first_matrix * sum(of_each)
        arguments = _Arguments(
            problem=problem.packed,
            first_matrix=problem.first_matrix,
            first_panel=self.first_panel,
            forms_q=self.q_cols is not None,
            target_cols=cols,
            first_col=columns.start,
            end_col=columns.stop,
            strips=strips,
            parts=parts,
            part_rows=part_rows,
            gram_parts=self._parts(_streaming(problem).gram_rows)[0],
            from_input=self.from_input,
            kind=kind,
            packed_at=start,
            gram_at=start + problem.batch * packed,
            sums_at=start + problem.batch * (packed + gram),
            layout=self.layout.packed,
        )
        shared = _SHARED_BYTES[problem.dtype]
        found = kernel("span_update", c_type, _Arguments, _THREADS, shared)
        found = replace(found, is_slow_to_compile=c_type.startswith("SpanUpdate<float"))
        return Step(found, problem.batch * strips * parts, _THREADS, arguments, shared_bytes=shared)

    def _summed(self, step: Step, of_gram: bool) -> Iterator[Step]:
        yield step
        given = step.arguments
        assert isinstance(given, _Arguments)
        if given.parts > 1:
            items, at = step.blocks // given.parts, given.gram_at if of_gram else given.sums_at
            yield sum_parts.add(self.problem, items, _ENTRIES_OF_SUMS, given.parts, in_spans_at=at)

    def prepare(self) -> Iterator[Step]:
        """Comes once, before any columns take the span."""
        c_type = f"SpanGram<{self.problem.c_type}, {self.problem.aligned}>"
        rows = _streaming(self.problem).gram_rows
        return self._summed(self._step(c_type, Pass.WHOLE, range(WIDTH), rows), of_gram=True)

    def steps(self, columns: range) -> Iterator[Step]:
        problem, rows = self.problem, _streaming(self.problem).part_rows
        if not columns:
            return
        # In double, a load by the input's strides would overflow the kernel's registers.
        if self.from_input and problem.dtype == torch.float64:
            shape = problem.schedule.far
            yield from Update(problem, self.layout, shape, range(0), columns, Source.INPUT).steps()
        is_fast = problem.is_fast and self.q_cols is None
        c_type = f"SpanUpdate<{problem.c_type}, {problem.aligned}, {str(is_fast).lower()}>"
        if self._parts(rows)[0] == 1:
            yield self._step(c_type, Pass.WHOLE, columns, rows)
        else:
            yield from self._summed(self._step(c_type, Pass.PROJECT, columns, rows), of_gram=False)
            yield self._step(c_type, Pass.SUBTRACT, columns, rows)
