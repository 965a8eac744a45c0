"""What a route of LU is asked to do, and the results that every route gives.

Factors, solutions and inverses are column-major. Pivots are LAPACK's: int32, counted from 1. `info`
is the place of the first pivot that is exactly zero, and otherwise 0, also for NaN.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from batchfact._runtime import call

Task = Literal["factor", "solve_factored", "solve", "invert", "determinant"]

Factors = tuple[Tensor, Tensor, Tensor]  # LU, pivots, info
Solution = tuple[Tensor, Tensor, Tensor, Tensor]  # X, LU, pivots, info
Inverse = tuple[Tensor, Tensor]  # X, info
Determinant = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]  # det, sign, logabsdet, LU, pivots

# Takes the tensors of the driver's function that is named as the task, and gives its results.
Prepared = Callable[..., Any]


@dataclass(frozen=True)
class Job:
    task: Task
    shape: torch.Size  # of A, or of its factors
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    keep: bool = False  # the factors are among the results
    sides: int = 0  # the columns of B, whose batch dimensions are A's
    side_strides: tuple[int, ...] = ()
    pivot_strides: tuple[int, ...] = ()  # of given pivots
    adjoint: bool = False
    rings: bool = False  # a solve may give an `alarm.Bell` in place of `info`, and save a launch

    @property
    def solution_shape(self) -> tuple[int, ...]:
        return *self.shape[:-1], self.sides

    def factor_allocator(self) -> Callable[[], tuple[Tensor, Tensor]]:
        """Allocates LU and the pivots.

        Unless they are kept, all calls share two empty tensors at address 0, which no user may see.
        """
        shape, dtype, device = self.shape, self.dtype, self.device
        if not self.keep:
            empty = call.array((0,), dtype, device)(), call.array((0,), torch.int32, device)()
            return lambda: empty
        new_factors = call.matrices(shape, dtype, device)
        new_pivots = call.array((*shape[:-2], min(shape[-2:])), torch.int32, device)
        return lambda: (new_factors(), new_pivots())
