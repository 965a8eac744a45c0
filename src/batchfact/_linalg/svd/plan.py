"""Chooses the route of a singular value decomposition. A wide matrix goes as its transpose."""

import math
from collections.abc import Sequence

import torch

from batchfact._linalg.eigh import plan as eigh_plan
from batchfact._linalg.qr import plan as qr_plan
from batchfact._linalg.svd.bidiagonal.launches import Bucket
from batchfact._linalg.svd.on_chip import jacobi
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import Team, lone_thread
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.route import Route, card_or_torch, to_torch
from batchfact._runtime.scalar import SCALARS

# Of a thread's columns of A and V. The rest of its registers work out the rotations.
MOST_TILE_BYTES = 576
SPREAD_TILE_BYTES = 288  # with multiprocessors to spare, more threads end sooner
LONGEST_SIDE_FOR_A_THREAD = 16
MOST_COLUMNS_FOR_A_THREAD = 6  # its sweep is unrolled, and a longer one is slow to fetch
MOST_COLUMNS_FOR_TWO_THREADS = 8  # with more, a small batch would wait a third longer for them

# The short side of each bucket, and the seats that share its columns: four or six to each.
SEATS = {4: 1, 8: 2, 12: 2, 16: 4, 24: 4, 32: 8, 48: 8, 64: 16}
LONG_SIDES = (16, 32, 64)  # of the buckets that are not square
LARGEST_ON_CHIP = 64  # for Jacobi
# Beyond either, a Gram matrix is faster where it is accurate enough.
MOST_ROWS_FOR_QR_FIRST, MOST_COLUMNS_FOR_QR_FIRST = 512, 32
SMALLEST_TO_SPREAD = 33  # below this, the host takes longer than the kernel
SHORTEST_COLUMN_TO_SPREAD = 17  # of a matrix too thin for the route "bidiagonal"

# Below this short side, or these long ones, Jacobi is about as fast.
NARROWEST_FOR_BIDIAGONAL = 9
SHORTEST_FOR_BIDIAGONAL = {
    torch.float32: 13,
    torch.float64: 13,
    torch.complex64: 9,
    torch.complex128: 9,
}
# The ends of ranges, one of which must hold both sides. Jacobi stands behind the first.
BIDIAGONAL_RANGES = (LARGEST_ON_CHIP, 128, 160)
# Above this order a Gram matrix is a tenth faster, while eigh has that many blocks for each.
LARGEST_FOR_FEW, BLOCKS_OF_EIGH = 128, 4
# The short side of each bucket, the grids that may reduce it, and those that may transform back.
BIDIAGONAL_GRIDS = {
    12: ([(4, 4)], [(4, 4)]),
    16: ([(2, 4), (4, 4), (4, 8)], [(4, 4), (4, 8)]),
    24: ([(4, 4), (4, 8), (8, 8)], [(4, 8), (8, 8)]),
    32: ([(4, 4), (4, 8), (8, 8)], [(4, 8), (4, 16)]),
    48: ([(4, 8), (8, 8), (8, 16)], [(4, 16), (8, 16)]),
    64: ([(8, 8)], [(4, 16), (4, 32)]),
    80: ([(8, 16), (16, 16)], [(8, 16), (16, 16)]),
    96: ([(8, 16), (16, 16)], [(8, 32)]),
    128: ([(8, 16), (16, 16)], [(8, 32)]),
    160: ([(16, 16)], [(8, 32)]),
}
# A light tile leaves a thread 128 registers, and so twice the warps. Above 64, few blocks share a
# multiprocessor in any case, and the reduction gains more from having fewer sums to exchange.
LIGHT_TILE_BYTES, HEAVY_TILE_BYTES = 288, 512
# From both of these on, the route "bidiagonal" and products are faster than Jacobi's one launch.
SMALLEST_FOR_PRODUCTS, FEWEST_BYTES_FOR_PRODUCTS = 25, 12 << 20


def _team(m: int, n: int, dtype: torch.dtype, vectors: bool, most_bytes: int) -> Team:
    """The fewest threads that hold the bucket: each of a seat works out all its angles."""

    def fits(team: Team) -> bool:
        entries = ceil_div(m, team.cols) + vectors * ceil_div(n, team.cols)
        is_enough = team.size > (2 if n > MOST_COLUMNS_FOR_TWO_THREADS else 1)
        return is_enough and entries * n // team.rows * dtype.itemsize <= most_bytes

    return next(filter(fits, (Team(SEATS[n], threads) for threads in (1, 2, 4, 8, 16))))


def in_a_team(
    rows: int, cols: int, dtype: torch.dtype, vectors: bool, most_bytes: int = MOST_TILE_BYTES
) -> Route:
    n = next(bucket for bucket in SEATS if bucket >= min(rows, cols))
    m = next(bucket for bucket in (n, *LONG_SIDES) if bucket >= max(rows, cols, n))
    team = _team(m, n, dtype, vectors, most_bytes)
    return jacobi.route(m, n, rows < cols and vectors, dtype, vectors, team)


