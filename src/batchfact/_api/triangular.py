"""The calls that use a triangular factor."""

from torch import Tensor

from batchfact._api.calls import public
from batchfact._torch import arguments, with_factor
from batchfact._torch.autograd import blas
from batchfact._torch.out import deliver
from batchfact._torch.sharded import takes_shards


@public("solve_triangular")
def solve_triangular(
    input: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Solves with a triangular matrix, as `torch.linalg.solve_triangular`.

    Args:
        input: Triangles of shape `(..., n, n)`. The other triangle is not read.
        B: Right-hand sides, `(..., n, k)` if `left` and else `(..., k, n)`. Batches broadcast.
        upper: Whether the triangles are upper ones.
        left: Solve `input @ X = B`, and not `X @ input = B`.
        unitriangular: Take the diagonal to be ones, without reading it.
        out: A tensor to copy the result to.

    Returns:
        X.

    >>> L = torch.tensor([[2.0, 0], [1, 4]])
    >>> batchfact.solve_triangular(L, torch.tensor([[2.0], [9]]), upper=False).tolist()
    [[1.0], [2.0]]
    """
    call = "solve_triangular"
    for name, flag in (("upper", upper), ("left", left), ("unitriangular", unitriangular)):
        arguments.check_flag(call, name, flag)
    X = blas.solve(*arguments.checked_system(call, input, B, left), upper, left, unitriangular)
    return X if out is None else deliver(call, (X,), (out,))[0]


@public("cholesky_solve")
def cholesky_solve(
    input: Tensor, input2: Tensor, upper: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Solves with a matrix A whose Cholesky factor is given, as `torch.cholesky_solve`.

    Args:
        input: Right-hand sides of shape `(..., n, k)`.
        input2: The factors, of shape `(..., n, n)`. Batches broadcast.
        upper: Whether the factors are upper triangular.
        out: A tensor to copy the result to.

    Returns:
        The X of `A @ X = input`.

    >>> L = batchfact.cholesky(torch.tensor([[4.0, 2], [2, 17]]))
    >>> batchfact.cholesky_solve(torch.tensor([[8.0], [36]]), L).tolist()
    [[1.0], [2.0]]
    """
    arguments.check_flag("cholesky_solve", "upper", upper)
    factor, B = arguments.checked_system("cholesky_solve", input2, input, left=True)
    X = with_factor.cholesky_solve(factor, B, upper)
    return X if out is None else deliver("cholesky_solve", (X,), (out,))[0]


@public("cholesky_inverse")
@takes_shards
def cholesky_inverse(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Inverts a matrix whose Cholesky factor is given, as `torch.cholesky_inverse`.

    Args:
        input: The factors, of shape `(..., n, n)`.
        upper: Whether they are upper triangular.
        out: A tensor to copy the result to.

    Returns:
        The inverses.

    >>> batchfact.cholesky_inverse(torch.tensor([[1.0, 0], [1, 1]])).tolist()
    [[2.0, -1.0], [-1.0, 1.0]]
    """
    factor = arguments.checked_matrices("cholesky_inverse", input, "full", square=True)
    arguments.check_flag("cholesky_inverse", "upper", upper)
    inverse = with_factor.cholesky_inverse(factor, upper)
    return inverse if out is None else deliver("cholesky_inverse", (inverse,), (out,))[0]
