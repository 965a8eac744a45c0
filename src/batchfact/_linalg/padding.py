"""What the operations share to enlarge a matrix with no effect on its results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

# The padded matrix, and the way from its results to the matrix's own.
Padded = tuple[Tensor, Callable[[Any], Any]]
Padder = Callable[[Tensor, torch.Size], Padded]


def with_zeros(A: Tensor, shape: torch.Size) -> Tensor:
    return pad(A, (0, shape[1] - A.shape[1], 0, shape[0] - A.shape[0]))


def cropped(result: Any, *shapes: tuple[int, ...]) -> Any:
    """Keeps the type of a named tuple, and leaves alone the results that have no shape here."""
    tensors = [result] if isinstance(result, Tensor) else list(result)
    for index, shape in enumerate(shapes):
        if tensors[index].ndim == len(shape):
            tensors[index] = tensors[index][tuple(map(slice, shape))]
    if isinstance(result, Tensor):
        return tensors[0]
    return result._make(tensors) if hasattr(result, "_make") else type(result)(tensors)
