"""torch's QR, which passes NaN on as ours does."""

import torch

from batchfact._linalg.qr.job import Job

# On a CPU, torch's sums down a column drift by hundreds of eps at 65536 rows.
_MOST_ROWS_IN_FLOAT32 = 4096


def factor(A: torch.Tensor, job: Job) -> tuple[torch.Tensor, torch.Tensor]:
    m, n = A.shape[-2:]
    if A.is_meta and job == "geqrf":  # which torch lacks, and `warm` can reach
        return A.new_empty(A.mT.shape).mT, A.new_empty((*A.shape[:-2], min(m, n)))
    if A.is_cpu and A.dtype == torch.float32 and m > max(_MOST_ROWS_IN_FLOAT32, 4 * n):
        first, second = factor(A.double(), job)
        return first.float(), second.float()
    first, second = torch.geqrf(A) if job == "geqrf" else torch.linalg.qr(A, job)
    return first, second


def multiply(H: torch.Tensor, tau: torch.Tensor) -> torch.Tensor:
    Q: torch.Tensor = torch.linalg.householder_product(H, tau)
    return Q
