"""Launches `registers.cuh`."""

from collections.abc import Sequence

import torch

from batchfact._linalg.qr.job import Factorizer, Job, Multiplier, result_allocators
from batchfact._runtime import call
from batchfact._runtime.kernel import Kernel, Team, resident_blocks
from batchfact._runtime.layout import Layout, PackedLayout
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.route import Route
from batchfact._runtime.scalar import SCALARS


class _Arguments(Struct):
    matrices: Address = 0
    given_taus: Address = 0
    first_result: Address = 0
    second_result: Address = 0
    layout: PackedLayout
    tau_layout: PackedLayout


def _bind(route: Route, device: torch.device, layout: Layout, tau_layout: Layout) -> call.Bound:
    arguments = _Arguments(layout=layout.packed, tau_layout=tau_layout.packed)
    names = ("matrices", "given_taus", "first_result", "second_result")
    return call.bind(*route.launch(layout.count), device, arguments, *names)


def route(job: Job, rows: int, cols: int, dtype: torch.dtype, team: Team) -> Route:
    c_job = "QrJob::k" + job.title().replace("_", "")
    c_type = f"QrInRegisters<{SCALARS[dtype].c_type}, {rows}, {cols}, {c_job}, {team.c_type}>"
    tile_bytes = -(-rows // team.rows) * -(-cols // team.cols) * dtype.itemsize
    resident = 1 if team.size == 1 else resident_blocks(team, tile_bytes)
    header = "_linalg/qr/on_chip/registers.cuh"
    kernel = Kernel("batchfact_qr", header, c_type, _Arguments, team.block, 0, resident)
    reason = f"a matrix of up to {rows} x {cols} fits in the registers of {team}"
    return Route(team.name, reason, kernel, team.per_block)


def prepare(
    route: Route,
    job: Job,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
) -> Factorizer:
    layout = Layout.of(shape, strides)
    launch = _bind(route, device, layout, layout)  # no taus are given
    new_first, new_second = result_allocators(job, shape, dtype, device)
    address_of = call.addresser(dtype)

    def factor(A: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        A = A.contiguous() if layout.of_copy else A
        first, second = new_first(), new_second()
        launch(address_of(A), 0, first.data_ptr(), second.data_ptr())
        return first, second

    return factor


def prepare_product(
    route: Route,
    shape: Sequence[int],
    strides: Sequence[int],
    reflectors: int,
    tau_strides: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
) -> Multiplier:
    layout = Layout.of(shape, strides)
    tau_layout = Layout.of((*shape[:-2], 1, reflectors), (*tau_strides[:-1], 0, tau_strides[-1]))
    launch = _bind(route, device, layout, tau_layout)
    new_q = call.matrices(shape, dtype, device)

    def multiply(H: torch.Tensor, tau: torch.Tensor) -> torch.Tensor:
        H = H.contiguous() if layout.of_copy else H
        tau = tau.contiguous() if tau_layout.of_copy else tau
        Q = new_q()
        launch(call.address_of(H), call.address_of(tau), Q.data_ptr(), 0)
        return Q

    return multiply
