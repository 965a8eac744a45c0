"""Matrices whose rounding errors share a sign, or whose parts differ in scale.

Random matrices hide both. These are m x n, and symmetric when they are square, unless they say not.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from batchfact._verify.draw import Draw, Family


def constant(draw: Draw, diagonal: float, elsewhere: float) -> Tensor:
    return (draw.zeros(draw.m, draw.n) + elsewhere).fill_diagonal_(diagonal)


def near_identity(draw: Draw, noise: float) -> Tensor:
    """Not symmetric: a symmetric family takes its lower triangle."""
    return constant(draw, 1.5, 0) + noise * draw.normal()


def difference(draw: Draw) -> Tensor:
    """The first difference, which is lower bidiagonal."""
    A = constant(draw, 1, 0)
    A.diagonal(-1).fill_(-1)
    return A


def laplacian(draw: Draw) -> Tensor:
    """The second difference."""
    A = difference(draw).fill_diagonal_(2)
    A.diagonal(1).fill_(-1)
    return A


def block_edges(side: int, blocks: int) -> list[int]:
    """Where the blocks begin, and the last ends. They grow, so that few edges are round numbers."""
    return [round(side * (index / blocks) ** 1.3) for index in range(blocks + 1)]


def block_diagonal(draw: Draw, family: Family, scales: Sequence[float]) -> Tensor:
    """A block of the family at each of the scales, with exact zeros around them."""
    A = draw.zeros()
    rows, cols = (itertools.pairwise(block_edges(side, len(scales))) for side in (draw.m, draw.n))
    for scale, (top, bottom), (left, right) in zip(scales, rows, cols, strict=True):
        if top < bottom and left < right:
            block = family(replace(draw, m=bottom - top, n=right - left))
            A[:, top:bottom, left:right] = scale * block
    return A
