"""Launches `jittered.cuh`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from batchfact._linalg.cholesky.jitter import Results
from batchfact._linalg.cholesky.on_chip import registers
from batchfact._runtime import call
from batchfact._runtime.layout import Layout
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.route import Route


class Arguments(Struct):
    jitters: Address = 0
    units: Address = 0
    plain: registers.Arguments
    retries: int
    first_jitter: float


def prepare(
    plain: Route,
    layout: Layout,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    options: tuple[bool, float, int],
) -> Callable[..., Results]:
    """Given the route of a call with no retries."""
    (upper, first, retries), (kernel, blocks) = options, plain.launch(layout.count)
    if kernel.arguments is not Arguments:  # `tile.cuh` has the loop of retries itself
        kernel = replace(
            kernel,
            header="_linalg/cholesky/on_chip/jittered.cuh",
            c_type=kernel.c_type.replace("CholeskyInRegisters", "JitteredInRegisters"),
            arguments=Arguments,
            resident_blocks=1,
        )
    of_plain = registers.Arguments(layout=layout.packed, upper=upper)
    arguments = Arguments(plain=of_plain, retries=retries, first_jitter=first)
    names = ("jitters", "units", "plain.matrices", "plain.factors", "plain.info")
    launch = call.bind(kernel, blocks, device, arguments, *names)
    new_factors = call.matrices(shape, dtype, device)
    new_info, new_jitters = (
        call.array(shape[:-2], each, device) for each in (torch.int32, dtype.to_real())
    )

    def factor(A: Tensor, units: Tensor | None = None) -> Results:
        A = A.contiguous() if layout.of_copy else A
        L, info, jitters = new_factors(), new_info(), new_jitters()
        of_units = 0 if units is None else units.data_ptr()
        launch(jitters.data_ptr(), of_units, call.address_of(A), L.data_ptr(), info.data_ptr())
        return L, info, jitters

    return factor
