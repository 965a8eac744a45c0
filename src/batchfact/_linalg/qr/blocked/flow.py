"""Launches `flow.cuh`."""

import math
from collections.abc import Sequence
from dataclasses import replace

from batchfact._linalg.qr.blocked.problem import (
    GROUP_ROWS,
    PANEL,
    PackedProblem,
    Problem,
    kernel,
)
from batchfact._runtime.card import Card
from batchfact._runtime.layout import Layout, PackedLayout, ceil_div, round_up
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

ROWS_OF_WARP = 4 * GROUP_ROWS
_MOST_PARTS = COUNTERS = 4  # the blocks of a strip, and the counters of a matrix
# Flatter panels of random entries would often fail the test of `soundness.cuh`.
_FEWEST_ROWS = 40
_GROUP_ENTRIES = GROUP_ROWS * PANEL
# By the warps of a block, and whether it is in a cluster.
_SHARED_BYTES = {(4, False): 112 << 10, (8, False): 181 << 10, (8, True): 217 << 10}


class _Arguments(Struct):
    problem: PackedProblem
    batch: int
    panels: int
    parts: int
    is_fast: bool
    most_growth: int
    drops_noise: bool
    packed_at: int
    layout: PackedLayout


def most_rows(card: Card) -> int:
    """Zero where it was not tuned: on cards with less shared memory than Hopper."""
    fits = card.shared_bytes >= max(_SHARED_BYTES.values())
    return fits * 8 * ROWS_OF_WARP * min(_MOST_PARTS, card.largest_cluster)


def panels(problem: Problem) -> int:
    """How many of the first panels go this way."""
    return min(problem.reflectors // PANEL, (problem.m - _FEWEST_ROWS) // PANEL + 1)


def _most_growth(problem: Problem) -> int:
    """For `flow_top.cuh`. Where roundings share a sign, a column errs by about 6 eps for each unit.

    At `fast` an error's 1-norm may be root(m) times that, and the gate allows 20 m eps.
    """
    return 3 * math.isqrt(problem.m) if problem.has_loose_panels else 2


def _packed_at(problem: Problem) -> int:
    return round_up((problem.batch + 1) * COUNTERS, _GROUP_ENTRIES)


def workspace_bytes(problem: Problem, steps: Sequence[Step]) -> int:
    """Of the table's `spans`: the counters, and all panels that a later strip takes."""
    if not any(isinstance(step.arguments, _Arguments) for step in steps):
        return 0
    packed = min(panels(problem), ceil_div(problem.n, PANEL) - 1)
    groups = packed * (ceil_div(problem.m, GROUP_ROWS) + 1) - packed * (packed - 1) // 2
    return 4 * (_packed_at(problem) + problem.batch * groups * _GROUP_ENTRIES)


def factor(problem: Problem, layout: Layout) -> Step:
    warps = problem.schedule.flow_warps
    parts, threads = ceil_div(problem.m, warps * ROWS_OF_WARP), 32 * warps
    arguments = _Arguments(
        problem=problem.packed,
        batch=problem.batch,
        panels=panels(problem),
        parts=parts,
        is_fast=problem.is_fast,
        most_growth=_most_growth(problem),
        drops_noise=problem.has_loose_panels,
        packed_at=_packed_at(problem),
        layout=layout.packed,
    )
    c_type = f"QrFlow<{warps}, {str(parts > 1).lower()}, {problem.aligned}>"
    shared = _SHARED_BYTES[warps, parts > 1]
    flowing = kernel("flow", c_type, _Arguments, threads, shared)
    flowing = replace(flowing, resident_blocks=8 // warps, is_slow_to_compile=True)
    blocks = problem.batch * ceil_div(problem.n, PANEL) * parts
    return Step(flowing, blocks, threads, arguments, cluster=parts, shared_bytes=shared)
