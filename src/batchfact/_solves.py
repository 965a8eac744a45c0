"""The public calls that use a triangular factor."""

import torch
from torch import Tensor

from batchfact import _arguments, _failures, _out
from batchfact._arguments import Precision
from batchfact._autograd import cholesky as _cholesky
from batchfact._autograd.blas import solve, times
from batchfact._runtime.layout import ceil_div
from batchfact._sharded import takes_shards

_LARGEST_TO_INVERT_WHOLE = 128


def _invert(T: Tensor, upper: bool) -> Tensor:
    """Inverts both halves of the diagonal as one batch, so that a level is a few launches."""
    n, k = T.shape[-1], ceil_div(T.shape[-1], 2)
    if upper:
        return _invert(T.mT, False).mT
    if n <= _LARGEST_TO_INVERT_WHOLE:
        return solve(T, torch.eye(n, dtype=T.dtype, device=T.device).expand(T.shape), upper=False)
    # For an odd n the halves overlap by a row. Part of an inverse is the inverse of that part.
    first, second = _invert(torch.stack([T[..., :k, :k], T[..., -k:, -k:]]), False).unbind()
    X22 = second[..., k - n :, k - n :]
    # A product with X22 in place of this solve would cost kernel matrices many digits.
    X21 = solve(T[..., k:, k:], times(-first.mT, T[..., k:, :k].mT).mT, upper=False)
    return torch.cat([torch.nn.functional.pad(first, (0, n - k)), torch.cat([X21, X22], -1)], -2)


def solve_triangular(
    input: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The X of `input @ X = B`, or of `X @ input = B`, as `torch.linalg.solve_triangular`.

    >>> L = torch.tensor([[2.0, 0], [1, 4]])
    >>> batchfact.solve_triangular(L, torch.tensor([[2.0], [9]]), upper=False).tolist()
    [[1.0], [2.0]]
    """
    call = "solve_triangular"
    for name, flag in (("upper", upper), ("left", left), ("unitriangular", unitriangular)):
        _arguments.check_flag(call, name, flag)
    X = solve(*_arguments.checked_system(call, input, B, left), upper, left, unitriangular)
    return X if out is None else _out.deliver(call, (X,), (out,))[0]


def cholesky_solve(
    input: Tensor, input2: Tensor, upper: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The X of `A @ X = input`, given A's Cholesky factor `input2`, as `torch.cholesky_solve`.

    >>> L = batchfact.cholesky(torch.tensor([[4.0, 2], [2, 17]]))
    >>> batchfact.cholesky_solve(torch.tensor([[8.0], [36]]), L).tolist()
    [[1.0], [2.0]]
    """
    _arguments.check_flag("cholesky_solve", "upper", upper)
    factor, B = _arguments.checked_system("cholesky_solve", input2, input, left=True)
    L = factor.mH if upper else factor
    X = solve(L.mH, solve(L, B, upper=False), upper=True)
    return X if out is None else _out.deliver("cholesky_solve", (X,), (out,))[0]


@takes_shards
def cholesky_inverse(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is given, as `torch.cholesky_inverse`.

    >>> batchfact.cholesky_inverse(torch.tensor([[1.0, 0], [1, 1]])).tolist()
    [[2.0, -1.0], [-1.0, 1.0]]
    """
    factor = _arguments.checked_matrices("cholesky_inverse", input, "full", square=True)
    _arguments.check_flag("cholesky_inverse", "upper", upper)
    X = _invert(factor.mH if upper else factor, upper=False)
    inverse: Tensor = times(X.mT, X.conj()).mT
    return inverse if out is None else _out.deliver("cholesky_inverse", (inverse,), (out,))[0]


@takes_shards
def inverse_cholesky(
    A: Tensor, *, upper: bool = False, check_errors: bool = True, precision: Precision = "full"
) -> Tensor:
    """The Cholesky factor of the inverse of each positive definite matrix, by one factorization.

    Reads the triangle that `cholesky` does. Raises `torch.linalg.LinAlgError` for a matrix that is
    not positive definite; with `check_errors=False` its result is NaN, and nothing waits.

    >>> batchfact.inverse_cholesky(torch.tensor([[2.0, -1], [-1, 1]]), upper=True).tolist()
    [[1.0, 1.0], [0.0, 1.0]]
    """
    call = "inverse_cholesky"
    A = _arguments.checked_matrices(call, A, precision, "A", square=True)
    _arguments.check_flag(call, "upper", upper)
    _arguments.check_flag(call, "check_errors", check_errors)
    # With rows and columns in reverse, the factors come in the order that inverting them undoes.
    factor, info = _cholesky.factor(A.flip(-2, -1), not upper, precision == "fast")
    inverse = _invert(factor, not upper).flip(-2, -1)
    if check_errors:
        _failures.check(call, info)
    return torch.where(info[..., None, None] == 0, inverse, torch.nan)
