"""What plans need to know of a scalar type; `Traits` in `_device/scalar.cuh` is the C++ side."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Scalar:
    c_type: str
    is_single: bool  # of float's precision, which products reach with several of fp16


SCALARS = {
    torch.float32: Scalar("float", is_single=True),
    torch.float64: Scalar("double", is_single=False),
}
