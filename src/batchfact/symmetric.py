"""Functions of symmetric matrices, through their eigendecomposition.

Each works on (A + A') / 2. Its gradient uses divided differences, and so is finite and right at
repeated eigenvalues, where differentiating through `eigh` is not. So is its second derivative,
except that of `apply_spectral`, which is NaN there.

Each raises `torch.linalg.LinAlgError` for a bad matrix, and so waits for the GPU once. With
`check_errors=False` it does neither, and that matrix's result is NaN. Where `eigh` goes to torch,
though, it always waits.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from batchfact._api.calls import public
from batchfact._linalg.eigh import status
from batchfact._torch import arguments, failures
from batchfact._torch.arguments import Precision
from batchfact._torch.autograd import eigh, named, repeated, spectral
from batchfact._torch.sharded import takes_shards

__all__ = ["apply_spectral", "expm", "logm", "matrix_power", "sqrtm"]


class _Sampled(NamedTuple):
    """A function at the eigenvalues."""

    points: Tensor  # where it was evaluated, which may be a little off them
    values: Tensor
    recompose: Callable[..., Tensor]  # from A, points, vectors and values, with derivatives
    outside: Tensor | int = status.SOLVED  # each matrix's `info`, by the function's domain


_Scalar = Callable[[Tensor], _Sampled]


def _of_matrix(
    call: str, A: Tensor, scalar: _Scalar, check_errors: bool, precision: Precision
) -> Tensor:
    A = arguments.checked_matrices(call, A, precision, "A", square=True)
    arguments.check_flag(call, "check_errors", check_errors)
    A = torch.add(0.5 * A, A.mH, alpha=0.5)
    w, V, info = eigh.solve(A, False, True)
    points, values, recompose, outside = scalar(w)
    info = torch.where(info == 0, outside, info)
    info = torch.where((info == 0) & ~values.to(w.dtype).isfinite().all(-1), status.OVERFLOWS, info)
    if check_errors:
        failures.check(call, info)
    values = values * torch.where(info == 0, 1, torch.nan).unsqueeze(-1)
    if not repeated.may_be_differentiated(A):
        return spectral.recompose(V, values)
    return recompose(A, points, V, values)


def _shifted(
    w: Tensor, eps: float, takes_negative: bool, takes_zero: bool
) -> tuple[Tensor, Tensor]:
    """The eigenvalues plus eps, in double, and `info` for those outside a function's domain."""
    x = w.double()
    if w.shape[-1] and not takes_negative:
        # A semidefinite matrix has eigenvalues that are negative by rounding errors alone.
        noise = (w.shape[-1] + 10) * torch.finfo(w.dtype).eps * x.detach().abs().amax(-1, True)
        x = x - torch.where((x < 0) & (x >= -noise), x.detach(), 0)
    x = x + eps
    outside = (x == 0).any(-1) * (status.SOLVED if takes_zero else status.SINGULAR)
    if not takes_negative:
        outside = torch.where((x < 0).any(-1), status.NEGATIVE, outside)
    return x, outside.int()


def _checked_eps(call: str, eps: float) -> float:
    if (eps := arguments.checked_number(call, "eps", eps)) < 0:
        raise ValueError(f"batchfact.{call}: eps must not be negative, but is {eps}")
    return eps


def _power(call: str, p: float, eps: float) -> _Scalar:
    p, eps = arguments.checked_number(call, "p", p), _checked_eps(call, eps)

    def scalar(w: Tensor) -> _Sampled:
        x, outside = _shifted(w, eps, takes_negative=p == int(p), takes_zero=p >= 0)
        return _Sampled(
            x, x**p, partial(named.recompose_differentiably, name="power", p=p), outside
        )

    return scalar


@public("symmetric.matrix_power")
@takes_shards
def matrix_power(
    A: Tensor,
    p: float,
    *,
    eps: float = 0.0,
    check_errors: bool = True,
    precision: Precision = "full",
) -> Tensor:
    """(A + eps I) to the real power p.

    Unless p is whole, eigenvalues that are negative only by rounding count as zero, and other
    negative ones are an error. So is a singular matrix if p is negative.

    Args:
        A: Symmetric matrices of shape `(..., n, n)`.
        p: The exponent.
        eps: What is first added to the eigenvalues.
        check_errors: If false, a bad matrix's result is NaN, and the call does not wait.
        precision: "full" is as accurate as LAPACK, and "fast" may be less so.

    Returns:
        The powers.

    >>> batchfact.symmetric.matrix_power(torch.tensor([[15.0, 0], [0, 0]]), -0.25, eps=1).tolist()
    [[0.5, 0.0], [0.0, 1.0]]
    """
    scalar = _power("symmetric.matrix_power", p, eps)
    return _of_matrix("symmetric.matrix_power", A, scalar, check_errors, precision)


