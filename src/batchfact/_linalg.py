"""The public factorizations, with the signatures of torch.linalg.

Each also takes `precision`: "full" is as accurate as LAPACK, and "fast" may be less so.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from batchfact import _arguments, _failures, _out
from batchfact._arguments import Precision
from batchfact._autograd import cholesky as _cholesky
from batchfact._autograd import eigh as _eigh
from batchfact._autograd import qr as _qr
from batchfact._runtime.route import is_differentiated

# torch builds these named tuples at run time, and its type stubs lack most of them.
_torch_types: Any = torch.return_types


class EighExResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor
    info: Tensor


def cholesky(
    input: Tensor, *, upper: bool = False, out: Tensor | None = None, precision: Precision = "full"
) -> Tensor:
    """The Cholesky factor of each positive definite matrix, as `torch.linalg.cholesky`.

    Reads only the lower triangle, or the upper one if `upper`. Raises `torch.linalg.LinAlgError`
    for a matrix that is not positive definite or holds NaN or Inf, and so waits for the GPU.
    """
    A = _arguments.checked_matrices("cholesky", input, precision, square=True)
    _arguments.check_flag("cholesky", "upper", upper)
    L, info = _cholesky.factor(A, upper, precision == "fast")
    _failures.check("cholesky", info)
    return L if out is None else _out.deliver("cholesky", (L,), (out,))[0]


def cholesky_ex(
    input: Tensor,
    *,
    upper: bool = False,
    check_errors: bool = False,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """The named tuple `(L, info)`, as `torch.linalg.cholesky_ex`.

    `info` is 0 for a good matrix, and otherwise the order of its first leading minor that is not
    positive definite or holds NaN or Inf. Only `check_errors` raises, or waits for the GPU.
    """
    A = _arguments.checked_matrices("cholesky_ex", input, precision, square=True)
    _arguments.check_flag("cholesky_ex", "upper", upper)
    _arguments.check_flag("cholesky_ex", "check_errors", check_errors)
    results = _cholesky.factor(A, upper, precision == "fast")
    if check_errors:
        _failures.check("cholesky_ex", results[1])
    if out is None:
        return _torch_types.linalg_cholesky_ex(results)
    return _torch_types.linalg_cholesky_ex_out(_out.deliver("cholesky_ex", results, out))


def geqrf(
    input: Tensor, *, out: Sequence[Tensor] | None = None, precision: Precision = "full"
) -> Any:
    """The named tuple `(a, tau)`, as `torch.geqrf`: R, with LAPACK's reflectors below it."""
    A = _arguments.checked_for_qr("geqrf", input, precision)
    results = _qr.factor(A, "geqrf")
    if out is None:
        return _torch_types.geqrf(results)
    return _torch_types.geqrf_out(_out.deliver("geqrf", results, out))


def householder_product(
    input: Tensor, tau: Tensor, *, out: Tensor | None = None, precision: Precision = "full"
) -> Tensor:
    """The first n columns of Q from the results of `geqrf`, as torch.linalg's."""
    Q: Tensor = _qr.multiply(*_arguments.checked_reflectors(input, tau, precision))
    return Q if out is None else _out.deliver("householder_product", (Q,), (out,))[0]


def qr(
    A: Tensor,
    mode: Literal["reduced", "complete", "r"] = "reduced",
    *,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """The named tuple `(Q, R)`, as `torch.linalg.qr`, with LAPACK's signs.

    Q is empty in mode "r". NaN and Inf pass into the results of their own matrix.
    """
    A = _arguments.checked_for_qr("qr", A, precision, "A")
    _arguments.check_mode(mode)
    results = _qr.factor(A, mode)
    if out is None:
        return _torch_types.linalg_qr(results)
    return _torch_types.linalg_qr_out(_out.deliver("qr", results, out))


def _eigenpairs(
    call: str, A: Tensor, UPLO: str, precision: Precision
) -> tuple[Tensor, Tensor, Tensor]:
    A = _arguments.checked_matrices(call, A, precision, square=True)
    w, V, info = _eigh.solve(A, _arguments.names_upper(call, UPLO), True)
    return w, V, info


def eigh(
    input: Tensor,
    UPLO: str = "L",
    *,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> Any:
    """The named tuple `(eigenvalues, eigenvectors)`, ascending, as `torch.linalg.eigh`.

    Reads only the triangle that `UPLO` names. Raises `torch.linalg.LinAlgError` for a matrix that
    holds NaN or Inf, and so waits for the GPU.
    """
    w, V, info = _eigenpairs("eigh", input, UPLO, precision)
    _failures.check("eigh", info)
    if out is None:
        return _torch_types.linalg_eigh((w, V))
    return _torch_types.linalg_eigh_out(_out.deliver("eigh", (w, V), out))


def eigh_ex(
    input: Tensor,
    UPLO: str = "L",
    *,
    check_errors: bool = False,
    out: Sequence[Tensor] | None = None,
    precision: Precision = "full",
) -> EighExResult:
    """`eigh` that reports instead of raising: `(eigenvalues, eigenvectors, info)`.

    `info` is 0 for a solved matrix, 1 for one that holds NaN or Inf, and 2 for one that did not
    converge. The results of a matrix with nonzero `info` are NaN.
    """
    _arguments.check_flag("eigh_ex", "check_errors", check_errors)
    results = _eigenpairs("eigh_ex", input, UPLO, precision)
    if check_errors:
        _failures.check("eigh_ex", results[2])
    return EighExResult(*(results if out is None else _out.deliver("eigh_ex", results, out)))


def eigvalsh(
    input: Tensor, UPLO: str = "L", *, out: Tensor | None = None, precision: Precision = "full"
) -> Tensor:
    """The eigenvalues alone, as `torch.linalg.eigvalsh`. Reads and raises as `eigh` does."""
    A = _arguments.checked_matrices("eigvalsh", input, precision, square=True)
    # The derivative needs the vectors, and would otherwise solve again for them.
    w, _, info = _eigh.solve(A, _arguments.names_upper("eigvalsh", UPLO), is_differentiated(A))
    _failures.check("eigvalsh", info)
    return w if out is None else _out.deliver("eigvalsh", (w,), (out,))[0]
