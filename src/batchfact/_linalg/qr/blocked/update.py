"""Launches `update.cuh`."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from batchfact._blas import operand
from batchfact._linalg.qr.blocked import sum_parts
from batchfact._linalg.qr.blocked.problem import (
    GROUP_ROWS,
    PANEL,
    PackedProblem,
    Problem,
    StripShape,
    kernel,
)
from batchfact._runtime.layout import Layout, PackedLayout, ceil_div
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

FEWEST_WARPS = 4  # that the product with T takes
_SPARE_ENTRIES = 64  # of shared memory, for `cluster_sum.cuh`
_MOST_SCRATCH_BYTES = 2**24


class Source(enum.IntEnum):
    """Where the columns are before the update."""

    TARGET = 0
    INPUT = 1
    IDENTITY = 2


class Pass(enum.IntEnum):
    WHOLE = 0
    PROJECT = 1
    SUBTRACT = 2


class _Arguments(Struct):
    problem: PackedProblem
    first_panel: int
    end_panel: int
    forms_q: bool
    target_cols: int
    first_col: int
    strips: int
    first_item: int
    parts: int
    source: Source
    kind: Pass
    is_plain: bool
    layout: PackedLayout


def shared_bytes(shape: StripShape, dtype: torch.dtype) -> tuple[int, int]:
    """The static and the dynamic shared memory of the largest block."""
    of_warp = shape.width + shape.groups * GROUP_ROWS
    return (
        ((3 * shape.width + PANEL + 4) * PANEL + _SPARE_ENTRIES) * dtype.itemsize,
        shape.most_warps * of_warp * PANEL * dtype.itemsize,
    )


def follows_probe(step: Step) -> bool:
    """Whether the step's products are plain or not as the probe says, if it is in float32."""
    return isinstance(step.arguments, _Arguments) and not step.arguments.is_plain


@dataclass(frozen=True)
class Update:
    """The `columns` of the factors, or of a Q of `q_cols` columns, take these `panels`."""

    problem: Problem
    layout: Layout
    shape: StripShape
    panels: range
    columns: range
    source: Source
    q_cols: int | None = None

    @property
    def _small_bytes(self) -> int:
        return PANEL * self.shape.width * self.problem.dtype.itemsize

    @property
    def _items(self) -> int:
        return self.problem.batch * ceil_div(len(self.columns), self.shape.width)

    @property
    def _spread(self) -> tuple[int, int]:
        rows = self.problem.rows_from(self.panels.start)
        parts, warps = self.shape.spread(rows, self.problem.schedule.most_blocks)
        return parts, max(warps, FEWEST_WARPS)

    @property
    def fits(self) -> bool:
        return self._spread[0] <= self.problem.schedule.most_blocks

    @property
    def _items_at_once(self) -> int:
        item_bytes = self._spread[0] * self._small_bytes
        return max(1, min(self._items, _MOST_SCRATCH_BYTES // item_bytes))

    def _step(self, kind: Pass, items: range) -> Step:
        problem, shape, (parts, warps) = self.problem, self.shape, self._spread
        in_cluster = kind == Pass.WHOLE and bool(self.panels)
        options = f"{shape.width // 16}, {shape.groups}, {problem.aligned}"
        is_rough = problem.is_fast and self.q_cols is None and in_cluster and shape.width > 16
        form = operand.HALF if is_rough else operand.AT_FULL_PRECISION[problem.dtype]
        updating = kernel(
            "update",
            f"QrUpdate<{form.c_type}, {options}>",
            _Arguments,
            32 * shape.most_warps,
            shared_bytes(shape, problem.dtype)[1],
        )
        is_long = shape.groups > 2 and form != operand.HALF  # half of it is `run_plainly`
        updating = replace(
            updating, compiler_threads=1 + is_long, is_slow_to_compile=shape.groups > 1
        )
        strips = self._items // problem.batch
        arguments = _Arguments(
            problem=problem.packed,
            first_panel=self.panels.start,
            end_panel=self.panels.stop,
            forms_q=self.q_cols is not None,
            target_cols=self.q_cols or problem.n,
            first_col=self.columns.start,
            strips=strips,
            first_item=problem.first_matrix * strips + items.start,
            parts=parts,
            source=self.source,
            kind=kind,
            is_plain=not in_cluster,  # scaling into fp16's range takes whole columns
            layout=self.layout.packed,
        )
        return Step(
            updating,
            len(items) * parts,
            32 * warps,
            arguments,
            cluster=parts if in_cluster else 1,
            shared_bytes=warps * updating.dynamic_shared_bytes // shape.most_warps,
        )

    def _one_by_one(self) -> Iterator["Update"]:
        for panel in self.panels if self.q_cols is None else reversed(self.panels):
            untouched = panel * PANEL if self.source == Source.IDENTITY else 0
            columns = range(max(self.columns.start, untouched), self.columns.stop)
            yield replace(
                self, panels=range(panel, panel + 1), columns=columns, source=Source.TARGET
            )

    def steps(self) -> Iterator[Step]:
        if not self.columns:
            return
        if self.fits or not self.panels:
            yield self._step(Pass.WHOLE, range(self._items))
        elif len(self.panels) == 1 and self.source == Source.TARGET:
            for first in range(0, self._items, self._items_at_once):
                items = range(first, min(first + self._items_at_once, self._items))
                yield self._step(Pass.PROJECT, items)
                yield sum_parts.add(
                    self.problem, len(items), PANEL * self.shape.width, self._spread[0]
                )
                scratch_bytes = len(items) * self._spread[0] * self._small_bytes
                yield replace(self._step(Pass.SUBTRACT, items), scratch_bytes=scratch_bytes)
        else:
            if self.source != Source.TARGET:
                yield from replace(self, panels=self.panels[:0]).steps()
            for single in self._one_by_one():
                yield from single.steps()
