"""The parts of a prepared call: all is worked out but the tensors, so repeating it costs little."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch

from batchfact._runtime import backend, packing
from batchfact._runtime.card import Card
from batchfact._runtime.gpu import Allocator
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.layout import column_major_strides, dense_strides

# A launch that lacks only the addresses of its tensors.
Bound = Callable[..., None]

_Result = TypeVar("_Result")


def matrices(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Allocator:
    """Allocates column-major matrices, as torch.linalg returns."""
    return backend.of(device).allocator(tuple(shape), column_major_strides(shape), dtype)


def array(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Allocator:
    return backend.of(device).allocator(tuple(shape), dense_strides(shape), dtype)


def address_of(tensor: torch.Tensor) -> int:
    """Of an input: odd if it is lazily conjugated. `_device/complex.cuh` reads it so."""
    return tensor.data_ptr() + tensor.is_conj()


def addresser(dtype: torch.dtype) -> Callable[[torch.Tensor], int]:
    """The same, but quicker for a real dtype."""
    return address_of if dtype.is_complex else torch.Tensor.data_ptr


def bind(
    kernel: Kernel,
    blocks: int,
    device: torch.device,
    arguments: packing.Struct,
    *names: str,
    shared_bytes: int | None = None,
) -> Bound:
    """A function of the addresses with these names. The other arguments stay as they are given."""
    assert type(arguments) is kernel.arguments
    launch = backend.of(device).launcher(kernel, shared_bytes)
    pack, constants = packing.split(arguments, *names)
    return lambda *addresses: launch(blocks, pack(*addresses) + constants)


def bind_tensors(
    kernel: Kernel, blocks: int, device: torch.device, arguments: packing.Struct
) -> Callable[..., None]:
    """A function of one tensor for each address of the arguments, in their order."""
    names = (word.path for word in arguments.words if word.is_address)
    launch = bind(kernel, blocks, device, arguments, *names)
    return lambda *tensors: launch(*map(torch.Tensor.data_ptr, tensors))


def for_each_share(
    prepare: Callable[[Card], Callable[..., _Result]], device: torch.device
) -> Callable[..., _Result]:
    """For a plan that counts on multiprocessors or clusters: one for each stream's part of them."""
    prepared, share = functools.cache(prepare), backend.of(device).share
    return lambda *tensors: prepared(share())(*tensors)
