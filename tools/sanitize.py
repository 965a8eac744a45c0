"""Launches every kind of kernel on awkward sizes, for `make sanitize` to watch.

racecheck is slow, so some plans are patched to take the large routes at small sizes.
"""

import math
from dataclasses import replace
from unittest import mock

import torch

import batchfact
from batchfact._linalg.cholesky import plan
from batchfact._linalg.eigh import plan as eigh_plan
from batchfact._linalg.eigh.blocked.problem import Frame
from batchfact._linalg.lu.blocked import schedule as lu_schedule
from batchfact._linalg.qr import plan as qr_plan
from batchfact._linalg.qr.blocked.problem import Streaming, StripShape
from batchfact._runtime.card import Card
from batchfact._runtime.scalar import SCALARS
from batchfact._verify.registry import CONTRACTS

ORDERS = (1, 3, 6, 8, 11, 16, 23, 32, 47, 64, 77, 96, 100, 128)
RECTANGLES = ((5, 3), (3, 5), (40, 9), (9, 40), (100, 70), (500, 30))
SVD_SHAPES = (
    (3, 3),
    (3, 5),
    (9, 11),
    (19, 18),
    (20, 5),
    (9, 40),
    (49, 49),
    (70, 9),
    (65, 66),
    (70, 34),
)
LU_ORDERS = (1, 3, 6, 8, 11, 23, 47, 77, 100, 131)
# The last five are flat, wide and thin.
BLOCKED = (
    (1, 131, 131),
    (1, 70, 300),
    (1, 1100, 40),
    (2, 3, 600),
    (2, 13, 600),
    (1, 40, 520),
    (2, 600, 2),
    (1, 8300, 3),
)