@public("symmetric.sqrtm")
@takes_shards
def sqrtm(
    A: Tensor, *, eps: float = 0.0, check_errors: bool = True, precision: Precision = "full"
) -> Tensor:
    """The semidefinite square root of A + eps I. See `matrix_power` for negative eigenvalues.

    Args:
        A: Symmetric matrices of shape `(..., n, n)`.
        eps: What is first added to the eigenvalues.
        check_errors: If false, a bad matrix's result is NaN, and the call does not wait.
        precision: "full" is as accurate as LAPACK, and "fast" may be less so.

    Returns:
        The roots.

    >>> batchfact.symmetric.sqrtm(torch.tensor([[5.0, 4], [4, 5]])).round(decimals=4).tolist()
    [[2.0, 1.0], [1.0, 2.0]]
    """
    return _of_matrix(
        "symmetric.sqrtm", A, _power("symmetric.sqrtm", 0.5, eps), check_errors, precision
    )


@public("symmetric.logm")
@takes_shards
def logm(
    A: Tensor, *, eps: float = 0.0, check_errors: bool = True, precision: Precision = "full"
) -> Tensor:
    """The logarithm of A + eps I, which must be positive definite.

    Args:
        A: Symmetric matrices of shape `(..., n, n)`.
        eps: What is first added to the eigenvalues.
        check_errors: If false, a bad matrix's result is NaN, and the call does not wait.
        precision: "full" is as accurate as LAPACK, and "fast" may be less so.

    Returns:
        The logarithms.

    >>> batchfact.symmetric.logm(torch.eye(2)).tolist()
    [[0.0, 0.0], [0.0, 0.0]]
    """
    shift = _checked_eps("symmetric.logm", eps)

    def scalar(w: Tensor) -> _Sampled:
        x, outside = _shifted(w, shift, takes_negative=False, takes_zero=False)
        return _Sampled(x, x.log(), partial(named.recompose_differentiably, name="log"), outside)

    return _of_matrix("symmetric.logm", A, scalar, check_errors, precision)


@public("symmetric.expm")
@takes_shards
def expm(A: Tensor, *, check_errors: bool = True, precision: Precision = "full") -> Tensor:
    """The exponential of A.

    Args:
        A: Symmetric matrices of shape `(..., n, n)`.
        check_errors: If false, a bad matrix's result is NaN, and the call does not wait.
        precision: "full" is as accurate as LAPACK, and "fast" may be less so.

    Returns:
        The exponentials.

    >>> batchfact.symmetric.expm(torch.zeros(2, 2)).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    def scalar(w: Tensor) -> _Sampled:
        x = w.double()
        return _Sampled(x, x.exp(), partial(named.recompose_differentiably, name="exp"))

    return _of_matrix("symmetric.expm", A, scalar, check_errors, precision)


@public("symmetric.apply_spectral")
@takes_shards
def apply_spectral(
    A: Tensor,
    f: Callable[[Tensor], Tensor],
    *,
    check_errors: bool = True,
    precision: Precision = "full",
) -> Tensor:
    """V f(w) V', where A has the eigenvalues w and the eigenvectors V.

    Args:
        A: Symmetric matrices of shape `(..., n, n)`.
        f: Acts on each entry of w by itself, in torch operations. Gradients also reach the tensors
            that it uses.
        check_errors: If false, a bad matrix's result is NaN, and the call does not wait.
        precision: "full" is as accurate as LAPACK, and "fast" may be less so.

    Returns:
        The matrices with A's eigenvectors and the eigenvalues f(w).

    >>> A = torch.tensor([[0.0, 2], [2, 0]])
    >>> batchfact.symmetric.apply_spectral(A, torch.relu).round(decimals=4).tolist()
    [[1.0, 1.0], [1.0, 1.0]]
    """
    call = "symmetric.apply_spectral"
    if not callable(f):
        raise arguments.wrong_type(call, "f", "callable", f)

    def scalar(w: Tensor) -> _Sampled:
        values = f(w)
        if not isinstance(values, Tensor) or values.shape != w.shape or values.is_complex():
            raise RuntimeError(
                f"batchfact.{call}: f must return a real tensor of the shape that it is given"
            )
        return _Sampled(w, values.to(w.dtype), partial(spectral.recompose_differentiably, f=f))

    return _of_matrix(call, A, scalar, check_errors, precision)
