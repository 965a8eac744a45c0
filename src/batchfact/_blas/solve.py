"""Triangular solves: by substitution on chip, and above its limit by halves."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from batchfact._blas import product, substitute
from batchfact._runtime import call
from batchfact._runtime.layout import MAX_LEVELS, column_major_strides, round_up
from batchfact._runtime.route import Route, card_or_torch, to_torch

FEWEST_TO_HALVE = 8


def plan(batch: int, n: int, dtype: torch.dtype) -> Route:
    if n <= substitute.LARGEST_ORDER[dtype]:
        return Route("substitution", f"a triangle of order {n} fits in shared memory")
    if batch < FEWEST_TO_HALVE:
        return to_torch("cuBLAS fills the card with each of a few large triangles")
    return Route("halves", f"a triangle of order {n} is halved until it fits in shared memory")


def route(shape: Sequence[int], left: bool, dtype: torch.dtype, device: torch.device) -> Route:
    """`shape` is that of the solution."""
    card, n = card_or_torch(shape, dtype, device), shape[-2 if left else -1]
    return card if isinstance(card, Route) else plan(math.prod(shape[:-2]), n, dtype)


def _solve_into(A: Tensor, B: Tensor, X: Tensor, upper: bool, unit_diagonal: bool) -> None:
    n, leaf = A.shape[-1], substitute.LARGEST_ORDER[A.dtype]
    if n <= leaf:
        substitute.solve(A, B, X, upper, unit_diagonal)
        return
    middle = round_up(n // 2, leaf)
    one, two = (slice(middle), slice(middle, n))[:: -1 if upper else 1]
    A11, A21, A22 = A[..., one, one], A[..., two, one], A[..., two, two]
    B1, B2, X1, X2 = B[..., one, :], B[..., two, :], X[..., one, :], X[..., two, :]
    _solve_into(A11, B1, X1, upper, unit_diagonal)
    torch.sub(B2, product.multiply(A21, X1), out=X2)
    _solve_into(A22, X2, X2, upper, unit_diagonal)


def through_torch(A: Tensor, B: Tensor, upper: bool, left: bool, unit_diagonal: bool) -> Tensor:
    X: Tensor = torch.linalg.solve_triangular(
        A, B, upper=upper, left=left, unitriangular=unit_diagonal
    )
    return X.mT.contiguous().mT


def _by_halves(A: Tensor, B: Tensor, upper: bool, left: bool, unit_diagonal: bool) -> Tensor:
    if B.ndim > MAX_LEVELS + 2:
        A, B = A.contiguous(), B.contiguous()
    X = call.matrices(B.shape, B.dtype, B.device)()
    if left:
        _solve_into(A, B, X, upper, unit_diagonal)
    else:
        _solve_into(A.mT, B.mT, X.mT, not upper, unit_diagonal)
    return X


def _transposed(sizes: Sequence[int]) -> tuple[int, ...]:
    return *sizes[:-2], sizes[-1], sizes[-2]


@call.remembered
def _prepare(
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
    return _prepare(B.shape, (A.stride(), B.stride()), B.dtype, B.device, options)(A, B)
