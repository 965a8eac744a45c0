"""The record of the triangular solve."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from batchfact._linalg.operation import Call, Operation, Shape, Use, matrices_like
from batchfact._linalg.triangular import driver, fallback, plan


def _arguments(A: Tensor, B: Tensor | None = None, *, left: bool = True, **_: Any) -> Any:
    return A, A if B is None else B, False, left, False


def _sides(A: Tensor) -> list[Tensor]:
    """A few right-hand sides have a kernel of their own, and many can change the route."""
    return [A.new_empty((*A.shape[:-1], sides)) for sides in (1, max(A.shape[-1], plan.MANY_SIDES))]


def _solves(A: Tensor) -> Iterable[Use]:
    return [Use((A, B), {"upper": False}) for B in _sides(A)]


TRIANGULAR_SOLVE = Operation(
    "solve(Tensor A, Tensor B, bool upper, bool left, bool unit_diagonal) -> Tensor",
    shapes=(Shape.SQUARE, Shape.SIDES),
    results=lambda A, B, *_: matrices_like(B),
    route=lambda A, B, upper, left, unit_diagonal: plan.route(B.shape, B.dtype, B.device, left),
    compute=driver.solve,
    fallback=fallback.solve,
    calls=(
        Call("solve_triangular", _arguments, _solves),
        Call(
            "cholesky_solve",
            lambda B, L=None, **_: _arguments(B if L is None else L, B),
            lambda L: [Use((B, L)) for B in _sides(L)],
        ),
        Call("cholesky_inverse", lambda L, **_: _arguments(L)),
    ),
)
