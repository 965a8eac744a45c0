"""Launches `registers.cuh`."""

from collections.abc import Callable, Sequence

import torch

from batchfact._runtime import call
from batchfact._runtime.kernel import Kernel, Team
from batchfact._runtime.layout import Layout, PackedLayout
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.route import Route
from batchfact._runtime.scalar import SCALARS

Factorizer = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


class Arguments(Struct):
    matrices: Address = 0
    factors: Address = 0
    info: Address = 0
    layout: PackedLayout
    upper: bool


def route(bucket: int, dtype: torch.dtype, team: Team) -> Route:
    c_type = f"CholeskyInRegisters<{SCALARS[dtype].c_type}, {bucket}, {team.c_type}>"
    header = "_linalg/cholesky/on_chip/registers.cuh"
    # The largest tile would take 163 registers. Held to 128, it is a fifth faster.
    resident = 512 // team.block if (bucket, dtype) == (64, torch.complex64) else 1
    kernel = Kernel("batchfact_cholesky", header, c_type, Arguments, team.block, 0, resident)
    reason = f"a matrix of order up to {bucket} fits in the registers of {team}"
    return Route(team.name, reason, kernel, team.per_block)


def prepare(
    route: Route,
    layout: Layout,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    upper: bool,
) -> Factorizer:
    arguments, names = Arguments(layout=layout.packed, upper=upper), ("matrices", "factors", "info")
    launch = call.bind(*route.launch(layout.count), device, arguments, *names)
    return with_results(launch, layout, shape, dtype, device)


def with_results(
    launch: call.Bound,
    layout: Layout,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
) -> Factorizer:
    """`launch` takes the addresses of the matrices, the factors and `info`."""
    new_factors = call.matrices(shape, dtype, device)
    new_info, address_of = call.array(shape[:-2], torch.int32, device), call.addresser(dtype)

    def factor(A: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        A = A.contiguous() if layout.of_copy else A
        L, info = new_factors(), new_info()
        launch(address_of(A), L.data_ptr(), info.data_ptr())
        return L, info

    return factor
