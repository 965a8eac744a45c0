"""The things that the SVD is asked for, and its results."""

from collections.abc import Callable
from typing import Literal

from torch import Tensor

Job = Literal["values", "reduced", "complete"]

# U, S, Vh and `info`, which has eigh's values. U is column-major and Vh row-major, as cuSOLVER's
# are. For "values" both are empty vectors.
Decomposition = tuple[Tensor, Tensor, Tensor, Tensor]
Decomposer = Callable[[Tensor], Decomposition]


def of_transpose(decomposition: Decomposition) -> Decomposition:
    U, S, Vh, info = decomposition
    return (Vh.mT, S, U.mT, info) if U.ndim > 1 else decomposition


def without_vectors(S: Tensor, info: Tensor) -> Decomposition:
    return S.new_empty(0), S, S.new_empty(0), info
