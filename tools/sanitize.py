"""Launches every kind of kernel on awkward sizes, for `make sanitize` to watch."""

import math

import torch

import batchfact

ORDERS = (1, 3, 6, 8, 11, 16, 23, 32, 47, 64, 77, 96, 100, 128)
RECTANGLES = ((5, 3), (3, 5), (40, 9), (9, 40), (100, 70), (500, 30))
BLOCKED = ((2, 131, 131), (1, 70, 300), (1, 1200, 70), (32, 1028, 40), (2, 8300, 35))
LARGE_ORDERS = (131, 270, 1030)


def launch_all(dtype: torch.dtype) -> None:
    generator = torch.Generator().manual_seed(0)
    for m, n in (*((n, n) for n in ORDERS), *RECTANGLES):
        G = torch.randn(35 if m <= 8 else 3, m, n, dtype=dtype, generator=generator)
        G[1, -1, 0] = math.nan
        batchfact.qr(G.cuda(), "complete" if n < m < 128 else "reduced")
        if m > n:
            batchfact.householder_product(*batchfact.geqrf(G.cuda()))
        elif m == n:
            A = (G @ G.mT + torch.eye(n)).cuda()
            batchfact.cholesky_ex(A)
            batchfact.cholesky_ex(A[::2], upper=True)
            batchfact.cholesky_jittered(A - 1.5 * torch.eye(n, device="cuda"), jitter=0.1)
            batchfact.cholesky_solve(A[..., :2], A)
            batchfact.cholesky_inverse(A)
            batchfact.eigh_ex(A)
            batchfact.eigvalsh(A[::2])
    for batch, m, n in BLOCKED:
        G = torch.randn(batch, m, n, dtype=dtype, generator=generator)
        G[0, :, 1] = 0  # too tall a panel with a zero column takes the slower of its two ways
        batchfact.qr(G.cuda())
        if m > n:
            batchfact.householder_product(*batchfact.geqrf(G.cuda()))
    for n in LARGE_ORDERS:
        G = torch.randn(2, n, n, dtype=dtype, generator=generator)
        A = (G @ G.mT + torch.eye(n)).cuda()
        A[1, -1, 0] = math.nan
        batchfact.cholesky_jittered(A, max_tries=1, precision="fast")
        if n < 1000:  # under a sanitizer, more would take minutes
            batchfact.eigh_ex(A)
            batchfact.eigvalsh(A[:1])
    torch.cuda.synchronize()


if __name__ == "__main__":
    launch_all(torch.float32)
    launch_all(torch.float64)
