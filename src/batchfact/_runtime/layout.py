"""Tells a kernel where the entries of a strided batch lie; `Layout` in `_device/tile.cuh`."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from batchfact._runtime.packing import Struct

MAX_LEVELS = 4


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


def batch_levels(sizes: Sequence[int], strides: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """The fewest (size, stride) pairs that walk the batch in order, innermost first."""
    levels: list[tuple[int, int]] = []
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        if size == 1:
            continue
        if levels and stride == levels[-1][0] * levels[-1][1]:
            levels[-1] = (levels[-1][0] * size, levels[-1][1])
        else:
            levels.append((size, stride))
    return tuple(levels)


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


def column_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return (*dense_strides(shape)[:-2], 1, shape[-2])


class PackedLayout(Struct):
    count: int
    rows: int
    cols: int
    row_stride: int
    col_stride: int
    dense: bool
    levels: int
    level_size: tuple[int, int, int, int]
    level_stride: tuple[int, int, int, int]


@dataclass(frozen=True)
class Layout:
    rows: int
    cols: int
    row_stride: int
    col_stride: int
    levels: tuple[tuple[int, int], ...]
    # The batch is too tangled for a kernel to walk, and this describes a contiguous copy of it.
    of_copy: bool

    @classmethod
    def of(cls, shape: Sequence[int], strides: Sequence[int], transpose: bool = False) -> "Layout":
        of_copy = len(batch_levels(shape[:-2], strides[:-2])) > MAX_LEVELS
        if of_copy:
            strides = dense_strides(shape)
        row, col = (-1, -2) if transpose else (-2, -1)
        levels = batch_levels(shape[:-2], strides[:-2]) or ((1, shape[-2] * shape[-1]),)
        return cls(shape[row], shape[col], strides[row], strides[col], levels, of_copy)

    @property
    def count(self) -> int:
        return math.prod(size for size, _ in self.levels)

    @property
    def is_dense(self) -> bool:
        def has_strides(row_stride: int, col_stride: int) -> bool:
            rows_match = self.rows == 1 or self.row_stride == row_stride
            return rows_match and (self.cols == 1 or self.col_stride == col_stride)

        gapless = self.levels == ((self.count, self.rows * self.cols),)
        return gapless and (has_strides(self.cols, 1) or has_strides(1, self.rows))

    @functools.cached_property
    def packed(self) -> PackedLayout:
        sizes, strides = zip(*self.levels, *[(1, 0)] * (MAX_LEVELS - len(self.levels)), strict=True)
        return PackedLayout(
            count=self.count,
            rows=self.rows,
            cols=self.cols,
            row_stride=self.row_stride,
            col_stride=self.col_stride,
            dense=self.is_dense,
            levels=len(self.levels),
            level_size=sizes,
            level_stride=strides,
        )