def _on_chip(rows: int, cols: int, dtype: torch.dtype, vectors: bool) -> Route:
    m, n = max(rows, cols), min(rows, cols)
    fits = (m + n) * n * dtype.itemsize <= MOST_TILE_BYTES
    if fits and m <= LONGEST_SIDE_FOR_A_THREAD and n <= MOST_COLUMNS_FOR_A_THREAD:
        thread = lone_thread(m * n * dtype.itemsize)
        return jacobi.route(m, n, rows < cols and vectors, dtype, vectors, thread)
    return in_a_team(rows, cols, dtype, vectors)


def bidiagonal_bucket(
    rows: int, cols: int, dtype: torch.dtype, vectors: bool, card: Card
) -> Bucket | None:
    short, long = min(rows, cols), max(rows, cols)
    longest = next((side for side in BIDIAGONAL_RANGES if side >= short), 0)
    if short < NARROWEST_FOR_BIDIAGONAL or not SHORTEST_FOR_BIDIAGONAL[dtype] <= long <= longest:
        return None
    n = next(side for side in BIDIAGONAL_GRIDS if side >= short)
    m = next(side for side in (n, *LONG_SIDES, longest) if side >= max(long, n))

    def smallest(grids: Sequence[tuple[int, int]], most_bytes: int) -> Team:
        holding = (x for x in grids if m * n * dtype.itemsize <= most_bytes * math.prod(x))
        return Team(*next(holding, grids[-1]))

    of_reduction, of_back = BIDIAGONAL_GRIDS[n]
    reducers = smallest(of_reduction, HEAVY_TILE_BYTES if n > LARGEST_ON_CHIP else LIGHT_TILE_BYTES)
    bucket = Bucket(m, n, dtype, vectors, reducers, smallest(of_back, LIGHT_TILE_BYTES))
    return bucket if bucket.shared_bytes <= card.shared_bytes else None


def by_jacobi(rows: int, cols: int, dtype: torch.dtype, vectors: bool) -> Route | None:
    return _on_chip(rows, cols, dtype, vectors) if max(rows, cols) <= LARGEST_ON_CHIP else None


def of_triangles(count: int, n: int, dtype: torch.dtype, vectors: bool, card: Card) -> Route | None:
    """The same for the route "tall"."""
    if count <= card.multiprocessors and SMALLEST_TO_SPREAD <= n <= LARGEST_ON_CHIP:
        return in_a_team(n, n, dtype, vectors, SPREAD_TILE_BYTES)
    return by_jacobi(n, n, dtype, vectors)


def plan(count: int, rows: int, cols: int, dtype: torch.dtype, vectors: bool, card: Card) -> Route:
    m, n = max(rows, cols), min(rows, cols)
    is_few = vectors and n > LARGEST_FOR_FEW and BLOCKS_OF_EIGH * count <= card.multiprocessors
    if not is_few and (bucket := bidiagonal_bucket(rows, cols, dtype, vectors, card)):
        reason = f"up to {bucket.m} x {bucket.n} entries fit in the registers of {bucket.reducers}"
        return Route("bidiagonal", reason)
    if way := by_jacobi(rows, cols, dtype, vectors):
        is_thin = m >= SHORTEST_COLUMN_TO_SPREAD and n < NARROWEST_FOR_BIDIAGONAL
        # No team is large enough to spread a long complex128 column so thinly.
        spreads = is_thin and count <= card.multiprocessors and not dtype.is_complex
        return in_a_team(rows, cols, dtype, vectors, SPREAD_TILE_BYTES) if spreads else way
    if m > qr_plan.LONGEST_SIDE:
        return to_torch(f"a side of {m} is above the kernels' limit of {qr_plan.LONGEST_SIDE}")
    is_single = SCALARS[dtype].is_single
    is_small = n <= MOST_COLUMNS_FOR_QR_FIRST and m <= MOST_ROWS_FOR_QR_FIRST
    fits = n <= LARGEST_ON_CHIP or bidiagonal_bucket(n, n, dtype, vectors, card)
    if fits and (is_small or not (is_single and card.has_fast_float64)):
        return Route("tall", f"QR leaves a triangle of order {n}, which fits on chip")
    order = n if is_single else 2 * n
    if (way := eigh_plan.plan(count, order, torch.float64, vectors, card)).is_torch:
        return to_torch(f"it would take eigh of order {order}, and {way.reason}")
    if is_single:
        return Route("gram", "in float64, the Gram matrix keeps all the digits of float32")
    return Route("augmented", f"the singular values are eigenvalues of a matrix of order {order}")


def route(shape: Sequence[int], dtype: torch.dtype, device: torch.device, vectors: bool) -> Route:
    card = card_or_torch(shape, dtype, device)
    if isinstance(card, Route):
        return card
    return plan(math.prod(shape[:-2]), shape[-2], shape[-1], dtype, vectors, card)


def fused_route(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Route:
    """Jacobi wherever it fits, for a call that it finishes in the same launch."""
    way = route(shape, dtype, device, vectors=True)
    return way if way.is_torch else by_jacobi(shape[-2], shape[-1], dtype, vectors=True) or way


def route_of_products(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Route:
    """For the pseudoinverse and the polar factors."""
    n = min(shape[-2:])
    is_much = math.prod(shape[:-2]) * n * n * dtype.itemsize >= FEWEST_BYTES_FOR_PRODUCTS
    if is_much and n >= SMALLEST_FOR_PRODUCTS:
        return route(shape, dtype, device, vectors=True)
    return fused_route(shape, dtype, device)
