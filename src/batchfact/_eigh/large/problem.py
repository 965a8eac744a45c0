"""One large eigh: its sizes, and how its work is cut up. `problem.cuh` is the kernels' side."""

from dataclasses import dataclass

import torch

from batchfact._blas import operand
from batchfact._blas.operand import BLOCK, Operand
from batchfact._qr.problem import PANEL
from batchfact._qr.problem import Problem as QrProblem
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import C_TYPES, Kernel
from batchfact._runtime.layout import Layout, ceil_div
from batchfact._runtime.program import integers

MERGE_BYTES_A_ROW = 112
# Of a block that holds two rows of 32 entries in each thread's registers.
MOST_WARPS = {torch.float32: 16, torch.float64: 8}


@dataclass(frozen=True)
class Schedule:
    chase_warps: int  # of a block
    window_columns: int  # of a lane
    window_warps: int


@dataclass(frozen=True)
class Problem:
    layout: Layout
    dtype: torch.dtype
    vectors: bool
    card: Card
    schedule: Schedule
    qr: QrProblem  # of the panels

    @property
    def batch(self) -> int:
        return self.layout.count

    @property
    def n(self) -> int:
        return self.layout.rows

    @property
    def blocks(self) -> int:
        return ceil_div(self.n, BLOCK)

    @property
    def panels(self) -> int:
        return ceil_div(self.n, PANEL)

    @property
    def c_type(self) -> str:
        return C_TYPES[self.dtype]

    @property
    def form(self) -> Operand:
        return operand.AT_FULL_PRECISION[self.dtype]

    def pack(self, *rest: int) -> bytes:
        return integers(self.batch, self.n, *rest)


def kernel(
    header: str, c_type: str, threads: int, shared_bytes: int = 0, resident_blocks: int = 1
) -> Kernel:
    name, path = "batchfact_eigh_" + c_type.partition("<")[0], f"_eigh/large/{header}.cuh"
    return Kernel(name, path, c_type, threads, shared_bytes, resident_blocks)
