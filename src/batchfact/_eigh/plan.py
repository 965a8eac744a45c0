"""Chooses the route of a symmetric eigendecomposition."""

from collections.abc import Sequence

import torch

from batchfact._eigh import jacobi, tridiagonal
from batchfact._eigh.large import chase
from batchfact._eigh.large.problem import Problem, Schedule
from batchfact._qr import plan as qr_plan
from batchfact._qr.problem import PANEL
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import Team
from batchfact._runtime.layout import Layout, ceil_div, round_up
from batchfact._runtime.route import Route, card_or_torch, to_torch, unproven

LARGEST_FOR_JACOBI = 8

# The largest order of each bucket, and its team, which has a thread for every eigenvalue. Above 96,
# 128 threads would be a sixth faster in float32, but their tiles take over 5 s to compile.
TEAMS = {
    16: Team(4, 4),
    24: Team(4, 8),
    32: Team(4, 8),
    48: Team(8, 8),
    64: Team(8, 8),
    80: Team(8, 16),
    96: Team(8, 16),
    112: Team(16, 16),
    128: Team(16, 16),
}


def plan(n: int, dtype: torch.dtype, vectors: bool, card: Card) -> Route:
    if n <= LARGEST_FOR_JACOBI:
        return jacobi.route(n, dtype, vectors)
    for bucket, team in TEAMS.items():
        fits = tridiagonal.shared_bytes(bucket, dtype, vectors, team) <= card.shared_bytes
        if n <= bucket and fits:
            return tridiagonal.route(bucket, dtype, vectors, team)
    if n > (largest := card.multiprocessors * chase.MOST_WARPS[dtype] * PANEL):
        return to_torch(f"the band of a matrix must fit in this card's registers: n <= {largest}")
    return unproven("stages", f"a matrix of order {n} does not fit in one block of this card")


def schedule(batch: int, n: int, dtype: torch.dtype, card: Card) -> Schedule:
    pairs_of_strips = batch * ceil_div(n, 64) / card.multiprocessors
    # The chase is fastest with few warps to a multiprocessor, if there are enough of those.
    panels, most_warps = ceil_div(n, PANEL), chase.MOST_WARPS[dtype]
    parts = max(1, min(card.multiprocessors // batch, card.largest_cluster))
    return Schedule(
        pass_blocks=card.multiprocessors,
        chase_warps=min(most_warps, max(4, ceil_div(panels, parts))),
        window_columns=2 if pairs_of_strips >= 1.5 and dtype == torch.float32 else 1,
        window_warps=4 if pairs_of_strips >= 3 else 8 if pairs_of_strips >= 0.75 else 16,
    )


def problem(layout: Layout, dtype: torch.dtype, vectors: bool, card: Card) -> Problem:
    """How the route "stages" cuts up its work."""
    batch, n = layout.count, layout.rows
    qr = qr_plan.problem(batch, n, round_up(n, PANEL), n, dtype, card)
    return Problem(layout, dtype, vectors, card, schedule(batch, n, dtype, card), qr)


def route(shape: Sequence[int], dtype: torch.dtype, device: torch.device, vectors: bool) -> Route:
    card = card_or_torch(shape, dtype, device)
    return card if isinstance(card, Route) else plan(shape[-1], dtype, vectors, card)
