"""One tiled Cholesky: its sizes, and how its work is cut up. `problem.cuh` is the kernels' side."""

from dataclasses import dataclass
from typing import Annotated

import torch

from batchfact._blas import operand
from batchfact._blas.operand import Operand
from batchfact._runtime.layout import Layout, PackedLayout, ceil_div
from batchfact._runtime.packing import Address, Struct


class Table(Struct):
    input: Address
    factors: Address
    info: Address
    jitters: Address
    scales: Address
    counters: Address
    leaves: Address
    operands: Address
    totals: Address


class PackedProblem(Struct):
    table: Annotated[int, Table] = 0
    n: int
    tiles: int
    band: int
    relays: bool
    upper: bool
    passes: int
    this_pass: int
    jitter: float
    layout: PackedLayout


@dataclass(frozen=True)
class Schedule:
    tile: int
    most_blocks: int
    band: int  # the columns of tiles that are drawn together
    relays: bool  # tiles on the chain take each step as it is done
    tries_half: bool  # first with fp16 operands, and at full precision only where that breaks down


@dataclass(frozen=True)
class Problem:
    layout: Layout
    dtype: torch.dtype
    upper: bool
    schedule: Schedule
    jitters: tuple[float, ...] | None = None  # of each retry; None if the call returns no jitter

    @property
    def tiles(self) -> int:
        return ceil_div(self.layout.rows, self.schedule.tile)

    @property
    def blocks(self) -> int:
        tickets = self.layout.count * self.tiles * (self.tiles + 1) // 2
        return min(tickets, self.schedule.most_blocks)

    @property
    def passes(self) -> list[tuple[Operand, float]]:
        """The form of the operands and the jitter in each."""
        full = operand.AT_FULL_PRECISION[self.dtype]
        attempt = [(operand.HALF, 0.0)] * self.schedule.tries_half
        return [*attempt, *((full, jitter) for jitter in (0.0, *(self.jitters or ())))]

    def packed(self, this_pass: int) -> PackedProblem:
        return PackedProblem(
            n=self.layout.rows,
            tiles=self.tiles,
            band=self.schedule.band,
            relays=self.schedule.relays,
            upper=self.upper,
            passes=len(self.passes),
            this_pass=this_pass,
            jitter=self.passes[this_pass][1],
            layout=self.layout.packed,
        )
