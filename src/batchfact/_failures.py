"""Turns a nonzero `info` into a LinAlgError that names the first bad matrix."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from batchfact import _ops, _sharded
from batchfact._eigh import status
from batchfact._runtime.route import needs_dispatcher

Check = tuple[str, Tensor]  # the name of a call, and its `info`

_postponed: contextvars.ContextVar[list[Check] | None] = contextvars.ContextVar(
    "postponed", default=None
)

_OF_EIGENVALUES = {
    status.NOT_FINITE: "The input matrix holds NaN or Inf.",
    status.NOT_CONVERGED: "The algorithm failed to converge.",
    status.NEGATIVE: "The input matrix has a negative eigenvalue, so the result is not real.",
    status.OVERFLOWS: "The function is not finite at an eigenvalue of the input matrix.",
    status.SINGULAR: "The input matrix is singular, so the result is not finite.",
}


def cause(call: str, code: int) -> str:
    if "cholesky" not in call:
        return _OF_EIGENVALUES[code]
    end = "trailing" if call == "inverse_cholesky" else "leading"
    return (
        "The factorization could not be completed because the input is not positive-definite "
        f"(the {end} minor of order {code} is not positive-definite, or holds NaN or Inf)."
    )


def _raise_first(info: Tensor, call: str) -> None:
    if (checks := _postponed.get()) is not None:
        checks.append((call, info))
    elif not info.is_meta and info.any():
        flat = info.flatten()
        index = int(flat.nonzero()[0])
        where = f" (Batch element {index}):" if info.ndim else ""
        raise torch.linalg.LinAlgError(f"batchfact.{call}:{where} {cause(call, int(flat[index]))}")


def _under_vmap(_: object, dims: tuple[int, None], info: Tensor, call: str) -> tuple[None, None]:
    return _CHECK(info.movedim(dims[0], 0), call), None


# It waits for the device, which a captured graph cannot. As an effect it is never dead code.
_ops.LIBRARY.define("check(Tensor info, str call) -> ()", tags=(torch.Tag.cudagraph_unsafe,))
_CHECK: Any = torch.ops.batchfact.check.default
_ops.LIBRARY.impl("check", _raise_first, "CompositeExplicitAutograd")
_ops.LIBRARY._register_effectful_op("batchfact::check", torch._library.effects.EffectType.ORDERED)
torch.library.register_fake(_CHECK, lambda info, call: None, lib=_ops.LIBRARY)
torch.library.register_vmap(_CHECK, _under_vmap, lib=_ops.LIBRARY)


def check(call: str, info: Any) -> None:
    """This waits for the device. Of a DTensor, each rank checks its own matrices."""
    if not needs_dispatcher(info):
        _raise_first(info, call)
        return
    info = info.to_local() if _sharded.among([info]) else info
    # Inductor misses the tag of an operator with an effect, but never captures work on the CPU.
    _CHECK(info.cpu() if torch.compiler.is_compiling() and info.is_cuda else info, call)


@contextlib.contextmanager
def postponed() -> Iterator[list[Check]]:
    """Collects the checks that are made meanwhile, so that the caller can wait once for all."""
    checks: list[Check] = []
    token = _postponed.set(checks)
    try:
        yield checks
    finally:
        _postponed.reset(token)
