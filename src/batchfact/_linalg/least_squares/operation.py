"""The records of the pseudoinverse and of least squares."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from batchfact._linalg.eigh import status
from batchfact._linalg.least_squares import composed, driver, plan
from batchfact._linalg.operation import Call, Operation, Shape, Use, info_like, matrices_like
from batchfact._linalg.svd import plan as svd_plan
from batchfact._linalg.svd.operation import general_and_hermitian


def default_rtol(A: Tensor) -> float:
    return torch.finfo(A.dtype).eps * max(A.shape[-2], A.shape[-1])


PSEUDOINVERSE = Operation(
    "pinv(Tensor A, Tensor? tolerances, float atol, float rtol, bool hermitian)"
    " -> (Tensor inverse, Tensor info)",
    shapes=(Shape.MATRIX,),
    results=lambda A, *_: (matrices_like(A.mT), info_like(A)),
    route=lambda A, *_: svd_plan.route_of_products(A.shape, A.dtype, A.device),
    compute=driver.invert,
    cause=status.CAUSES.__getitem__,
    calls=(
        Call(
            "pinv", lambda A, **_: (A, None, 0.0, 0.0, False), general_and_hermitian, casts_out=True
        ),
    ),
    lacks={"override": "torch's own is made of an SVD or an eigh, which are overridden"},
)


def _results(A: Tensor, B: Tensor, *_: Any) -> composed.Solution:
    ranks = A.new_empty(A.shape[:-2], dtype=torch.int64)
    return matrices_like(B, A.shape[-1]), ranks, info_like(A)


def _arguments(A: Tensor, B: Tensor | None = None, **_: Any) -> tuple[Any, ...]:
    """With no B, there is one right-hand side."""
    is_matrix = B is not None and B.ndim >= A.ndim
    sides = B if is_matrix else A.new_empty(()).expand(*A.shape[:-1], 1)
    return A, sides, default_rtol(A), False


def _uses(A: Tensor) -> Iterable[Use]:
    """The sides are columns of one QR, so their count can change its bucket."""
    for sides in (1, plan.MOST_FUSED_SIDES + 1, A.shape[-1] + 1):
        B = A.new_empty((*A.shape[:-1], sides))
        yield Use((A, B), has_gradient=sides == 1)
        yield Use((A, B), {"driver": "gels"}, has_gradient=False)
    yield Use((A, B), {"driver": "gelsd"}, has_gradient=False)


LEAST_SQUARES = Operation(
    "lstsq(Tensor A, Tensor B, float rcond, bool trusts_rank)"
    " -> (Tensor X, Tensor rank, Tensor info)",
    shapes=(Shape.MATRIX, Shape.MATRIX),
    results=_results,
    route=lambda A, B, rcond, trusts_rank: plan.route(
        A.shape, B.shape[-1], A.dtype, A.device, rcond, trusts_rank
    ),
    compute=driver.solve,
    cause=status.CAUSES.__getitem__,
    leads_to=("pinv",),  # which its derivatives use
    calls=(Call("lstsq", _arguments, _uses),),
)
