"""Describes `shared.cuh`, and divides its shared memory."""

from dataclasses import dataclass, replace

import torch

from batchfact._linalg.lu.job import Task
from batchfact._linalg.lu.on_chip.problem import Arguments, Shares
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import Kernel, Team
from batchfact._runtime.layout import ceil_div, round_up
from batchfact._runtime.route import Route
from batchfact._runtime.scalar import SCALARS

_BLOCK_ORDER = 16
_ALIGNMENT = 128  # of dynamic shared memory, in bytes
# Up to this many, sides are quicker one at a time than in blocks.
_FEW_SIDES_A_WARP = 2
# Teams share out a matrix's sides until there are this many threads for each multiprocessor.
_THREADS_TO_FILL = 512


@dataclass(frozen=True)
class Bucket:
    """A kernel for matrices of up to `order` rows and columns."""

    order: int
    dtype: torch.dtype
    team: Team
    resident_blocks: int

    def room(self, card: Card) -> int:
        """The entries that a team can have beside its `Notes`."""
        of_a_row = 8 + 3 * self.dtype.itemsize + self.dtype.to_real().itemsize
        notes = self.order * of_a_row + 8 * _BLOCK_ORDER + 16
        of_warps = self.team.block // 32 * self.dtype.itemsize  # for `Team::max`
        free = card.shared_bytes - round_up(self.team.per_block * notes + of_warps, _ALIGNMENT)
        return free // self.team.per_block // self.dtype.itemsize

    def shares(self, task: Task, m: int, n: int, sides: int, card: Card) -> Shares | None:
        """For one team a matrix, or None if that does not fit."""
        block, word = min(self.order, _BLOCK_ORDER), 16 // self.dtype.itemsize
        rows, pitch = round_up(m, block), self.order + word
        entries, chunks, width = rows * pitch, 0, 0
        if task == "invert":
            entries, chunks, width = entries + min(rows, 2 * block) * pitch, 1, n
        elif sides > _FEW_SIDES_A_WARP * self.team.cols:
            unit = block if self.order > block else 4
            fitting = ((self.room(card) - entries) // rows - 2 * word) // unit * unit
            width = max(unit, min(round_up(sides, unit), max(self.team.size, self.order), fitting))
            entries, chunks = entries + rows * (width + word), ceil_div(sides, width)
        # An odd number of words puts the teams of a warp in different banks.
        entries = (entries // word | 1) * word
        if entries > self.room(card):
            return None
        return Shares(entries=entries, chunks=chunks, width=width)

    def spread(self, shares: Shares, batch: int, card: Card) -> Shares:
        """Few matrices with many sides get several teams each, which all factor the matrix."""
        if shares.chunks <= 1:
            return shares
        wanted = ceil_div(card.multiprocessors * _THREADS_TO_FILL, batch * self.team.size)
        chunks = ceil_div(shares.chunks, wanted)
        return replace(shares, teams=ceil_div(shares.chunks, chunks), chunks=chunks)

    def route(self, shares: Shares, card: Card) -> Route:
        team, shared = self.team, self.team.per_block * self.room(card) * self.dtype.itemsize
        options = f"{self.order}, {shares.chunks > 0}".lower()
        c_type = f"LuInSharedMemory<{SCALARS[self.dtype].c_type}, {options}, {team.c_type}>"
        header = "_linalg/lu/on_chip/shared.cuh"
        kernel = Kernel(
            "batchfact_lu", header, c_type, Arguments, team.block, shared, self.resident_blocks
        )
        reason = f"a matrix of order up to {self.order} fits in the shared memory of {team}"
        return Route(team.name, reason, kernel, team.per_block)
