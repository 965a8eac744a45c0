"""torch's triangular solve, with a column-major result."""

import torch
from torch import Tensor


def solve(A: Tensor, B: Tensor, upper: bool, left: bool, unit_diagonal: bool) -> Tensor:
    X: Tensor = torch.linalg.solve_triangular(
        A, B, upper=upper, left=left, unitriangular=unit_diagonal
    )
    return X.mT.contiguous().mT
