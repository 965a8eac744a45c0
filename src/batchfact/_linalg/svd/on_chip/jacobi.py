"""Describes and launches `jacobi.cuh`."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from batchfact._linalg.svd.job import Decomposer, Decomposition, result_allocator
from batchfact._runtime import call
from batchfact._runtime.kernel import Kernel, Team
from batchfact._runtime.layout import Layout, PackedLayout
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.route import Route
from batchfact._runtime.scalar import SCALARS


class Task(enum.Enum):
    """What the kernel makes of the factors, and its first and second result."""

    FACTORS = 0  # U and V
    POLAR = 1  # U and H
    ROTATION = 2  # the same with det(U) = 1, in a lone thread only
    INVERSE = 3  # the pseudoinverse
    SOLVE = 4  # X, and the ranks

    @property
    def c_value(self) -> str:
        return f"SvdTask::k{self.name.title()}"


class _Arguments(Struct):
    matrices: Address = 0
    sides: Address = 0
    first_result: Address = 0
    second_result: Address = 0
    values: Address = 0
    ranks: Address = 0
    info: Address = 0
    wanted: Address = 0
    atol: float
    rtol: float
    layout: PackedLayout
    sides_layout: PackedLayout


_ADDRESSES = [word.path for word in _Arguments.words if word.is_address]


def _factors_bytes(m: int, n: int, dtype: torch.dtype, vectors: bool, team: Team) -> int:
    """The size of `SvdFactors`."""
    is_solo = team.size == 1
    w_rows, v_rows = (m, n) if is_solo else (n, m)
    scaled = (n if vectors or not is_solo else 1) * (w_rows | 1)
    rotated = (n if vectors else 1) * (v_rows | 1)
    return (scaled + rotated + (3 * n | 1)) * dtype.itemsize


def route(m: int, n: int, is_wide: bool, dtype: torch.dtype, vectors: bool, team: Team) -> Route:
    """`m` is the long side of the bucket. `bind` changes the kernel to that of another task."""
    flags = f"{is_wide}, {vectors}, ".lower() + Task.FACTORS.c_value
    c_type = f"SvdJacobi<{SCALARS[dtype].c_type}, {m}, {n}, {flags}, {team.c_type}>"
    shared = team.per_block * _factors_bytes(m, n, dtype, vectors, team)
    header = "_linalg/svd/on_chip/jacobi.cuh"
    kernel = Kernel("batchfact_svd", header, c_type, _Arguments, team.block, shared)
    reason = f"one-sided Jacobi on up to {m} x {n} entries fits in the registers of {team}"
    return Route(team.name, reason, kernel, team.per_block)


def bind(
    route: Route,
    task: Task,
    shape: Sequence[int],
    strides: Sequence[int],
    device: torch.device,
    tolerances: tuple[float, float] = (0.0, 0.0),
    sides: Layout | None = None,
) -> Callable[..., None]:
    """A function of A, and of the addresses that come after A's in the kernel's arguments."""
    layout, (atol, rtol) = Layout.of(shape, strides, transpose=shape[-2] >= shape[-1]), tolerances
    arguments = _Arguments(
        atol=atol, rtol=rtol, layout=layout.packed, sides_layout=(sides or layout).packed
    )
    kernel, blocks = route.launch(layout.count)
    kernel = replace(kernel, c_type=kernel.c_type.replace(Task.FACTORS.c_value, task.c_value))
    launch = call.bind(kernel, blocks, device, arguments, *_ADDRESSES)

    def run(A: Tensor, *addresses: int, wanted: int = 0) -> None:
        A = A.contiguous() if layout.of_copy else A
        launch(call.address_of(A), *addresses, wanted)

    return run


def prepare(
    route: Route,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    vectors: bool,
) -> Decomposer:
    launch = bind(route, Task.FACTORS, shape, strides, device)
    new_results = result_allocator(shape, dtype, device, vectors)

    def decompose(A: Tensor) -> Decomposition:
        U, S, Vh, info = found = new_results()
        launch(A, 0, U.data_ptr(), Vh.data_ptr(), S.data_ptr(), 0, info.data_ptr())
        return found

    return decompose
