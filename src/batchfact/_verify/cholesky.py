"""Cholesky: families of positive definite matrices, the contracts, and hard inputs."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.linalg import LinAlgError

import batchfact
from batchfact._torch.arguments import Precision
from batchfact._verify.contract import Contract, by_lapack
from batchfact._verify.draw import Draw, Family, scaled_both_sides, tridiagonal
from batchfact._verify.errors import (
    Errors,
    frobenius,
    one_norm,
    ratio,
    unit_of,
    unless,
)
from batchfact._verify.families import Families
from batchfact._verify.hard import (
    HardInputs,
    assert_near,
    expect,
    expect_contract,
    matern,
    min_matrix,
    raises,
)


def _dense(draw: Draw) -> Tensor:
    return draw.gram(draw.n) + 0.01 * draw.identity()


def _low_rank(draw: Draw) -> Tensor:
    return draw.gram(max(1, min(draw.n // 8, 64))) + 1e-4 * draw.identity()


def _tridiagonal(draw: Draw) -> Tensor:
    coupling = 2 * draw.uniform(draw.batch, draw.n - 1) - 1
    return tridiagonal(2 + draw.uniform(draw.batch, draw.n), coupling)


def _rbf_on_grid(draw: Draw) -> Tensor:
    grid = draw.line(0, 1)
    length_scale = 0.02 * 25 ** draw.uniform(draw.batch, 1, 1)
    kernel = torch.exp(-0.5 * ((grid.unsqueeze(-1) - grid) / length_scale).square())
    # Above this order, LAPACK in float32 fails with the smaller jitter.
    return kernel + (1e-5 if draw.n <= 1024 else 1e-3) * draw.identity()


_MEMBERS: dict[str, Family] = {
    "dense": _dense,
    "planted": lambda draw: draw.planted(draw.falling(5)),
    "diagonal": lambda draw: torch.diag_embed(draw.normal(draw.batch, draw.n).exp()),
    "low-rank": _low_rank,
    "scaled-2": lambda draw: scaled_both_sides(_dense(draw), draw.falling(2)),
    "scaled-12": lambda draw: scaled_both_sides(_dense(draw), draw.falling(12)),
    "tridiagonal": _tridiagonal,
    "rbf": lambda draw: draw.rbf() + 1e-3 * draw.identity(),
    "rbf-grid": _rbf_on_grid,
}
FAMILIES = Families(_MEMBERS, symmetric=True)


def _errors(A: Tensor, results: Sequence[Tensor], fast: bool) -> Errors:
    L, diagonal = results[0], A.diagonal(dim1=-2, dim2=-1).unsqueeze(-1)
    scale = unit_of(A).rsqrt() if fast else diagonal.rsqrt()
    norm = one_norm if fast else frobenius
    scaled_a, scaled_l = scale * A * scale.mT, scale * L
    error = ratio(norm(scaled_l @ scaled_l.mT - scaled_a), norm(scaled_a))
    malformed = L.triu(1).flatten(-2).any(-1) | (L.diagonal(dim1=-2, dim2=-1) <= 0).any(-1)
    return {"residual": unless(malformed, error)}


def _where_lapack_succeeds(A: Tensor) -> Tensor:
    """Some kernel matrices are too near singular."""
    (info,) = by_lapack(lambda linalg, x: linalg.get_lapack_funcs("potrf", [x])(x, True)[1:], A)
    return A[info == 0]


CHOLESKY = Contract(
    "cholesky",
    FAMILIES,
    _errors,
    functools.partial(by_lapack, lambda linalg, matrix: [linalg.cholesky(matrix, lower=True)]),
    gates={"residual": 20},
    covered=_where_lapack_succeeds,
)
CONTRACTS = (CHOLESKY, replace(CHOLESKY, call="cholesky_jittered"))
HARD_INPUTS = HardInputs()


@HARD_INPUTS.add()
def _cholesky_of_nan_and_inf(device: torch.device, precision: Precision) -> None:
    A = min_matrix(6, device).repeat(5, 1, 1)
    A[1, 3, 1] = A[1, 1, 3] = math.nan
    A[3, 5, 5] = math.inf
    L, info = batchfact.cholesky_ex(A, precision=precision)
    expect(info.tolist(), [0, 4, 0, 6, 0])
    assert_near(L[::2], torch.ones(6, 6).tril())
    with raises(LinAlgError, r"Batch element 1\b.*order 4"):
        batchfact.cholesky(A, precision=precision)


@HARD_INPUTS.add()
def _cholesky_with_a_last_pivot_of_zero(device: torch.device, precision: Precision) -> None:
    A = min_matrix(5, device).repeat(3, 1, 1)
    A[1, 4, 4] = 4
    for part, expected in ((A, [0, 5, 0]), (A[1:2], [5]), (A[1], 5)):
        expect(batchfact.cholesky_ex(part, precision=precision).info.tolist(), expected)
        with raises(LinAlgError, "order 5"):
            batchfact.cholesky(part, precision=precision)


@HARD_INPUTS.add()
def _upper_cholesky_with_nan_below(device: torch.device, precision: Precision) -> None:
    A = min_matrix(7, device).repeat(2, 1, 1)
    A += torch.full_like(A, math.nan).tril(-1)
    U, info = batchfact.cholesky_ex(A, upper=True, precision=precision)
    expect((info.tolist(), int(U.tril(-1).count_nonzero())), ([0, 0], 0))
    assert_near(U, torch.ones(7, 7).triu())


@HARD_INPUTS.add(120, 500)
def _cholesky_of_a_matern_kernel(n: int, device: torch.device, precision: Precision) -> None:
    A = matern(n, device)[None]
    L = batchfact.cholesky(A, precision=precision)
    torch.testing.assert_close(
        float(L[0].diagonal().min()), {120: 0.016, 500: 0.012}[n], rtol=0, atol=1e-3
    )
    expect_contract(CHOLESKY, A, [L], precision)


@HARD_INPUTS.add()
def _cholesky_of_an_expanded_batch(device: torch.device, precision: Precision) -> None:
    one = torch.tensor([[4.0, 2], [2, 10]], device=device)
    L = batchfact.cholesky(one.expand(600_000, 2, 2), precision=precision)
    assert_near(L, [[2, 0], [1, 3]], eps=0)
    expect((L.stride(), one.tolist()), ((4, 1, 2), [[4, 2], [2, 10]]))


@HARD_INPUTS.add()
def _compiled_cholesky_of_a_bad_matrix(device: torch.device, precision: Precision) -> None:
    def used(A: Tensor) -> Tensor:
        return batchfact.cholesky(A, precision=precision)

    def unused(A: Tensor) -> Tensor:
        used(A)
        return A

    for function in (used, unused):
        A, compiled = min_matrix(3, device), torch.compile(function, fullgraph=True)
        assert_near(compiled(A), function(A), eps=0)
        A[2, 2] = 1
        with raises(LinAlgError, "minor of order 3"):
            compiled(A)
