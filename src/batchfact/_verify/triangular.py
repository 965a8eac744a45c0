"""Triangular solves: families of lower triangles, and the contract."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import batchfact
from batchfact._linalg.triangular.plan import FEWEST_TO_HALVE
from batchfact._torch.arguments import Precision
from batchfact._verify import cholesky, exact, structured
from batchfact._verify.contract import Contract, by_lapack
from batchfact._verify.draw import Draw, Family
from batchfact._verify.errors import Errors, ratio
from batchfact._verify.families import Families, Sweep
from batchfact._verify.hard import HardInputs

# Each triangle is solved as this many systems, so that even one large triangle goes by halves.
_SYSTEMS = FEWEST_TO_HALVE
# Of a system with L. One with its transpose has a single side, which takes another kernel.
_SIDES = 5


def _factor_of(family: Family) -> Family:
    return lambda draw: torch.linalg.cholesky_ex(family(draw)).L


def _with_constant(draw: Draw, below: Tensor) -> Tensor:
    return draw.identity() + below * structured.constant(draw, 0, 1).tril()


def _faint(size: float) -> Family:
    """Where the solution is constant, each row takes many equal terms of about `size` eps."""
    return lambda draw: _with_constant(draw, cholesky.terms_near(draw, size))


def _heavy(share: float) -> Family:
    """Here the terms of the last row add up to about `share` times its diagonal one."""
    return lambda draw: _with_constant(
        draw, cholesky.terms_near(draw, share / draw.n / draw.limits.eps)
    )


_MEMBERS = {name: _factor_of(x) for name, x in cholesky.FAMILIES.members.items()}
_STRUCTURED: dict[str, Family] = {
    **{name: _factor_of(x) for name, x in cholesky.FAMILIES.structured.items()},
    "ones": lambda draw: structured.constant(draw, 1, 1).tril(),
    "difference": structured.difference,
    "rows-20": lambda draw: draw.falling(20).unsqueeze(-1) * _MEMBERS["dense"](draw),
}
_SWEEPS = {
    "faint": Sweep(_faint, (0.014, 0.4), cholesky.TERM_SIZES),
    "heavy": Sweep(_heavy, (3,), (0.01, 0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10)),
}
FAMILIES = Families(_MEMBERS, _STRUCTURED, _SWEEPS)


def _right_sides(L: Tensor) -> tuple[Tensor, Tensor]:
    """For L and for its transpose. Every other solution is constant, and the rest oscillate."""
    n, count = L.shape[-1], _SYSTEMS * _SIDES
    X = torch.arange(n * count, dtype=torch.float64).cos().view(n, count)
    X[:, ::2] = torch.linspace(1.02, 1.9, count // 2, dtype=torch.float64)
    wide = L.cpu().double()
    return (wide @ X).to(L), (wide.mT @ X[:, ::_SIDES]).to(L)


def _solve_as_systems(T: Tensor, B: Tensor, upper: bool) -> Tensor:
    systems = B.unflatten(-1, (_SYSTEMS, -1)).movedim(-2, 1)
    return batchfact.solve_triangular(T[:, None], systems, upper=upper).movedim(1, -2).flatten(-2)


def _ours(L: Tensor, precision: Precision) -> Sequence[Tensor]:
    B, C = _right_sides(L)
    return _solve_as_systems(L, B, False), B, _solve_as_systems(L.mT, C, True), C


def _lapack(L: Tensor) -> Sequence[Tensor]:
    n, (B, C) = L.shape[-1], _right_sides(L)

    def solve(linalg: Any, joined: Any) -> Any:
        T, first, second = joined[:, :n], joined[:, n:-_SYSTEMS], joined[:, -_SYSTEMS:]
        X = linalg.solve_triangular(T, first, lower=True)
        return X, linalg.solve_triangular(T, second, trans="T", lower=True)

    X, Y = by_lapack(solve, torch.cat([L, B, C], -1))
    return X, B, Y, C


def _backward_error(T: Tensor, X: Tensor, B: Tensor) -> Tensor:
    """The least relative change, in each entry of T, that makes the worst side's solution exact."""
    return ratio(exact.residual(T, X, B).abs(), T.abs() @ X.abs()).amax((-2, -1))


def _errors(L: Tensor, results: Sequence[Tensor], fast: bool) -> Errors:
    X, B, Y, C = results
    return {"residual": _backward_error(L, X, B).maximum(_backward_error(L.mT, Y, C))}


SOLVE = Contract("solve_triangular", FAMILIES, _errors, _lapack, run=_ours)
CONTRACTS = (SOLVE,)
HARD_INPUTS = HardInputs()
