"""Chooses the route of a Cholesky factorization."""

from collections.abc import Sequence

import torch

from batchfact._blas.operand import LARGEST_TILE
from batchfact._linalg.cholesky.blocked.problem import Blocks, Problem, Schedule
from batchfact._linalg.cholesky.blocked.tiles import RUN_BYTES, most_resident, stage_bytes
from batchfact._linalg.cholesky.on_chip import registers, tile
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import Team, lone_thread
from batchfact._runtime.layout import Layout, ceil_div
from batchfact._runtime.route import Route, card_or_torch, is_lone_double, to_torch
from batchfact._runtime.scalar import SCALARS

LARGEST_FOR_A_THREAD = 6
LONE_TILES = (64, 80, 96, 112, 128)
SMALL_TILE = 64
# Small tiles have the shorter chain, but for one fp16 term. Large ones have the faster products.
MOST_ENTRIES_FOR_SMALL_TILES = 2**24
# The chain of diagonal tiles sets the pace if a block has at most so many tiles of each column.
MOST_TILES_FOR_RELAYS = 1.5
FEWEST_STAGES, MOST_STAGES = 3, 6
# A lean block adds each run to the whole entry, at up to eps / 2 of the contract's 10 eps.
MOST_RUNS_FOR_LEAN = 12
FEWEST_TILES_FOR_LEAN_HALF = 104
FEWEST_TILES_FOR_BANDS = 48
LARGEST_LONE_DOUBLE = 17408
# The gate of `fast` grows with n, and from here on it is five times the rounding error of fp16.
SMALLEST_FOR_HALF = 1024

# The largest order of each bucket, and its team.
_SMALL_TEAMS = {
    8: Team(4, 2),
    12: Team(4, 2),
    16: Team(4, 4),
    24: Team(4, 4),
    32: Team(8, 4),
}
TEAMS = _SMALL_TEAMS | {48: Team(8, 4), 56: Team(8, 4)}
COMPLEX_TEAMS = _SMALL_TEAMS | {48: Team(8, 8), 64: Team(8, 8)}


def plan(n: int, dtype: torch.dtype) -> Route:
    if n <= LARGEST_FOR_A_THREAD:
        return registers.route(n, dtype, lone_thread(n * n * dtype.itemsize))
    if max(TEAMS) < n <= LONE_TILES[-1] and not dtype.is_complex:
        return tile.route(next(x for x in LONE_TILES if n <= x), dtype)
    for bucket, team in (COMPLEX_TEAMS if dtype.is_complex else TEAMS).items():
        if n <= bucket:
            return registers.route(bucket, dtype, team)
    return Route("tiles", f"a matrix of order {n} does not fit in the registers of one block")


def blocks(side: int, dtype: torch.dtype, card: Card, lean: bool = False) -> Blocks:
    """As many as fit, for tiles of this side. Lean ones are taken only if that makes them more."""
    stages = card.shared_bytes // stage_bytes(side)
    resident, if_lean = (
        min(most_resident(side, dtype, x), stages // FEWEST_STAGES) for x in (False, True)
    )
    if lean and if_lean > resident:
        return Blocks(if_lean * card.multiprocessors, FEWEST_STAGES, is_lean=True)
    return Blocks(resident * card.multiprocessors, min(MOST_STAGES, stages // resident))


def _is_bound_by_chain(batch: int, n: int, side: int, dtype: torch.dtype, card: Card) -> bool:
    return batch * ceil_div(n, side) <= MOST_TILES_FOR_RELAYS * blocks(side, dtype, card).most


def tile_side(batch: int, n: int, dtype: torch.dtype, tries_half: bool, card: Card) -> int:
    if tries_half or batch * n * n > MOST_ENTRIES_FOR_SMALL_TILES:
        return LARGEST_TILE[dtype]
    is_bound = _is_bound_by_chain(batch, n, SMALL_TILE, dtype, card)
    return SMALL_TILE if is_bound else LARGEST_TILE[dtype]


def schedule(batch: int, n: int, dtype: torch.dtype, fast: bool, card: Card) -> Schedule:
    """How the route "tiles" cuts up its work."""
    is_single = SCALARS[dtype].is_single
    tries_half = fast and is_single and n >= SMALLEST_FOR_HALF
    side = tile_side(batch, n, dtype, tries_half, card)
    across, relays = ceil_div(n, side), _is_bound_by_chain(batch, n, side, dtype, card)
    runs = (across - 1) * side * dtype.itemsize // RUN_BYTES
    at_full = blocks(side, dtype, card, lean=not relays and runs <= MOST_RUNS_FOR_LEAN)
    in_half = None
    if tries_half:
        in_half = blocks(side, dtype, card, lean=not relays or across >= FEWEST_TILES_FOR_LEAN_HALF)
    band = 1 if across < FEWEST_TILES_FOR_BANDS else 2
    return Schedule(side, band, relays, at_full, blocks(side, dtype, card), in_half)


def problem(layout: Layout, dtype: torch.dtype, upper: bool, fast: bool, card: Card) -> Problem:
    return Problem(layout, dtype, upper, schedule(layout.count, layout.rows, dtype, fast, card))


def route(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device, retries: bool = False
) -> Route:
    card = card_or_torch(shape, dtype, device)
    if isinstance(card, Route):
        return card
    # torch is quick only on a single matrix, and cannot skip a retry that is not needed.
    if is_lone_double(shape, dtype) and shape[-1] > LARGEST_LONE_DOUBLE and not retries:
        return to_torch("cuSOLVER is faster on one large float64 matrix")
    return plan(shape[-1], dtype)
