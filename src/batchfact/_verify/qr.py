"""QR: families of general m x n matrices, the contracts, and hard inputs."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

import batchfact
from batchfact._torch.arguments import Precision
from batchfact._verify.contract import Contract, by_lapack
from batchfact._verify.draw import Draw, Family, band
from batchfact._verify.errors import (
    Errors,
    one_norm,
    orthogonality,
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
    min_matrix,
    raises,
)


def _graded(decades: float) -> Family:
    return lambda draw: draw.normal() * draw.falling(decades)


def _rank_deficient(draw: Draw) -> Tensor:
    A = draw.normal()
    A[..., draw.n - draw.n // 4 :] = 0
    return A


def _near_rank(draw: Draw) -> Tensor:
    A, quarter = draw.normal(), draw.n // 4
    A[..., draw.n - quarter :] = A[..., :quarter] + 1e-5 * draw.normal()[..., :quarter]
    return A


def _clustered(draw: Draw) -> Tensor:
    scales, half = draw.line(1, 1), draw.n // 2
    scales[half:] = 4 * draw.limits.eps
    scales[max(half - 2, 0) : half + 2] = draw.limits.eps**0.5
    return draw.normal() * scales


_MEMBERS: dict[str, Family] = {
    "dense": _graded(1),
    "dense-2": _graded(2),
    "dense-20": _graded(20),
    "rank-deficient": _rank_deficient,
    "near-rank": _near_rank,
    "clustered": _clustered,
    "banded": lambda draw: band(draw.normal(), max(2, draw.n // 32)),
    "row-scaled": lambda draw: draw.falling(4, draw.m).unsqueeze(-1) * draw.normal(),
    "near-collinear": lambda draw: draw.normal(draw.batch, draw.m, 1) + 1e-4 * draw.normal(),
    "triangular": lambda draw: draw.normal().triu(),
    "positive": lambda draw: draw.uniform(),
    "zero": lambda draw: draw.zeros(),
}
FAMILIES = Families(_MEMBERS)


def _errors(A: Tensor, results: Sequence[Tensor], fast: bool) -> Errors:
    Q, R = results
    unit = unit_of(A) if fast else unit_of(A, (-2,))
    A, R = A / unit, R / unit
    if fast:
        error = ratio(one_norm(R - Q.mT @ A), one_norm(A))
    else:
        error = ratio((Q @ R - A).norm(dim=-2), A.norm(dim=-2)).amax(-1)
    malformed = R.tril(-1).flatten(-2).any(-1)
    return {"residual": unless(malformed, error), "orthogonality": orthogonality(Q, fast)}


def _explicit_q(H: Tensor, tau: Tensor) -> Tensor:
    """The reflectors' product. torch's own takes one matrix at a time on a GPU."""
    steps = tau.shape[-1]
    if H.shape[:-2].numel() < steps or not H.is_cuda:
        product: Tensor = torch.linalg.householder_product(H[..., :steps], tau)
        return product
    identity = torch.eye(H.shape[-2], steps, dtype=H.dtype, device=H.device)
    V = H[..., :steps].tril(-1) + identity
    Q = identity.expand_as(V).clone()
    for k in reversed(range(steps)):
        v, corner = V[..., k:, k : k + 1], Q[..., k:, k:]
        corner -= v * (tau[..., k, None, None] * (v * corner).sum(-2, keepdim=True))
    return Q


def _errors_of_reflectors(A: Tensor, results: Sequence[Tensor], fast: bool) -> Errors:
    H, tau = results
    return _errors(A, (_explicit_q(H, tau), H[..., : tau.shape[-1], :].triu()), fast)


_geqrf = functools.partial(by_lapack, lambda linalg, matrix: linalg.qr(matrix, mode="raw")[0])


def _from_lapacks_reflectors(A: Tensor, precision: Precision) -> Sequence[Tensor]:
    H, tau = _geqrf(A)
    Q = batchfact.householder_product(H, tau, precision=precision)
    return Q, H[..., : tau.shape[-1], :].triu()


QR = Contract(
    "qr",
    FAMILIES,
    _errors,
    functools.partial(by_lapack, lambda linalg, matrix: linalg.qr(matrix, mode="economic")),
    gates={"residual": 20, "orthogonality": 100},
)
CONTRACTS = (
    replace(QR, call="geqrf", errors=_errors_of_reflectors, lapack=_geqrf),
    QR,
    replace(QR, call="householder_product", gates=None, run=_from_lapacks_reflectors),
)
HARD_INPUTS = HardInputs()


@HARD_INPUTS.add()
def _qr_of_a_huge_diagonal(device: torch.device, precision: Precision) -> None:
    Q, R = batchfact.qr(torch.ones(8, 8, device=device).fill_diagonal_(1e30), precision=precision)
    signs = torch.tensor([-1.0] * 7 + [1.0])
    assert_near(Q, signs.diag())
    assert_near(R.diagonal(), 1e30 * signs)


@HARD_INPUTS.add(1e30, 1e-30)
def _qr_whose_squares_leave_the_range(
    scale: float, device: torch.device, precision: Precision
) -> None:
    Q, R = batchfact.qr(
        torch.tensor([[3.0, 0], [4, 5]], device=device) * scale, precision=precision
    )
    assert_near(Q, [[-0.6, -0.8], [-0.8, 0.6]])
    assert_near(R, [[-5 * scale, -4 * scale], [0, 3 * scale]])


@HARD_INPUTS.add()
def _qr_with_a_zero_column(device: torch.device, precision: Precision) -> None:
    A = torch.tensor([[0.0, 1], [0, 3], [0, 4]], device=device)
    Q, R = batchfact.qr(A, precision=precision)
    assert_near(Q, [[1, 0], [0, -0.6], [0, -0.8]])
    assert_near(R, [[0, 1], [0, -5]])
    assert_near(batchfact.geqrf(A, precision=precision).tau, [0, 1.6])


@HARD_INPUTS.add(256, 65536)
def _qr_of_tall_orthogonal_columns(rows: int, device: torch.device, precision: Precision) -> None:
    bits = torch.arange(rows)[:, None] >> torch.arange(4) & 1
    A = (1.0 - 2 * bits).to(device)[None]
    Q, R = batchfact.qr(A, precision=precision)
    expect_contract(QR, A, (Q, R), precision)
    expect((R[0] / rows**0.5).round().tolist(), (-torch.eye(4)).tolist())


@HARD_INPUTS.add()
def _complete_qr_of_empty_input(device: torch.device, precision: Precision) -> None:
    for batch, m, n in ((2, 4, 0), (2, 0, 4), (0, 4, 4)):
        Q, R = batchfact.qr(
            torch.empty(batch, m, n, device=device), "complete", precision=precision
        )
        expect((Q.shape, R.shape), ((batch, m, m), (batch, m, n)))
        expect(Q.tolist(), [torch.eye(m).tolist()] * batch)


@HARD_INPUTS.add()
def _one_tensor_for_both_results(device: torch.device, precision: Precision) -> None:
    X = torch.zeros(3, 3, device=device)
    with raises(RuntimeError, "out"):
        batchfact.qr(min_matrix(3, device), out=(X, X), precision=precision)
    expect(int(X.count_nonzero()), 0)
