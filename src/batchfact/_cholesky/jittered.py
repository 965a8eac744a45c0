"""Cholesky with retries: launches `jittered.cuh`, or retries whole batches where no kernel does."""

import itertools
import operator
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from batchfact._runtime import call
from batchfact._runtime.layout import Layout
from batchfact._runtime.route import Route, needs_dispatcher

MOST_TRIES = 30

# The factor, `info`, and each matrix's jitter.
Results = tuple[Tensor, Tensor, Tensor]


def amounts(first: float, retries: int) -> tuple[float, ...]:
    """The jitter of each retry, rounded as the kernel rounds it."""
    return tuple(itertools.accumulate([first, *[10.0] * retries], operator.mul))[:retries]


def route(plain: Route) -> Route:
    """Given the route of a call with no retries."""
    if plain.kernel is None:
        return plain
    c_type = plain.kernel.c_type.replace("CholeskyInRegisters", "JitteredInRegisters")
    return replace(
        plain, kernel=replace(plain.kernel, header="_cholesky/jittered.cuh", c_type=c_type)
    )


def prepare(
    plain: Route,
    layout: Layout,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    options: tuple[bool, int, float],
) -> Callable[[Tensor], Results]:
    """`options` are `upper`, the number of retries, and the first jitter."""
    launch = call.bind(route(plain), device, layout, 4, struct.pack("qqd", *options))
    new_factors = call.matrices(shape, dtype, device)
    new_info, new_jitters = (call.array(shape[:-2], each, device) for each in (torch.int32, dtype))

    def factor(A: Tensor) -> Results:
        A = A.contiguous() if layout.of_copy else A
        L, info, jitters = new_factors(), new_info(), new_jitters()
        launch(jitters.data_ptr(), A.data_ptr(), L.data_ptr(), info.data_ptr())
        return L, info, jitters

    return factor


def by_whole_batches(
    factor: Callable[[Tensor], tuple[Tensor, Tensor]], A: Tensor, first: float, retries: int
) -> Results:
    """Picking out the failed matrices would wait for a GPU, so every retry factors them all."""
    L, info = factor(A)
    jitters = torch.zeros_like(info, dtype=A.real.dtype)
    can_look = A.is_cpu and not needs_dispatcher(info)
    for amount in amounts(first, retries):
        if can_look and not info.any():
            break
        jitters = torch.where(info == 0, jitters, amount)
        L, info = factor(A + jitters.unsqueeze(-1).expand(A.shape[:-1]).diag_embed())
    return L, info, jitters
