"""Checks the arguments of the public calls. Exception types are those of torch.linalg."""

import itertools
import math
from numbers import Real
from typing import Literal

import torch

Precision = Literal["full", "fast"]

# LAPACK and cuSOLVER count rows in 32 bits. Past that they fail late, and blame something else.
LONGEST_SIDE = 2**31 - 1

_HALF_DTYPES = frozenset({torch.float16, torch.bfloat16})
_DTYPES = _HALF_DTYPES | {torch.float32, torch.float64, torch.complex64, torch.complex128}


def wrong_type(call: str, name: str, expected: str, value: object) -> TypeError:
    return TypeError(
        f"batchfact.{call}: argument '{name}' must be {expected}, not {type(value).__name__}"
    )


def _check_tensor(call: str, name: str, tensor: torch.Tensor) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise wrong_type(call, name, "Tensor", tensor)
    if tensor.layout is not torch.strided or tensor.is_nested:
        layout = "a nested tensor" if tensor.is_nested else tensor.layout
        raise NotImplementedError(f"batchfact.{call}: {name} must be dense, but is {layout}")
    if tensor.dtype not in _DTYPES:
        # This is a RuntimeError too; torch raises one or the other, depending on the call.
        raise NotImplementedError(
            f"batchfact.{call}: {name} must have dtype float16, bfloat16, float32, float64, "
            f"complex64 or complex128, but has {tensor.dtype}"
        )


def check_shape(
    call: str, A: torch.Tensor, precision: str, name: str = "input", square: bool = False
) -> None:
    # Every call pays for this, so the usual input passes at once.
    if type(A) is torch.Tensor and A.layout is torch.strided and not A.is_nested:
        shape = A.shape
        is_shaped = len(shape) > 1 and (not square or shape[-1] == shape[-2])
        if is_shaped and A.dtype in _DTYPES and precision == "full":
            return
    _check_tensor(call, name, A)
    shape = A.shape
    if len(shape) < 2:
        raise RuntimeError(
            f"batchfact.{call}: {name} must have at least 2 dimensions, "
            f"but has shape {tuple(shape)}"
        )
    if square and shape[-1] != shape[-2]:
        raise RuntimeError(
            f"batchfact.{call}: {name} must be batches of square matrices, "
            f"but they are {shape[-2]} by {shape[-1]} matrices"
        )
    check_precision(call, precision)


def checked_matrices(
    call: str, A: torch.Tensor, precision: str, name: str = "input", square: bool = False
) -> torch.Tensor:
    """A, in the dtype that it is worked on in."""
    check_shape(call, A, precision, name, square)
    return A.float() if A.dtype in _HALF_DTYPES else A


def checked_for_qr(call: str, A: torch.Tensor, precision: str, name: str = "input") -> torch.Tensor:
    check_shape(call, A, precision, name)
    if A.numel() > LONGEST_SIDE and max(A.shape[-2:]) > LONGEST_SIDE and not A.is_meta:
        m, n = A.shape[-2:]
        raise RuntimeError(
            f"batchfact.{call}: {name} is {m} by {n}, and the limit on a side is {LONGEST_SIDE}"
        )
    return A.float() if A.dtype in _HALF_DTYPES else A


def check_precision(call: str, precision: str) -> None:
    if precision not in ("full", "fast"):
        raise ValueError(f"batchfact.{call}: precision must be 'full' or 'fast', not {precision!r}")


def checked_number(call: str, name: str, value: float) -> float:
    if not isinstance(value, int | float | Real) or isinstance(value, bool):
        raise wrong_type(call, name, "a real number", value)
    if not -math.inf < value < math.inf:
        raise ValueError(f"batchfact.{call}: {name} must be finite, not {value}")
    return float(value)


def checked_for_each(
    call: str, name: str, value: float | torch.Tensor, A: torch.Tensor
) -> float | torch.Tensor:
    """A number, or a float64 tensor with one for each matrix of A. Its values are not looked at."""
    if not isinstance(value, torch.Tensor):
        return checked_number(call, name, value)
    if not value.is_floating_point():
        raise TypeError(f"batchfact.{call}: {name} must be of real floats, not {value.dtype}")
    batch = A.shape[:-2]
    pairs = zip(reversed(value.shape), reversed(batch), strict=False)
    if value.ndim > len(batch) or any(size not in (1, wanted) for size, wanted in pairs):
        raise RuntimeError(
            f"batchfact.{call}: {name} has shape {tuple(value.shape)}, which does not broadcast to "
            f"the batch dimensions {tuple(batch)}"
        )
    if value.device != A.device and (value.ndim or not value.is_cpu):
        raise RuntimeError(
            f"batchfact.{call}: {name} is on {value.device}, and the matrices on {A.device}"
        )
    return value.to(A.device, torch.float64)


def check_flag(call: str, name: str, value: bool) -> None:
    if value is not True and value is not False:
        raise wrong_type(call, name, "bool", value)


def names_upper(call: str, UPLO: str) -> bool:
    if not isinstance(UPLO, str):
        raise wrong_type(call, "UPLO", "str", UPLO)
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"batchfact.{call}: UPLO must be 'L' or 'U', not {UPLO!r}")
    return UPLO in "Uu"


