"""The polar factors U V' and V S V', from an SVD."""

from collections.abc import Callable

import torch
from torch import Tensor

from batchfact._blas.product import multiply
from batchfact._linalg.qr.job import Job
from batchfact._linalg.svd.job import Decomposition

Factors = tuple[Tensor, Tensor, Tensor]  # U and H, both column-major, and `info`


def _sign_of_determinant(Q: Tensor, qr: Callable[[Tensor, Job], tuple[Tensor, Tensor]]) -> Tensor:
    """Each reflector that is not the identity turns the sign."""
    packed, tau = qr(Q, "geqrf")
    turns = (packed.diagonal(dim1=-2, dim2=-1) < 0) ^ (tau != 0)
    return 1 - 2 * (turns.sum(-1, keepdim=True) % 2)


def factors(
    decomposition: Decomposition,
    special: bool,
    qr: Callable[[Tensor, Job], tuple[Tensor, Tensor]],
) -> Factors:
    U, S, Vh, info = decomposition
    if special and S.numel():
        # The nearest rotation gives up the direction of the least singular value.
        signs = torch.ones_like(S)
        signs[..., -1:] = _sign_of_determinant(multiply(U, Vh), qr)
        U, S = U * signs.unsqueeze(-2), S * signs
    half = multiply(Vh.mH * (S / 2).unsqueeze(-2), Vh)
    return multiply(Vh.mT, U.mT).mT, (half.mT + half.conj()).contiguous().mT, info
