"""Recursive triangular solve: one half, a product that takes it from the other, and the other."""

from torch import Tensor

from batchfact._blas import product
from batchfact._linalg.triangular.on_chip import substitute
from batchfact._runtime import call
from batchfact._runtime.layout import MAX_LEVELS, batch_levels, round_up

# cuBLAS adds a product's terms one after another, so where they share a sign its error grows with
# their number. At 4096 that is past LAPACK's by more than the contract allows.
_MOST_TERMS = 1024


def _solve_in_place(A: Tensor, X: Tensor, upper: bool, unit_diagonal: bool) -> None:
    n, leaf = A.shape[-1], substitute.LARGEST_ORDER[A.dtype]
    if n <= leaf:
        substitute.solve_in_place(A, X, upper, unit_diagonal)
        return
    middle = round_up(n // 2, leaf)
    one, two = ((0, middle), (middle, n - middle))[:: -1 if upper else 1]
    left, X1, X2 = A.narrow(-1, *one), X.narrow(-2, *one), X.narrow(-2, *two)
    _solve_in_place(left.narrow(-2, *one), X1, upper, unit_diagonal)
    coupling = left.narrow(-2, *two)
    if one[1] <= _MOST_TERMS:
        product.subtract(X2, coupling, X1)
    else:
        for parts in zip(coupling.split(_MOST_TERMS, -1), X1.split(_MOST_TERMS, -2), strict=True):
            product.subtract(X2, *parts)
    _solve_in_place(A.narrow(-1, *two).narrow(-2, *two), X2, upper, unit_diagonal)


def solve(A: Tensor, B: Tensor, upper: bool, left: bool, unit_diagonal: bool) -> Tensor:
    X = stack = call.matrices(B.shape, B.dtype, B.device)().copy_(B)
    # One batch dimension is fastest, but not worth copying a triangle that is partly broadcast.
    if len(batch_levels(A.shape[:-2], A.stride()[:-2])) <= 1 or A.ndim > MAX_LEVELS + 2:
        A, stack = (x.reshape(-1, *x.shape[-2:]) for x in (A, X))
    if left:
        _solve_in_place(A, stack, upper, unit_diagonal)
    else:
        _solve_in_place(A.mT, stack.mT, not upper, unit_diagonal)
    return X
