"""Tells plain tensors, whose memory a kernel may just read, from those that torch must see."""

import torch
from torch import Tensor
from torch.compiler import is_compiling

from batchfact._runtime.torch_private import (
    has_storage,
    is_differentiated,
    is_fake,
    is_zero_tensor,
    jit_tracing_state,
    may_have_dispatch_modes,
    transforms_are_active,
)


def hides_memory(tensor: Tensor) -> bool:
    """Whether a kernel must not just read this tensor's memory, because torch has more to do."""
    return bool(
        is_compiling()
        or (type(tensor) is not Tensor and type(tensor) is not torch.nn.Parameter)
        or transforms_are_active()
        or may_have_dispatch_modes()
        or jit_tracing_state()
        or not has_storage(tensor)
        or tensor.is_neg()
        or is_zero_tensor(tensor)
    )


def needs_dispatcher(tensor: Tensor) -> bool:
    return hides_memory(tensor) or is_differentiated(tensor)


def hides_values(tensor: Tensor) -> bool:
    """Whether Python cannot branch on what the tensor holds."""
    return tensor.is_meta or is_fake(tensor) or transforms_are_active()


def is_traced() -> bool:
    """Whether the running code is being compiled, or is under a transform of `torch.func`."""
    return is_compiling() or transforms_are_active()
