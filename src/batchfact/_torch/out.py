"""Delivers results into `out=` tensors, by torch's rules.

Results are computed first and copied, so `out` may be the input, and a refused `out` is untouched.
"""

import itertools
import warnings
from collections.abc import Sequence

import torch

from batchfact._linalg import registry
from batchfact._torch import sharded
from batchfact._torch.arguments import wrong_type


def _addresses(tensor: torch.Tensor) -> torch.Tensor:
    """The address of every 4-byte word of the tensor."""
    addresses = torch.arange(0, tensor.element_size(), 4, device=tensor.device) + tensor.data_ptr()
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        steps = torch.arange(size, device=tensor.device) * (stride * tensor.element_size())
        addresses = addresses.unsqueeze(-1) + steps
    return addresses.flatten()


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _overlap(one: torch.Tensor, other: torch.Tensor) -> bool:
    if one is other:
        return True
    if sharded.among([one]) and sharded.among([other]):
        return _overlap(one.to_local(), other.to_local())  # type: ignore[attr-defined]
    if torch.compiler.is_compiling() or one.is_meta or one.numel() == 0 or other.numel() == 0:
        return False
    (one_begin, one_end), (other_begin, other_end) = _span(one), _span(other)
    if one_end <= other_begin or other_end <= one_begin:
        return False
    # Interleaved views of one buffer are legal, so only a shared address settles it.
    return bool(torch.isin(_addresses(one), _addresses(other)).any())


def _check_apart(call: str, out: Sequence[torch.Tensor]) -> None:
    if any(_overlap(one, other) for one, other in itertools.combinations(out, 2)):
        raise RuntimeError(f"batchfact.{call}: the tensors of out share memory")


def _check_target(call: str, result: torch.Tensor, target: torch.Tensor) -> None:
    if not isinstance(target, torch.Tensor):
        raise wrong_type(call, "out", "made of Tensors", target)
    casts = registry.CALLS[call].call.casts_out and torch.can_cast(result.dtype, target.dtype)
    strides = zip(target.shape, target.stride(), strict=True)
    if target.dtype != result.dtype and not casts:
        problem = f"out must have dtype {result.dtype}, but has {target.dtype}"
    elif target.device != result.device:
        problem = f"out must be on device {result.device}, but is on {target.device}"
    elif torch.is_grad_enabled() and (result.requires_grad or target.requires_grad):
        problem = "out= does not support automatic differentiation, but an argument requires grad"
    elif target.shape == result.shape and any(size > 1 and step == 0 for size, step in strides):
        problem = "out is an expanded tensor, whose elements share memory"
    else:
        return
    raise RuntimeError(f"batchfact.{call}: {problem}")


def _resize(call: str, result: torch.Tensor, target: torch.Tensor) -> None:
    if target.numel():
        warnings.warn(
            f"batchfact.{call}: an out tensor with elements was resized from "
            f"{tuple(target.shape)} to {tuple(result.shape)}",
            stacklevel=4,
        )
    target.resize_(result.shape).as_strided_(result.shape, result.stride())


def deliver(
    call: str, results: Sequence[torch.Tensor], out: Sequence[torch.Tensor]
) -> tuple[torch.Tensor, ...]:
    if not isinstance(out, tuple | list) or len(out) != len(results):
        raise wrong_type(call, "out", f"a tuple of {len(results)} Tensors", out)
    for result, target in zip(results, out, strict=True):
        _check_target(call, result, target)
    _check_apart(call, out)
    for result, target in zip(results, out, strict=True):
        if target.shape != result.shape:
            _resize(call, result, target)
            _check_apart(call, out)  # views of one buffer can grow into each other
    for result, target in zip(results, out, strict=True):
        target.copy_(result)
    return tuple(out)
