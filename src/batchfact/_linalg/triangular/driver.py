"""Sends a triangular solve down its route."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from batchfact._linalg.triangular import fallback, plan
from batchfact._linalg.triangular.blocked import halves
from batchfact._linalg.triangular.on_chip import substitute
from batchfact._runtime import call
from batchfact._runtime.layout import MAX_LEVELS, column_major_strides
from batchfact._runtime.memo import remembered


def _transposed(sizes: Sequence[int]) -> tuple[int, ...]:
    return *sizes[:-2], sizes[-1], sizes[-2]


@remembered
def prepare(
    shape: torch.Size,
    strides: tuple[tuple[int, ...], ...],
    dtype: torch.dtype,
    device: torch.device,
    options: tuple[bool, bool, bool],
) -> Callable[[Tensor, Tensor], Tensor]:
    (upper, left, unit_diagonal), way = options, plan.route(shape, dtype, device, options[1])
    if way.name != "substitution" or len(shape) > MAX_LEVELS + 2:
        return lambda A, B: (fallback if way.is_torch else halves).solve(A, B, *options)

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
