"""Chooses the route of a symmetric eigendecomposition."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from batchfact._linalg.eigh.blocked.problem import MOST_WARPS, Frame, Problem, Schedule
from batchfact._linalg.eigh.on_chip import jacobi, tridiagonal
from batchfact._linalg.qr import plan as qr_plan
from batchfact._linalg.qr.blocked.problem import PANEL
from batchfact._runtime import backend
from batchfact._runtime.card import PORTABLE_CLUSTER, Card
from batchfact._runtime.kernel import Team
from batchfact._runtime.layout import Layout, ceil_div, round_up
from batchfact._runtime.route import Route, card_or_torch, to_torch
from batchfact._runtime.scalar import SCALARS

Frames = tuple[Frame, ...]

LARGEST_FOR_JACOBI = {torch.float32: 8, torch.float64: 8, torch.complex64: 6, torch.complex128: 4}

# The largest order of each bucket, and its team, which has a thread for every eigenvalue. Above 96,
# 128 threads would be a sixth faster in float32, but their tiles take over 5 s to compile.
TEAMS = {
    8: Team(4, 2),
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
COMPLEX_TEAMS = TEAMS | {64: Team(8, 16)}
# While each warp has a scheduler to itself, two threads to an eigenvalue end sooner.
TEAMS_FOR_FEW = {16: Team(4, 8)}
SCHEDULERS = 4  # of a multiprocessor

# The error of the chase grows as the root of n, and LAPACK's more slowly.
# float32 goes further where the chase can be undone in double.
LARGEST_IN_OWN_PRECISION = 8192
LARGEST_ORDER = 16384
# Undoing it in blocks is faster in float64 too, but costs a fifth more orthogonality.
LARGEST_DOUBLE_IN_BLOCKS = 4096
FEWEST_CHASE_WARPS = 4
# These back-transformations have a block for each 128 eigenvectors, and the others have more.
FEWEST_VECTORS_IN_SPANS = FEWEST_VECTORS_IN_SQUARES = 5120
SMALLEST_ALWAYS_IN_SPANS = 3072
# Up to this order, warpgroups lose to their padding if the last 128 columns are under a quarter
# full, and to single accesses if columns are not aligned.
LARGEST_HURT_BY_EDGES = 384

# Of those that suit the order that is left, the first that takes the whole batch at once is used,
# or else the last. So for each order they go from the quickest to the one with the fewest blocks.
FRAMES = {
    torch.float32: (
        Frame(2048, 1024, 128),
        Frame(1024, 512, 64),
        Frame(1024, 704, 8, 6),
        Frame(704, 512, 4, 8),
        Frame(512, 256, 8),
        Frame(512, 352, 2, 6),
        Frame(352, 256, 2),
        Frame(352, 256, 1, 8),
        Frame(256, 192, 1),
        Frame(192, 128, 1),
        Frame(128, 0, 1, resident_blocks=3),
    ),
    torch.float64: (
        Frame(2048, 1024, 128, 9),
        Frame(1024, 512, 128),
        Frame(1024, 512, 64),
        Frame(1024, 512, 32, 20),
        Frame(512, 256, 32),
        Frame(512, 256, 8),
        Frame(512, 352, 4, 6),
        Frame(352, 256, 2, 4),
        Frame(256, 128, 4),
        Frame(256, 128, 2),
        Frame(256, 128, 1, 6),
        Frame(128, 0, 1),
    ),
}
# At `fast`, those of `half.cuh`, whose shared columns are tiles.
HALF_FRAMES = (
    Frame(1024, 768, 4, 30),
    Frame(768, 512, 2, 43),
    Frame(512, 256, 2),
    Frame(512, 256, 1, 32),
    Frame(256, 0, 1, 8, resident_blocks=2),
)
# Up to here the gates of `fast` leave too little room for fp16.
LARGEST_WITHOUT_HALVES = 256
SHARED_BYTES_FOR_FRAMES = 227 << 10
MOST_WAVES_BY_MAIL = 2


def plan(count: int, n: int, dtype: torch.dtype, vectors: bool, card: Card) -> Route:
    if n <= LARGEST_FOR_JACOBI[dtype]:
        return jacobi.route(n, dtype, vectors)
    teams = COMPLEX_TEAMS if dtype.is_complex else TEAMS
    is_few = count <= SCHEDULERS * card.multiprocessors
    for bucket, team in (teams | TEAMS_FOR_FEW if is_few else teams).items():
        fits = tridiagonal.shared_bytes(bucket, dtype, vectors, team) <= card.shared_bytes
        if n <= bucket and fits:
            return tridiagonal.route(bucket, dtype, vectors, team)
    goes_further = SCALARS[dtype].is_single and card.has_fast_float64
    if n > (largest := LARGEST_ORDER if goes_further else LARGEST_IN_OWN_PRECISION):
        return to_torch(f"above an order of {largest}, two stages lose too much accuracy")
    if n > (largest := card.multiprocessors * MOST_WARPS[dtype] * PANEL):
        return to_torch(
            f"{card.multiprocessors} multiprocessors hold a band of order {largest} at most"
        )
    return Route("stages", f"a matrix of order {n} does not fit in one block of this card")


def _chase_warps(batch: int, panels: int, dtype: torch.dtype, card: Card) -> int:
    """The fewer warps share a multiprocessor the faster, but each border between blocks costs."""
    most, spare = MOST_WARPS[dtype], max(1, card.multiprocessors // batch)
    if panels <= most * 3 // 4:
        return most
    in_cluster = ceil_div(panels, min(spare, card.largest_cluster))
    warps = in_cluster if in_cluster <= most * 3 // 4 else ceil_div(panels, spare)
    return min(most, max(FEWEST_CHASE_WARPS, warps))


def _fitting(among: Frames, n: int, card: Card) -> list[Frame]:
    if card.largest_cluster < PORTABLE_CLUSTER or card.shared_bytes < SHARED_BYTES_FOR_FRAMES:
        return []
    return [x for x in among if x.next_order < n <= x.order and x.places(card) > 0]


def _in_turn(among: Frames, batch: int, n: int, card: Card) -> Frames:
    chosen: list[Frame] = []
    while n > 0:
        if not (fitting := _fitting(among, n, card)):
            return ()
        chosen.append(next((x for x in fitting if batch <= x.places(card)), fitting[-1]))
        n = chosen[-1].next_order
    return tuple(chosen)


def _loses_by_mail(frame: Frame, batch: int, card: Card) -> bool:
    """To two stages: in many waves, or with a quarter of their places empty."""
    waves = frame.waves(batch, card)
    is_loose = waves > 1 and 4 * batch < 3 * waves * frame.places(card)
    return frame.uses_mail and (waves > MOST_WAVES_BY_MAIL or is_loose)


def frames(batch: int, n: int, dtype: torch.dtype, card: Card) -> Frames:
    """Those that reduce the matrices in turn, or none if two stages must or are faster."""
    chosen = _in_turn(FRAMES[dtype], batch, n, card)
    return () if any(_loses_by_mail(x, batch, card) for x in chosen) else chosen


def schedule(batch: int, n: int, dtype: torch.dtype, card: Card) -> Schedule:
    # With few eigenvectors to a multiprocessor, more warps share each one.
    vectors_each = batch * n // card.multiprocessors
    is_single = SCALARS[dtype].is_single
    suits_blocks = n > LARGEST_IN_OWN_PRECISION if is_single else n <= LARGEST_DOUBLE_IN_BLOCKS
    in_blocks = suits_blocks and card.has_fast_float64
    has_poor_edges = n <= LARGEST_HURT_BY_EDGES and (n % 4 > 0 or 0 < n % 128 < 32)
    suits_spans = batch * n >= FEWEST_VECTORS_IN_SPANS or n >= SMALLEST_ALWAYS_IN_SPANS
    by_warpgroups = is_single and card.has_warpgroups and not has_poor_edges
    return Schedule(
        chase_warps=_chase_warps(batch, ceil_div(n, PANEL), dtype, card),
        back_transform_columns=0 if in_blocks else 2 if is_single and vectors_each >= 96 else 1,
        back_transform_warps=4 if vectors_each >= 192 else 8 if vectors_each >= 48 else 16,
        frames=frames(batch, n, dtype, card),
        merges_in_squares=by_warpgroups,
        in_spans=by_warpgroups and suits_spans,
        forms_q=not is_single and card.has_fast_float64,
        chase_in_squares=by_warpgroups and batch * n >= FEWEST_VECTORS_IN_SQUARES,
    )


def half_frames(batch: int, n: int, card: Card) -> Frames:
    """None for a batch so small that the quickest frame in float32 takes it at once."""
    fitting = _fitting(FRAMES[torch.float32], n, card)
    if n <= LARGEST_WITHOUT_HALVES or not fitting or batch <= fitting[0].places(card):
        return ()
    return _in_turn(HALF_FRAMES, batch, n, card)


def hastened(problem: Problem) -> Problem:
    """The same problem at `fast`."""
    schedule = problem.schedule
    if schedule.frames and problem.vectors and problem.dtype == torch.float32:
        halves = half_frames(problem.batch, problem.n, problem.card)
        schedule = replace(schedule, half_frames=halves)
    return replace(problem, schedule=schedule, fast=True)


def problem(layout: Layout, dtype: torch.dtype, vectors: bool, card: Card) -> Problem:
    """How the route "stages" cuts up its work."""
    batch, n = layout.count, layout.rows
    qr = qr_plan.problem(batch, n, round_up(n, PANEL), n, dtype, card)
    return Problem(layout, dtype, vectors, card, schedule(batch, n, dtype, card), qr)


def route(shape: Sequence[int], dtype: torch.dtype, device: torch.device, vectors: bool) -> Route:
    card = card_or_torch(shape, dtype, device)
    if isinstance(card, Route):
        return card
    count, n = math.prod(shape[:-2]), shape[-1]
    way = plan(count, n, dtype, vectors, card)
    return way if way.kernel else plan(count, n, dtype, vectors, backend.of(device).share())
