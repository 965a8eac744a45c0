"""The way that a call goes, and the reasons for sending one to torch that all planners share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _len_torch_dispatch_stack,
)
from torch._subclasses.fake_tensor import FakeTensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from batchfact._runtime import gpu
from batchfact._runtime.card import OLDEST_CAPABILITY, Card
from batchfact._runtime.kernel import C_TYPES, Kernel

# TorchScript is on its way out of torch.
jit_tracing_state = getattr(torch._C, "_get_tracing_state", lambda: None)


@dataclass(frozen=True)
class Route:
    name: str
    reason: str
    kernel: Kernel | None = None  # of a route that is one launch
    matrices_per_block: int = 1

    @property
    def is_torch(self) -> bool:
        return self.name == "torch"


def to_torch(reason: str) -> Route:
    return Route("torch", reason)


def hides_memory(tensor: Tensor) -> bool:
    """Whether a kernel must not just read this tensor's memory, because torch has more to do."""
    return bool(
        is_compiling()
        or (type(tensor) is not Tensor and type(tensor) is not torch.nn.Parameter)
        or _are_functorch_transforms_active()
        or _len_torch_dispatch_stack()
        or jit_tracing_state()
        or not _has_storage(tensor)
        or tensor.is_neg()
        or tensor._is_zerotensor()
    )


def is_differentiated(tensor: Tensor) -> bool:
    return (tensor.requires_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0


def needs_dispatcher(tensor: Tensor) -> bool:
    return hides_memory(tensor) or is_differentiated(tensor)


def hides_values(tensor: Tensor) -> bool:
    """Whether Python cannot branch on what the tensor holds."""
    return tensor.is_meta or isinstance(tensor, FakeTensor) or _are_functorch_transforms_active()


def is_lone_double(shape: Sequence[int], dtype: torch.dtype) -> bool:
    """One float64 matrix, which is where cuSOLVER is at its best."""
    return dtype == torch.float64 and math.prod(shape[:-2]) == 1


def card_or_torch(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Card | Route:
    """The card to plan for, or the route to torch for what no kernel takes at any size."""
    backend = gpu.backend(device)
    if backend is None:
        return to_torch(f"the kernels run on NVIDIA GPUs, and the input is on {device}")
    if backend.card.capability < OLDEST_CAPABILITY:
        return to_torch(f"the kernels need sm_80 or newer, and this is {backend.card.architecture}")
    if dtype not in C_TYPES:
        return to_torch(f"the kernels are real, and the input is {dtype}")
    if 0 in shape:
        return to_torch("the input is empty")
    return backend.card
