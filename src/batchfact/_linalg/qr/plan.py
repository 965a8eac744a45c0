"""Chooses the route of a QR factorization."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from batchfact._linalg.qr import thin
from batchfact._linalg.qr.blocked import flow, span_update, update
from batchfact._linalg.qr.blocked.problem import PANEL, Problem, Schedule, Streaming, StripShape
from batchfact._linalg.qr.job import Job, inner_size
from batchfact._linalg.qr.on_chip import flat, registers
from batchfact._linalg.qr.on_chip import wide as wide_route
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import Team, lone_thread
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.route import Route, card_or_torch, is_lone_double, to_torch
from batchfact._runtime.scalar import SCALARS

MOST_ENTRIES_FOR_A_THREAD, MOST_BYTES_FOR_A_THREAD = 48, 384
LONGEST_SIDE_FOR_A_THREAD = 16
LONGEST_SIDE = 2**30
LARGEST_LONE_DOUBLE = 768
SMALLEST_FAST = 512
MOST_LONE_ENTRIES_FOR_STRIPS = 10 * 2**20
MOST_ENTRIES = 128 * 128
BUCKETS = (4, 8, 16, 24, 32, 48, 64, 80, 96, 112, 128, 192, 256, 384, 512)

# The most entries of each size of team.
TEAM_SIZES = {
    torch.float32: {128: 8, 1024: 16, 2304: 32, 4096: 64, 12544: 128, MOST_ENTRIES: 256},
    torch.float64: {128: 8, 576: 16, 1024: 32, 2304: 64, 6400: 128, MOST_ENTRIES: 256},
    torch.complex64: {128: 8, 576: 16, 1024: 32, 2304: 64, 4096: 128},
    torch.complex128: {128: 8, 288: 16, 576: 32, 1152: 64, 2304: 128},
}


def _team(m: int, n: int, dtype: torch.dtype) -> Team:
    size = next(size for entries, size in TEAM_SIZES[dtype].items() if m * n <= entries)

    def instructions_a_step(team: Team) -> int:
        tile_rows, tile_cols = -(-m // team.rows), -(-n // team.cols)
        shuffles = tile_cols * (team.rows.bit_length() - 1)
        return 2 * tile_rows * tile_cols + 5 * tile_rows + 3 * shuffles

    teams = [Team(rows, size // rows) for rows in (2, 4, 8, 16, 32) if rows <= size]
    return min(teams, key=instructions_a_step)


def plan(job: Job, m: int, n: int, dtype: torch.dtype) -> Route:
    width = max(n, inner_size(job, m, n))  # Q is built over the input, and can be wider
    most = min(MOST_ENTRIES_FOR_A_THREAD, MOST_BYTES_FOR_A_THREAD // dtype.itemsize)
    if m * width <= most and max(m, n) <= LONGEST_SIDE_FOR_A_THREAD:
        return registers.route(job, m, n, dtype, lone_thread(m * width * dtype.itemsize))
    if max(m, n) <= BUCKETS[-1]:
        rows, cols = (next(bucket for bucket in BUCKETS if bucket >= size) for size in (m, width))
        if rows * cols <= MOST_ENTRIES:
            return registers.route(job, rows, cols, dtype, _team(rows, cols, dtype))
    if max(m, n) > LONGEST_SIDE:
        return to_torch(f"a side of {max(m, n)} is above the kernels' limit of {LONGEST_SIDE}")
    if m <= flat.MOST_ROWS and n > BUCKETS[-1]:
        return flat.route(m, dtype)
    if m <= wide_route.MOST_ROWS and n > m:
        return Route(wide_route.NAME, f"a column of {m} rows fits in the registers of one thread")
    if n <= thin.MOST_COLUMNS and m > BUCKETS[-1] and job in thin.JOBS:
        return Route(thin.NAME, f"a row of {n} entries fits in the registers of one thread")
    reason = f"{m} x {width} entries do not fit in the registers of one block"
    return Route("blocked", reason)


def _strip(width: int, groups: int, warps: int, dtype: torch.dtype, card: Card) -> StripShape:
    """With as many of these warps as the card has shared memory for."""
    shape = StripShape(width, groups, warps, 8)
    while sum(update.shared_bytes(shape, dtype)) > card.shared_bytes:
        shape = replace(shape, most_warps=shape.most_warps - 1)
    is_enough = shape.most_warps >= update.FEWEST_WARPS
    return shape if is_enough else _strip(width, groups // 2, warps, dtype, card)


def _single_strips(batch: int, m: int, card: Card) -> tuple[StripShape, StripShape, StripShape]:
    """For float32: a panel, a narrow strip and a wide one."""
    blocks, dtype = card.largest_cluster, torch.float32
    panel, narrow = StripShape(PANEL, 2, 16, 8), _strip(16, 2, 16, dtype, card)
    # With multiprocessors to spare, a panel's steps are shorter when more warps share them.
    if batch * m <= 2**14 and m <= min(1024, 512 * blocks):
        panel = StripShape(PANEL, 1, 16, 16 if m <= 512 else 8)
    if batch <= 32 and m <= 256:  # and so are a strip's
        narrow = _strip(16, 1, 16, dtype, card)
    wide = _strip(32, 4 if m > 256 else 2, 8, dtype, card)
    if wide.most_rows(blocks) < m:
        wide = narrow if m <= narrow.most_rows(blocks) else _strip(32, 2, 8, dtype, card)
    elif m > 1024:  # two small blocks to a multiprocessor cover each other's exchanges
        wide = replace(wide, warps_in_cluster=4)
    return panel, narrow, wide


def _double_strips(m: int, card: Card) -> tuple[StripShape, StripShape, StripShape]:
    narrow, wide = _strip(16, 2, 8, torch.float64, card), StripShape(32, 2, 8, 8)
    # A wide strip fills the registers, and the addresses of unaligned columns would spill.
    fits = m % 4 == 0 and sum(update.shared_bytes(wide, torch.float64)) <= card.shared_bytes
    return StripShape(PANEL, 2, 8, 4), narrow, wide if fits else narrow


def _streaming(
    batch: int, m: int, n: int, dtype: torch.dtype, card: Card, strips_fit: bool
) -> Streaming | None:
    """Spans pay once there is much more to update than the panels' own chain hides."""
    if card.architecture != "sm_90a" or min(m, n) < 2 * span_update.WIDTH:
        return None
    if strips_fit and not SCALARS[dtype].is_single:  # in double, those are the faster
        return None
    has_short_strips = m <= 1024 and min(m, n) <= 512
    most_for_strips = 2**24 if has_short_strips else 2**23
    if batch == 1 and m >= n and strips_fit:  # its chain hides more
        most_for_strips = max(most_for_strips, MOST_LONE_ENTRIES_FOR_STRIPS)
    if batch * m * n <= most_for_strips:
        return None
    # Blocks share a strip's rows until they are two for each multiprocessor.
    strips = batch * ceil_div(n, span_update.WIDTH)
    part_rows = min(2048, max(512, m // ceil_div(2 * card.multiprocessors, strips)))
    gram_rows = min(2048, max(256, m // max(1, card.multiprocessors // batch)))
    return Streaming(part_rows, gram_rows, takes_near=4 * batch >= card.multiprocessors)


def _flow_warps(batch: int, m: int, n: int, dtype: torch.dtype, card: Card, is_fast: bool) -> int:
    """Zero where the separate launches are as fast."""
    if not SCALARS[dtype].is_single or min(m, n) < 2 * PANEL or m > flow.most_rows(card):
        return 0
    is_few = 2 * batch <= card.multiprocessors
    if is_fast:
        pays = m >= 192 or (is_few and m >= n)
    else:
        # Short panels go by way of double, and many large matrices do better by spans. A few small
        # ones would not make up for the time that this kernel takes to compile.
        is_tall = m >= 768 and (batch >= 8 or min(m, n) >= (2048 if batch > 1 else 4096))
        is_middling = is_few and batch >= 32 and min(m, n) > 320
        pays = (is_tall or is_middling) and n <= 2 * m and 2**21 <= batch * m * n <= 2**26
    return pays * (4 if m <= 4 * flow.ROWS_OF_WARP and not is_few else 8)


def _span_of_strips(entries: int, is_wide: bool, crowded: bool) -> int:
    """`probe.cuh` relies on spans that divide 8."""
    most_for_one = 2**21 if is_wide else 2**22
    return 8 if crowded else 1 if entries <= most_for_one else 2 if entries <= 2**23 else 4


def _fewest_gram_rows(dtype: torch.dtype, crowded: bool) -> int:
    if crowded:  # Householder's panel then needs so few warps that many more blocks run at once
        return 193
    # Flatter panels of random entries would often fail the test of `soundness.cuh`.
    return 40 if SCALARS[dtype].is_single else 128


def schedule(batch: int, m: int, n: int, dtype: torch.dtype, card: Card) -> Schedule:
    """How the blocked route cuts up its work."""
    blocks, entries = card.largest_cluster, batch * m * n
    is_single = SCALARS[dtype].is_single
    panel, narrow, wide = _single_strips(batch, m, card) if is_single else _double_strips(m, card)
    # Narrow strips give a small problem more blocks, and wide ones read the reflectors less often.
    near, far = wide if batch * m >= 2**15 else narrow, wide if entries > 2**21 else narrow
    # One matrix gains about a tenth from the tallest strips, which are the slowest to compile.
    if batch == 1 and entries <= MOST_LONE_ENTRIES_FOR_STRIPS and far.groups > narrow.groups:
        far = narrow
    # Steps that run side by side cannot share the scratch, which only strips too tall use.
    on_chip = m <= min(shape.most_rows(blocks) for shape in (panel, near, far))
    streaming = _streaming(batch, m, n, dtype, card, on_chip)

    # A batch that fills the card by itself needs no other parallelism, and takes long spans.
    crowded = batch >= 2 * card.multiprocessors
    span = span_update.PANELS if streaming else _span_of_strips(entries, n >= 2 * m, crowded)
    return Schedule(
        span=span,
        looks_ahead=(on_chip or streaming is not None) and not crowded and n > 256,
        splits_batch=on_chip and crowded,
        panel=panel,
        near=near,
        far=far,
        most_blocks=blocks,
        by_gram=card.has_fast_float64,
        fewest_gram_rows=_fewest_gram_rows(dtype, crowded),
        streaming=streaming,
        is_eager=batch * m < 2**15,
        flow_warps=_flow_warps(batch, m, n, dtype, card, is_fast=False),
    )


def problem(batch: int, m: int, n: int, reflectors: int, dtype: torch.dtype, card: Card) -> Problem:
    return Problem(batch, m, n, reflectors, dtype, card, schedule(batch, m, n, dtype, card))


def made_fast(problem: Problem) -> Problem:
    """Small matrices have few columns with room for rough products, and keep their small rows."""
    batch, m, n, dtype = problem.batch, problem.m, problem.n, problem.dtype
    warps = _flow_warps(batch, m, n, dtype, problem.card, is_fast=True)
    is_large = min(m, n) >= SMALLEST_FAST and SCALARS[dtype].is_single
    changed = replace(problem.schedule, flow_warps=warps)
    return replace(problem, schedule=changed, is_fast=is_large, has_loose_panels=True)


def route(job: Job, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Route:
    card = card_or_torch(shape, dtype, device)
    if isinstance(card, Route):
        return card
    is_too_large = card.largest_cluster == 1 and min(shape[-2:]) > LARGEST_LONE_DOUBLE
    if is_too_large and is_lone_double(shape, dtype):
        return to_torch("without clusters, cuSOLVER is faster on one large float64 matrix")
    return plan(job, shape[-2], shape[-1], dtype)
