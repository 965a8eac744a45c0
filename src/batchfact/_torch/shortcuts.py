"""The operators that `accelerate` also takes above torch's derivatives, where that saves work.

A shortcut takes plain tensors only. Any other call goes on through torch, down to `overrides.py`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from batchfact._linalg.lu import driver as lu
from batchfact._linalg.triangular.plan import SMALLEST_FOR_PRODUCT
from batchfact._runtime import alarm, torch_private
from batchfact._runtime.tensors import hides_memory, needs_dispatcher
from batchfact._runtime.torch_private import is_differentiated
from batchfact._torch import overrides
from batchfact._torch.autograd import cholesky
from batchfact._torch.overrides import Offer, Run


class Shortcut(NamedTuple):
    operator: str  # in `torch.ops.aten`
    calls: frozenset[str]  # whose work it does, so that skipping any of them ends it
    applies: Callable[..., bool]  # given the operator's tensors
    override: overrides.Override


def _suits_cholesky(A: Tensor) -> bool:
    """With no derivative it gains nothing, but passing the call down would cost more."""
    if hides_memory(A) or A.is_complex():
        return False
    return not is_differentiated(A) or (A.ndim > 1 and A.shape[-1] >= SMALLEST_FOR_PRODUCT)


def _cholesky(A: Tensor, upper: bool = False, check_errors: bool = False) -> Offer:
    """Our gradient is three launches, and its product has a sixth of the arithmetic of torch's."""
    name, route, prepare_alone = overrides.OF_OPERATOR["linalg_cholesky_ex"](A, upper)

    def prepare(fast: bool) -> Run:
        alone = prepare_alone(fast)

        def run(A: Tensor) -> Any:
            return cholesky.factor(A, upper, fast) if is_differentiated(A) else alone(A)

        return overrides.checking("cholesky_ex", check_errors, run)

    return name, route, prepare


def _suits_solve(A: Tensor, B: Tensor) -> bool:
    return not (needs_dispatcher(A) or needs_dispatcher(B))


def _solve(A: Tensor, B: Tensor, left: bool = True) -> Offer:
    """With no derivative to come, the factors need not be stored."""
    name, route, prepare_unchecked = overrides.solving(A, B, left, keep=False)

    def prepare(fast: bool) -> Run:
        unchecked, check = (
            prepare_unchecked(fast),
            getattr(torch.ops.aten, torch_private.ATEN_CHECK),
        )

        def run(A: Tensor, B: Tensor) -> Any:
            X, _, _, info = unchecked(A, B)
            if isinstance(info, alarm.Bell):
                if not info.has_rung():
                    return X
                info = lu.solve(A, B, keep=False)[-1]  # which says where
            if alarm.any_nonzero(info):
                check(info, "torch.linalg.solve", is_matrix=A.ndim == 2)
            return X

        return run

    return name, route, prepare


def _slogdet(A: Tensor) -> Offer:
    """With no derivative to come, it takes A as it is, and stores no factors."""
    name, route, _ = overrides.OF_OPERATOR[torch_private.ATEN_SLOGDET](A)
    kind = (A.shape, A.stride(), A.dtype, A.device)

    def prepare(fast: bool) -> Run:
        determinant = lu.prepare("determinant", *kind, False)
        return lambda A: determinant(A)[1:3]

    return name, route, prepare


SHORTCUTS = (
    Shortcut(
        "linalg_cholesky_ex",
        frozenset({"cholesky", "solve_triangular"}),
        _suits_cholesky,
        _cholesky,
    ),
    Shortcut("linalg_solve", frozenset({"solve"}), _suits_solve, _solve),
    Shortcut("linalg_slogdet", frozenset({"slogdet"}), lambda A: not needs_dispatcher(A), _slogdet),
)
