"""The singular value and polar decompositions."""

from collections.abc import Sequence

import torch
from torch import Tensor

from batchfact._api import results
from batchfact._api.calls import public
from batchfact._runtime.torch_private import is_differentiated
from batchfact._torch import arguments, failures
from batchfact._torch.autograd import polar as polar_rule
from batchfact._torch.autograd.svd import decompose
from batchfact._torch.out import deliver


def _factors(call: str, A: Tensor, full_matrices: bool) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    A = arguments.checked_for_qr(call, A, "full", "A")
    arguments.check_flag(call, "full_matrices", full_matrices)
    U, S, Vh, info = decompose(A, "complete" if full_matrices else "reduced")
    return U, S, Vh, info


@public("svd")
def svd(
    A: Tensor,
    full_matrices: bool = True,
    *,
    driver: str | None = None,
    out: Sequence[Tensor] | None = None,
) -> results.SvdResult:
    """Orthonormal U and V and values S with `U @ diag(S) @ Vh == A`, as `torch.linalg.svd`.

    Args:
        A: Matrices of shape `(..., m, n)`.
        full_matrices: Make U and Vh square. Otherwise each has min(m, n) vectors.
        driver: The name of one of cuSOLVER's methods, which sends the call to torch.
        out: Three tensors to copy the results to.

    Returns:
        The named tuple `(U, S, Vh)`. The values descend, and the rows of Vh are the right vectors.

    Raises:
        torch.linalg.LinAlgError: For a matrix with NaN or Inf. So the call waits for the GPU.

    >>> U, S, Vh = batchfact.svd(torch.tensor([[0.0, 1], [2, 0]]))
    >>> S.tolist(), Vh.abs().tolist()
    ([2.0, 1.0], [[1.0, 0.0], [0.0, 1.0]])
    """
    if driver is None:
        U, S, Vh, info = _factors("svd", A, full_matrices)
        failures.check("svd", info)
    else:
        A = arguments.checked_for_qr("svd", A, "full", "A")
        U, S, Vh = torch.linalg.svd(A, full_matrices, driver=driver)
    if out is None:
        return results.SvdResult((U, S, Vh))
    return results.SvdOut(deliver("svd", (U, S, Vh), out))


@public("svd_ex")
def svd_ex(
    A: Tensor,
    full_matrices: bool = True,
    *,
    check_errors: bool = False,
    out: Sequence[Tensor] | None = None,
) -> results.SvdExResult:
    """`svd` that reports instead of raising, and so need not wait for the GPU.

    Args:
        A: Matrices of shape `(..., m, n)`.
        full_matrices: Make U and Vh square. Otherwise each has min(m, n) vectors.
        check_errors: Raise as `svd` does.
        out: Four tensors to copy the results to.

    Returns:
        The named tuple `(U, S, Vh, info)`. `info` is 0 for a solved matrix, 1 for one that holds
        NaN or Inf, and 2 for one that did not converge. Their results are NaN.

    >>> batchfact.svd_ex(torch.tensor([[[2.0]], [[torch.nan]]])).info.tolist()
    [0, 1]
    """
    arguments.check_flag("svd_ex", "check_errors", check_errors)
    found = _factors("svd_ex", A, full_matrices)
    if check_errors:
        failures.check("svd_ex", found[3])
    return results.SvdExResult(*(found if out is None else deliver("svd_ex", found, out)))


@public("svdvals")
def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """The singular values alone, as `torch.linalg.svdvals`.

    Args:
        A: Matrices of shape `(..., m, n)`.
        driver: The name of one of cuSOLVER's methods, which sends the call to torch.
        out: A tensor to copy the result to.

    Returns:
        The min(m, n) singular values of each matrix, descending.

    Raises:
        torch.linalg.LinAlgError: For a matrix with NaN or Inf. So the call waits for the GPU.

    >>> batchfact.svdvals(torch.tensor([[3.0, 4]])).round(decimals=4).tolist()
    [5.0]
    """
    A = arguments.checked_for_qr("svdvals", A, "full", "A")
    S: Tensor
    if driver is None:
        # The derivative needs the vectors, and would otherwise decompose again for them.
        _, S, _, info = decompose(A, "reduced" if is_differentiated(A) else "values")
        failures.check("svdvals", info)
    else:
        S = torch.linalg.svdvals(A, driver=driver)
    return S if out is None else deliver("svdvals", (S,), (out,))[0]


@public("polar")
def polar(A: Tensor, *, special: bool = False) -> results.PolarResult:
    """The nearest matrix U with orthonormal columns, and the symmetric H with `U @ H == A`.

    Args:
        A: Matrices of shape `(..., m, n)`, of any rank. If they are wide, U has orthonormal rows.
        special: Make U the nearest rotation, with determinant +1. A must be real and square.

    Returns:
        The named tuple `(U, H)`, of shapes `(..., m, n)` and `(..., n, n)`. H is positive
        semidefinite, but with `special` its least eigenvalue has the sign of A's determinant.

    Raises:
        torch.linalg.LinAlgError: For a matrix with NaN or Inf. So the call waits for the GPU.

    >>> U, H = batchfact.polar(torch.tensor([[2.0, 0], [0, -1]]), special=True)
    >>> (U + 0).tolist(), H.diagonal().tolist()
    ([[1.0, 0.0], [0.0, 1.0]], [2.0, -1.0])
    """
    arguments.check_flag("polar", "special", special)
    A = arguments.checked_matrices("polar", A, "full", "A", square=special)
    if special and A.is_complex():
        raise NotImplementedError(f"batchfact.polar: special needs a real A, not {A.dtype}")
    U, H, info = polar_rule.factor(A, special)
    failures.check("polar", info)
    return results.PolarResult(U, H)
