"""Triangular solves: by substitution on chip, and above its limit by halves."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from batchfact._blas import product, substitute
from batchfact._runtime import call
from batchfact._runtime.layout import MAX_LEVELS, batch_levels, column_major_strides, round_up
from batchfact._runtime.route import Route, card_or_torch, to_torch

FEWEST_TO_HALVE = 8
# Fewer triangles are halved too if together they have this many rows, and as many sides. The
# leaves of float64 are too small for that to pay.
FEWEST_ROWS_TO_HALVE = {torch.float32: 2048, torch.float64: math.inf}


def plan(batch: int, n: int, sides: int, dtype: torch.dtype) -> Route:
    if n <= substitute.LARGEST_ORDER[dtype]:
        return Route("substitution", f"a triangle of order {n} fits in shared memory")
    if batch < FEWEST_TO_HALVE and batch * min(n, sides) < FEWEST_ROWS_TO_HALVE[dtype]:
        return to_torch("cuBLAS is faster on a few triangles with little work")
    return Route("halves", f"a triangle of order {n} is halved until it fits in shared memory")


def route(shape: Sequence[int], left: bool, dtype: torch.dtype, device: torch.device) -> Route:
    """`shape` is that of the solution."""
    card, (n, sides) = card_or_torch(shape, dtype, device), shape[-2:][:: 1 if left else -1]
    return card if isinstance(card, Route) else plan(math.prod(shape[:-2]), n, sides, dtype)


def _solve_in_place(A: Tensor, X: Tensor, upper: bool, unit_diagonal: bool) -> None:
    n, leaf = A.shape[-1], substitute.LARGEST_ORDER[A.dtype]
    if n <= leaf:
        substitute.solve_in_place(A, X, upper, unit_diagonal)
        return
    middle = round_up(n // 2, leaf)
    one, two = ((0, middle), (middle, n - middle))[:: -1 if upper else 1]
    left, X1, X2 = A.narrow(-1, *one), X.narrow(-2, *one), X.narrow(-2, *two)
    _solve_in_place(left.narrow(-2, *one), X1, upper, unit_diagonal)
    product.subtract(X2, left.narrow(-2, *two), X1)
    _solve_in_place(A.narrow(-1, *two).narrow(-2, *two), X2, upper, unit_diagonal)


def through_torch(A: Tensor, B: Tensor, upper: bool, left: bool, unit_diagonal: bool) -> Tensor:
    X: Tensor = torch.linalg.solve_triangular(
        A, B, upper=upper, left=left, unitriangular=unit_diagonal
    )
    return X.mT.contiguous().mT


def _by_halves(A: Tensor, B: Tensor, upper: bool, left: bool, unit_diagonal: bool) -> Tensor:
    X = stack = call.matrices(B.shape, B.dtype, B.device)().copy_(B)
    # One batch dimension is fastest, but not worth copying a triangle that is partly broadcast.
    if len(batch_levels(A.shape[:-2], A.stride()[:-2])) <= 1 or A.ndim > MAX_LEVELS + 2:
        A, stack = (x.reshape(-1, *x.shape[-2:]) for x in (A, X))
    if left:
        _solve_in_place(A, stack, upper, unit_diagonal)
    else:
        _solve_in_place(A.mT, stack.mT, not upper, unit_diagonal)
    return X


def _transposed(sizes: Sequence[int]) -> tuple[int, ...]:
    return *sizes[:-2], sizes[-1], sizes[-2]


@call.remembered
def prepare(
    shape: torch.Size,
    strides: tuple[tuple[int, ...], ...],
    dtype: torch.dtype,
    device: torch.device,
    options: tuple[bool, bool, bool],
) -> Callable[[Tensor, Tensor], Tensor]:
    (upper, left, unit_diagonal), way = options, route(shape, options[1], dtype, device)
    if way.name != "substitution" or len(shape) > MAX_LEVELS + 2:
        return lambda A, B: (through_torch if way.is_torch else _by_halves)(A, B, *options)

    # One launch, which the host should not outlast.
    new_solutions, turn = call.matrices(shape, dtype, device), tuple if left else _transposed
    turned = tuple(map(turn, (*strides, column_major_strides(shape))))
    launch = substitute.prepare(turn(shape), turned, dtype, device, upper == left, unit_diagonal)

    def solve_on_chip(A: Tensor, B: Tensor) -> Tensor:
        X = new_solutions()
        launch(A.data_ptr(), B.data_ptr(), X.data_ptr())
        return X

    return solve_on_chip


def solve(A: Tensor, B: Tensor, upper: bool, left: bool, unit_diagonal: bool) -> Tensor:
    """The X of A X = B, or of X A = B. A and B have the same batch dimensions."""
    options = (upper, left, unit_diagonal)
    return prepare(B.shape, (A.stride(), B.stride()), B.dtype, B.device, options)(A, B)