def random(*shape: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def positive_definite(batch: int, n: int, dtype: torch.dtype) -> torch.Tensor:
    """But for the second matrix, which holds NaN."""
    G = random(batch, n, n, dtype=dtype)
    A = G @ G.mH + torch.eye(n)
    A[1:2, -1, 0] = math.nan
    return A.cuda()


def small(dtype: torch.dtype) -> None:
    for m, n in (*((n, n) for n in ORDERS), *RECTANGLES):
        G = random(35 if m <= 8 else 3, m, n, dtype=dtype)
        G[1, -1, 0] = math.nan
        batchfact.qr(G.cuda(), "complete" if n < m < 128 else "reduced")
        if m > n:
            batchfact.householder_product(*batchfact.geqrf(G.cuda()))
        elif m == n:
            A = positive_definite(len(G), n, dtype)
            batchfact.cholesky_ex(A)
            batchfact.cholesky_ex(A[::2], upper=True)
            batchfact.cholesky_jittered(A - 1.5 * torch.eye(n, device="cuda"), jitter=0.1)
            batchfact.cholesky_solve(A[..., :2], A)
            batchfact.cholesky_inverse(A)
            batchfact.eigh_ex(A)
            batchfact.eigvalsh(A[::2])
            root = batchfact.symmetric.sqrtm(A.requires_grad_(), check_errors=False)
            root.sum().backward(), batchfact.symmetric.logm(A.detach(), check_errors=False)
    with mock.patch.object(eigh_plan, "TEAMS_FOR_FEW", {}):
        batchfact.eigh_ex(positive_definite(7, 14, dtype))


def blocked(dtype: torch.dtype) -> None:
    def factor(batch: int, m: int, n: int) -> None:
        G = random(batch, m, n, dtype=dtype)
        G[0, :, 1] = 0  # too tall a panel with a zero column takes the slower of its two ways
        batchfact.qr(G.cuda())
        if m > n:
            batchfact.householder_product(*batchfact.geqrf(G[-1].cuda()))

    for shape in BLOCKED:
        factor(*shape)
    # The wide strips of a large batch, and then panels and strips too tall for a cluster.
    wide, low = StripShape(32, 8 // dtype.itemsize * 2, 8, 4), StripShape(16, 1, 4, 4)
    too_tall = {"panel": StripShape(32, 1, 4, 2), "near": low, "far": low, "most_blocks": 2}
    planned = qr_plan.schedule
    for batch, changes in ((1, {"near": wide, "far": wide}), (2, too_tall)):
        with mock.patch.object(
            qr_plan, "schedule", lambda *x, c=changes: replace(planned(*x), **c)
        ):
            factor(batch, 1028, 35)
        batchfact.clear_caches()


def flow(dtype: torch.dtype) -> None:
    """A block of four warps, one of eight, and a cluster."""
    shapes = ((4, 160, 160), (8, 704, 64), (8, 1029, 70))
    for warps, m, n in shapes if dtype == torch.float32 else ():
        G = random(4, m, n, dtype=dtype) / torch.arange(1, n + 1)
        G[1].triu_(-5)  # it leaves fp16
        G[2, :, 1] = G[2, :, 0]  # its first panel is refused
        G[3, :, :32] = 0  # and this one has no tails
        with mock.patch.multiple(
            qr_plan, SMALLEST_FAST=0, _flow_warps=mock.Mock(return_value=warps)
        ):
            batchfact.geqrf(G.cuda(), precision="fast")
            batchfact.geqrf(G[:2].cuda().mT.contiguous().mT)
    batchfact.clear_caches()


def spans(dtype: torch.dtype) -> None:
    whole, in_parts = Streaming(576, 576, takes_near=True), Streaming(256, 192, takes_near=False)
    for streaming, m in ((whole, 324), (in_parts, 323)):
        plans = {
            "_streaming": mock.Mock(return_value=streaming),
            "_flow_warps": mock.Mock(return_value=0),
        }
        with mock.patch.multiple(qr_plan, SMALLEST_FAST=0, **plans):
            G = random(2, m, 260, dtype=dtype) / torch.arange(1, 261) ** 0.5
            G[1].triu_(-5)  # it leaves fp16
            batchfact.qr(G.cuda())
            batchfact.geqrf(G[:1].cuda(), precision="fast")
        batchfact.clear_caches()


@mock.patch.object(plan, "SMALLEST_FOR_HALF", 256)
def tiles(dtype: torch.dtype) -> None:
    for n in (131, 390):
        A, jitter = positive_definite(2, n, dtype), torch.ones(2, device="cuda")
        batchfact.cholesky_jittered(A, jitter=jitter, max_tries=1, precision="fast")
    with mock.patch.multiple(plan, MOST_TILES_FOR_RELAYS=0, FEWEST_TILES_FOR_BANDS=0):
        batchfact.cholesky_ex(positive_definite(2, 400, dtype))  # by lean blocks
        batchfact.cholesky_ex(positive_definite(2, 391, dtype), precision="fast")
    with mock.patch.object(plan, "MOST_TILES_FOR_RELAYS", 0):
        batchfact.cholesky_ex(positive_definite(3, 130, dtype))
    batchfact.cholesky(positive_definite(1, 45, dtype).requires_grad_()).sum().backward()


def triangles(dtype: torch.dtype) -> None:
    for batch, n in ((2, 33), (3, 131), (1, 300)):
        A = positive_definite(batch, n, dtype)
        for T, upper in ((A, False), (A.mT, True)):
            for sides in (1, 2, 40, 131):
                batchfact.solve_triangular(T, A[..., :sides], upper=upper)
        batchfact.cholesky_inverse(A)
    for n in (3, 29):
        A, B = positive_definite(2, n, dtype), positive_definite(2, 131, dtype)[:, :n]
        batchfact.solve_triangular(A, B, upper=False)
        batchfact.solve_triangular(A, B.mT, upper=True, left=False)
    A = positive_definite(2, 67, dtype)
    batchfact.symmetric.sqrtm(A, check_errors=False)
    torch.autograd.grad(batchfact.cholesky_ex(A.requires_grad_()).L.sum(), A)


def stages(dtype: torch.dtype) -> None:
    batchfact.eigh_ex(positive_definite(2, 131, dtype), precision="fast")
    # One stage: with columns in shared memory, in a cluster that relays its sums, and by mail.
    for n, *frames in (
        (130, Frame(192, 128, 2, 2), Frame(128, 0, 1)),
        (259, Frame(512, 256, 8), Frame(256, 0, 16, 2)),
    ):
        with mock.patch.object(eigh_plan, "frames", return_value=tuple(frames)):
            batchfact.eigvalsh(positive_definite(1, n, dtype))
    if dtype == torch.float32:  # in fp16, where the first matrix is refused
        halves = Frame(512, 256, 4, 11), eigh_plan.HALF_FRAMES[-1]
        with mock.patch.object(eigh_plan, "half_frames", return_value=halves):
            A = random(2, 257, 257, dtype=dtype)
            A[0] += 1
            batchfact.eigh_ex(A.cuda(), precision="fast")
    with mock.patch.object(eigh_plan, "frames", return_value=()):
        # The smallest order at which a cluster shares the chase.
        batchfact.eigh_ex(positive_definite(1, 388 if dtype == torch.float32 else 196, dtype))
        with mock.patch.object(eigh_plan, "LARGEST_IN_OWN_PRECISION", 128):
            batchfact.eigh_ex(positive_definite(2, 133, dtype))


def eigenvectors(dtype: torch.dtype) -> None:
    """eigh's back-transformations for many eigenvectors. The second matrix is graded."""
    families = CONTRACTS["eigh"].families
    with mock.patch.multiple(eigh_plan, FEWEST_VECTORS_IN_SPANS=0, FEWEST_VECTORS_IN_SQUARES=0):
        for n, frames in ((164, eigh_plan.frames), (160, lambda *_: ())):
            A = torch.cat([families.generate(x, (1, n, n), dtype) for x in ("even", "graded@20")])
            with mock.patch.object(eigh_plan, "frames", frames):
                batchfact.eigh_ex(A.cuda(), precision="fast")


def stages_without_clusters(dtype: torch.dtype) -> None:
    with mock.patch.object(Card, "largest_cluster", 1):
        batchfact.eigvalsh(positive_definite(1, 389 if dtype == torch.float32 else 197, dtype))


def uneven(dtype: torch.dtype) -> None:
    """The ways that only graded and block-diagonal matrices take."""
    for call, family, n in (
        *(("eigh", family, n) for family in ("graded@20", "blocks@20") for n in (6, 23, 131)),
        ("qr", "rows@20", 131),
        ("householder_product", "difference", 131),
        ("cholesky", "scaled-12", 131),
    ):
        A = CONTRACTS[call].families.generate(family, (2, n, n), dtype)
        CONTRACTS[call].ours(A.cuda(), "full")


def singular_values(dtype: torch.dtype) -> None:
    for m, n in SVD_SHAPES:
        G = random(35 if m <= 8 else 3, m, n, dtype=dtype)
        G[0, :, 1] = 0  # its singular vectors need completing
        A = G.cuda()
        if max(m, n) < 32:  # Jacobi's sweeps are very slow under racecheck
            batchfact.svdvals(A)
            batchfact.polar(A, special=m == n)
            batchfact.pinv(A)
        if min(m, n) < 32:
            batchfact.lstsq(A, A[..., :2])
        A[1, -1, 0] = math.nan
        batchfact.svd_ex(A)


def general(m: int, n: int, dtype: torch.dtype) -> torch.Tensor:
    """A singular matrix, one with NaN, and the rest plain."""
    G = random(35 if m <= 8 else 3, m, n, dtype=dtype)
    G[0, :, n // 2], G[1, -1, 0] = 0, math.nan
    return G.cuda()


def general_systems(dtype: torch.dtype) -> None:
    for m, n in (*((n, n) for n in LU_ORDERS), *RECTANGLES):
        A = general(m, n, dtype)
        LU, pivots, _ = batchfact.lu_factor_ex(A)
        if m == n:
            batchfact.inv_ex(A.mT)
            batchfact.slogdet(A[::2])
            pivots[0] = torch.tensor([-1, n + 1], dtype=torch.int32).repeat(n)[:n]
            for B in (A[..., :1], A[..., :35]):
                batchfact.solve_ex(A, B)
                batchfact.lu_solve(LU, pivots, B)
                batchfact.lu_solve(LU, pivots, B, adjoint=True)


def strips_of_lu(dtype: torch.dtype) -> None:
    batchfact.lu_factor_ex(general(70, 300, dtype))
    A = general(197, 197, dtype)
    batchfact.solve_ex(A, A[..., :1]), batchfact.inv_ex(A[2]), batchfact.slogdet(A[::2])
    for shape in lu_schedule.SHAPES[dtype]:  # each kind of block, at its least size
        rows = 70 + 32 * shape.tiles * (shape.most_parts > 1)
        with mock.patch.object(lu_schedule, "shape_of", return_value=shape):
            batchfact.clear_caches()
            batchfact.lu_factor_ex(general(max(rows, 197), 70, dtype)[::2])
    batchfact.clear_caches()


def complex_matrices(real: torch.dtype) -> None:
    dtype = real.to_complex()
    for m, n in ((3, 3), (11, 11), (9, 40), (40, 9), (SCALARS[dtype].largest_complex - 1,) * 2):
        G = random(35 if m <= 8 else 3, m, n, dtype=dtype)
        G[0, :, n // 2] = 0
        A = G.cuda().conj()
        batchfact.svdvals(A)
        batchfact.polar(A)
        batchfact.pinv(A)
        batchfact.lstsq(A, A[..., :2])
        G[1, -1, 0] = math.nan
        A = G.cuda()
        batchfact.svd_ex(A)
        batchfact.qr(A, "complete")
        LU, pivots, _ = batchfact.lu_factor_ex(A.conj())
        if m > n:
            batchfact.householder_product(*batchfact.geqrf(A))
        elif m == n:
            batchfact.inv_ex(A.mH)
            batchfact.slogdet(A[::2])
            for B in (A[..., :1], A.mH):
                batchfact.solve_ex(A, B)
                batchfact.lu_solve(LU, pivots, B, adjoint=True)
            A = positive_definite(len(G), n, dtype)
            batchfact.cholesky_ex(A.mH)
            batchfact.cholesky_jittered(A - 1.5 * torch.eye(n).cuda(), jitter=0.1)
            batchfact.cholesky_solve(A[..., :2], A)
            batchfact.cholesky_inverse(A)
            batchfact.eigh_ex(A.conj())
            batchfact.eigvalsh(A[::2])


PARTS = (
    small,
    singular_values,
    general_systems,
    strips_of_lu,
    complex_matrices,
    blocked,
    flow,
    spans,
    tiles,
    triangles,
    stages,
    eigenvectors,
    stages_without_clusters,
    uneven,
)

if __name__ == "__main__":
    for launch in PARTS:
        launch(torch.float32)
        launch(torch.float64)
    torch.cuda.synchronize()
