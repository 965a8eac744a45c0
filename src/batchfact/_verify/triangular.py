"""Triangular solves: Cholesky factors as families, and the contract."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import batchfact
from batchfact._torch.arguments import Precision
from batchfact._verify import cholesky
from batchfact._verify.contract import Contract, by_lapack
from batchfact._verify.draw import Family
from batchfact._verify.errors import Errors, ratio
from batchfact._verify.families import Families
from batchfact._verify.hard import HardInputs

_SIDES = 5


def _factor_of(family: Family) -> Family:
    return lambda draw: torch.linalg.cholesky_ex(family(draw)).L


FAMILIES = Families({name: _factor_of(x) for name, x in cholesky.FAMILIES.members.items()})


def _with_sides(L: Tensor) -> Tensor:
    """The triangles, and after them right-hand sides whose solutions are of moderate size."""
    X = torch.arange(L.shape[-1] * _SIDES, dtype=torch.float64).cos().view(-1, _SIDES)
    return torch.cat([L, (L.cpu().double() @ X).to(L)], -1)


def _ours(L: Tensor, precision: Precision) -> Sequence[Tensor]:
    B = _with_sides(L)[..., -_SIDES:]
    return batchfact.solve_triangular(L, B, upper=False), B


def _lapack(L: Tensor) -> Sequence[Tensor]:
    def solve(linalg: Any, system: Any) -> Any:
        B = system[:, -_SIDES:]
        return linalg.solve_triangular(system[:, :-_SIDES], B, lower=True), B

    return by_lapack(solve, _with_sides(L))


def _errors(L: Tensor, results: Sequence[Tensor], fast: bool) -> Errors:
    """The backward error of the worst row."""
    X, B = results
    residuals, sizes = (L @ X - B).abs().amax(-1), (L.abs() @ X.abs()).amax(-1)
    return {"residual": ratio(residuals, sizes).amax(-1)}


CONTRACTS = (Contract("solve_triangular", FAMILIES, _errors, _lapack, run=_ours),)
HARD_INPUTS = HardInputs()