def check_mode(mode: str) -> None:
    if not isinstance(mode, str):
        raise wrong_type("qr", "mode", "str", mode)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"batchfact.qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")


def checked_reflectors(
    H: torch.Tensor, tau: torch.Tensor, precision: str
) -> tuple[torch.Tensor, torch.Tensor]:
    call = "householder_product"
    H = checked_for_qr(call, H, precision)
    _check_tensor(call, "tau", tau)
    tau = tau.float() if tau.dtype in _HALF_DTYPES else tau
    shape, tau_shape = H.shape, tau.shape
    if shape[-2] < shape[-1]:
        problem = f"input must not be wider than tall, but is {shape[-2]} by {shape[-1]}"
    elif len(tau_shape) != len(shape) - 1 or tau_shape[:-1] != shape[:-2]:
        problem = (
            f"tau must have the input's batch dimensions {tuple(shape[:-2])} and one more, "
            f"but has shape {tuple(tau_shape)}"
        )
    elif tau_shape[-1] > shape[-1]:
        problem = f"tau has {tau_shape[-1]} entries, but input has only {shape[-1]} columns"
    elif tau.dtype != H.dtype:
        problem = f"tau has dtype {tau.dtype}, but input has {H.dtype}"
    elif tau.device != H.device:
        problem = f"tau is on device {tau.device}, but input is on {H.device}"
    else:
        return H, tau
    raise RuntimeError(f"batchfact.{call}: {problem}")


def _broadcast(
    call: str, A: torch.Tensor, B: torch.Tensor, a_name: str, b_name: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """Matrices and their right-hand sides, of one dtype and device, with one batch shape."""
    same = A.shape[:-2] == B.shape[:-2]
    pairs = () if same else itertools.zip_longest(A.shape[-3::-1], B.shape[-3::-1], fillvalue=1)
    batches = list(pairs)[::-1]
    if any(one != other and one != 1 and other != 1 for one, other in batches):
        problem = (
            f"has batch dimensions {tuple(B.shape[:-2])}, "
            f"which do not broadcast with {a_name}'s {tuple(A.shape[:-2])}"
        )
    elif B.dtype != A.dtype:
        problem = f"has dtype {B.dtype}, but {a_name} has {A.dtype}"
    elif B.device != A.device:
        problem = f"is on device {B.device}, but {a_name} is on {A.device}"
    elif same:
        return A, B
    else:
        batch = [other if one == 1 else one for one, other in batches]
        return A.expand(*batch, *A.shape[-2:]), B.expand(*batch, *B.shape[-2:])
    raise RuntimeError(f"batchfact.{call}: {b_name} {problem}")


def checked_sides(
    call: str, A: torch.Tensor, B: torch.Tensor, left: bool, a_name: str, b_name: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """A, which is checked and square, and its right-hand side, with one batch shape."""
    B = checked_matrices(call, B, "full", b_name)
    n, length = A.shape[-1], B.shape[-2 if left else -1]
    if length == n:
        return _broadcast(call, A, B, a_name, b_name)
    problem = f"has {length} {'rows' if left else 'columns'}, but {a_name} has order {n}"
    raise RuntimeError(f"batchfact.{call}: {b_name} {problem}")


def checked_system(
    call: str, A: torch.Tensor, B: torch.Tensor, left: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """A triangle and its right-hand side, with their batch dimensions broadcast."""
    A = checked_matrices(call, A, "full", "the triangle", square=True)
    return checked_sides(call, A, B, left, "the triangle", "the right-hand side")


def checked_tolerance(
    call: str, name: str, value: float | torch.Tensor, A: torch.Tensor
) -> float | torch.Tensor:
    """A number, or a float64 tensor on A's device with one more dimension, of size 1."""
    if not isinstance(value, torch.Tensor):
        return checked_number(call, name, value)
    if value.is_complex():
        raise RuntimeError(f"batchfact.{call}: {name} must be real, but has dtype {value.dtype}")
    if value.ndim and value.device != A.device:
        raise RuntimeError(
            f"batchfact.{call}: {name} is on device {value.device}, but input is on {A.device}"
        )
    return value.detach().to(A.device, torch.float64).unsqueeze(-1)


def checked_least_squares(
    A: torch.Tensor, b: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, bool]:
    """A and the matrix B with their batch dimensions broadcast, and whether b holds vectors."""
    A = checked_for_qr("lstsq", A, "full")
    _check_tensor("lstsq", "b", b)
    is_vector = b.ndim == 1 or b.shape == A.shape[:-1]
    B = b.unsqueeze(-1) if is_vector else b
    B = B.float() if B.dtype in _HALF_DTYPES else B
    if not 0 <= A.ndim - b.ndim <= 1 or B.ndim != A.ndim:
        problem = f"of shape {tuple(b.shape)} is neither matrices nor vectors for {tuple(A.shape)}"
    elif B.shape[-2] != A.shape[-2]:
        problem = f"has {B.shape[-2]} rows, but input has {A.shape[-2]}"
    else:
        return *_broadcast("lstsq", A, B, "input", "b"), is_vector
    raise RuntimeError(f"batchfact.lstsq: b {problem}")
