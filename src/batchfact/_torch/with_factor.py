"""Solves and inverses with a triangular factor, made of operators that have derivatives."""

import torch
from torch import Tensor

from batchfact._runtime.layout import ceil_div
from batchfact._torch.autograd.blas import solve, times

_LARGEST_TO_INVERT_WHOLE = 128


def invert(T: Tensor, upper: bool) -> Tensor:
    """Inverts both halves of the diagonal as one batch, so that a level is a few launches."""
    n, k = T.shape[-1], ceil_div(T.shape[-1], 2)
    if upper:
        return invert(T.mT, False).mT
    if n <= _LARGEST_TO_INVERT_WHOLE:
        return solve(T, torch.eye(n, dtype=T.dtype, device=T.device).expand(T.shape), upper=False)
    # For an odd n the halves overlap by a row. Part of an inverse is the inverse of that part.
    first, second = invert(torch.stack([T[..., :k, :k], T[..., -k:, -k:]]), False).unbind()
    X22 = second[..., k - n :, k - n :]
    # A product with X22 in place of this solve would cost kernel matrices many digits.
    X21 = solve(T[..., k:, k:], times(-first.mT, T[..., k:, :k].mT).mT, upper=False)
    return torch.cat([torch.nn.functional.pad(first, (0, n - k)), torch.cat([X21, X22], -1)], -2)


def cholesky_solve(factor: Tensor, B: Tensor, upper: bool) -> Tensor:
    L = factor.mH if upper else factor
    return solve(L.mH, solve(L, B, upper=False), upper=True)


def cholesky_inverse(factor: Tensor, upper: bool) -> Tensor:
    X = invert(factor.mH if upper else factor, upper=False)
    inverse: Tensor = times(X.mT, X.conj()).mT
    return inverse
