"""The SVD: families of m x n matrices, the contracts, and hard inputs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

import batchfact
from batchfact._torch.arguments import Precision
from batchfact._verify import exact, qr, structured
from batchfact._verify.contract import Contract, by_lapack
from batchfact._verify.draw import Draw, Family
from batchfact._verify.errors import Errors, frobenius, orthogonality, ratio, unit_of, unless
from batchfact._verify.families import Families, Sweep
from batchfact._verify.hard import HardInputs, assert_near, expect, expect_contract, raises
from batchfact._verify.scalars import is_single, rounded

# Over the largest singular value. Rounding couples two that are further apart by under an eps.
_CLUSTER_GAP = 1e-11
_LEAST_ERROR_IN_SINGLE = 1e-12


def _orthonormal(draw: Draw, rows: int, cols: int) -> Tensor:
    # torch forms Q one matrix at a time on a GPU, which is too slow for many small ones.
    normal = draw.normal(draw.batch, rows, cols)
    Q: Tensor = torch.linalg.qr(normal.cpu() if rows <= 64 else normal).Q
    return Q.to(normal.device)


def planted(values: Callable[[Draw, int], Tensor]) -> Family:
    """With values(draw, how many) for its singular values, and random vectors."""

    def family(draw: Draw) -> Tensor:
        k = min(draw.m, draw.n)
        return (_orthonormal(draw, draw.m, k) * values(draw, k)) @ _orthonormal(draw, draw.n, k).mT

    return family


def low_rank(draw: Draw) -> Tensor:
    """Of small integers, so that rounding leaves the rank as it is."""
    rank = max(1, min(draw.m, draw.n) // 3)
    left, right = (rounded(2 * draw.normal(draw.batch, side, rank)) for side in (draw.m, draw.n))
    return left @ right.mT


def permutation(draw: Draw) -> Tensor:
    order = draw.uniform(draw.batch, draw.m).argsort(-1)
    return structured.constant(draw, 1, 0)[order]


def _scaled(rows: float, cols: float) -> Family:
    return lambda draw: draw.falling(rows, draw.m)[:, None] * draw.normal() * draw.falling(cols)


rotation = planted(lambda draw, k: draw.line(1, 1, k))
_even = planted(lambda draw, k: draw.line(1, draw.limits.eps, k))

_MEMBERS: dict[str, Family] = {
    **qr.FAMILIES.members,
    "dense": lambda draw: draw.normal(),
    "rotation": rotation,
    "strained": lambda draw: rotation(draw) + 1e-4 * draw.normal(),
    "two-clusters": planted(lambda draw, k: 1.5 + draw.line(1, -2, k).sign() / 2),
    "geometric": planted(lambda draw, k: (2 * draw.limits.eps) ** draw.line(0, 1, k)),
    "low-rank": low_rank,
    "permutation": permutation,
    # With "zero" and "identity", these are the types of LAPACK's xDRVBD.
    "even": _even,
    "even-tiny": lambda draw: _even(draw) * (draw.limits.tiny / draw.limits.eps),
    "even-huge": lambda draw: _even(draw) * (draw.limits.max * draw.limits.eps),
}
FAMILIES = Families(
    _MEMBERS,
    structured={
        "identity": lambda draw: structured.constant(draw, 1, 0),
        "ones": lambda draw: structured.constant(draw, 1, 1),
        "difference": structured.difference,
        "laplacian": structured.laplacian,
        "blocks": lambda draw: structured.block_diagonal(draw, Draw.normal, (1e-6, 1e6, 1)),
        "zero-rows": lambda draw: draw.normal() * (draw.line(1, -1, draw.m)[:, None] > 0),
    },
    sweeps={
        "constant": Sweep(
            lambda decades: lambda draw: structured.constant(draw, 1.5, 10**-decades),
            checked=(3, 7),
            searched=(1, 2, 3, 3.5, 4, 5, 6, 7, 8, 9, 12, 15),
        ),
        "near-identity": Sweep(
            lambda decades: lambda draw: structured.near_identity(draw, 10**-decades),
            checked=(6.5, 15),
            searched=(1, 2, 3, 4, 5, 6, 6.5, 7, 8, 12, 14, 15, 16),
        ),
        "rows": Sweep(lambda x: _scaled(x, 0), checked=(20,), searched=range(2, 26, 2)),
        "both": Sweep(lambda x: _scaled(x, x), checked=(20,), searched=range(2, 26, 2)),
    },
)


def _is_disordered(S: Tensor) -> Tensor:
    return (S.diff() > 0).any(-1) | (S < 0).any(-1)


def _errors(A: Tensor, results: Sequence[Tensor], fast: bool) -> Errors:
    (U, S, Vh), unit, k = results, unit_of(A), min(A.shape[-2:])
    product = (U[..., :k] * (S.unsqueeze(-2) / unit)) @ Vh[..., :k, :]
    residual = ratio(frobenius(product - A / unit), frobenius(A / unit))
    return {
        "residual": unless(_is_disordered(S), residual),
        # LAPACK's two factors differ by the way that it reduces A, which no caller relies on.
        "orthogonality": torch.maximum(orthogonality(U, False), orthogonality(Vh.mT, False)),
    }


def reference_factors(A: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """LAPACK's U, S and V, after a step of Newton and Schulz on the vectors."""
    U, S, Vh = (x.to(A.device) for x in torch.linalg.svd(A.cpu(), full_matrices=False))
    U, V = (Q - Q @ exact.residual(Q.mH, Q, torch.eye(S.shape[-1]).to(Q)) / 2 for Q in (U, Vh.mH))
    return U, S, V


def _refined_values(A: Tensor) -> Tensor:
    """The singular values to about an eps of float64, where LAPACK's own can be off by sixty.

    They are the diagonal of U'AV but in clusters, where they are the eigenvalues of its blocks.
    """
    U, S, V = reference_factors(A)
    starts = -S.diff(prepend=S[..., :1]) > _CLUSTER_GAP * S[..., :1]
    cluster, centre = starts.cumsum(-1), torch.where(starts, S, S[..., :1]).cummin(-1).values
    M = exact.residual(U.mH, exact.product(A, V), centre.diag_embed().to(U))
    blocks = torch.where(cluster.unsqueeze(-1) == cluster.unsqueeze(-2), (M + M.mH) / 2, 0)
    # Small shifts keep the blocks' eigenvalues apart and in order.
    shifts = -4 * S.shape[-1] * _CLUSTER_GAP * S[..., :1] * cluster
    offsets = torch.linalg.eigvalsh((blocks + shifts.diag_embed()).cpu()).to(A.device).flip(-1)
    values: Tensor = (centre + (offsets - shifts)).abs().sort(descending=True).values
    return values


def _errors_of_values(A: Tensor, results: Sequence[Tensor], fast: bool) -> Errors:
    (S,), unit = results, unit_of(A)

    def error_from(reference: Tensor) -> Tensor:
        return ratio((S / unit[..., 0] - reference).abs().amax(-1), reference[..., 0])

    # Results in float64 can fit float32 too, as those of all ones do. Their errors give them away.
    is_rough = is_single(A) and is_single(S)
    error = error_from(torch.linalg.svdvals((A / unit).cpu()).to(S)) if is_rough else None
    if error is None or error.max() < _LEAST_ERROR_IN_SINGLE:
        error = error_from(_refined_values(A / unit))
    return {"values": unless(_is_disordered(S), error)}


def _lapacks_svd(linalg: Any, matrix: Any) -> Any:
    try:
        return linalg.svd(matrix, full_matrices=False)
    except linalg.LinAlgError:  # some builds of gesdd do not converge near the identity
        return linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")


SVD = Contract(
    "svd",
    FAMILIES,
    _errors,
    functools.partial(by_lapack, _lapacks_svd),
    run=lambda A, precision: batchfact.svd(A, False),
)
CONTRACTS = (
    SVD,
    replace(
        SVD,
        call="svdvals",
        errors=_errors_of_values,
        lapack=functools.partial(by_lapack, lambda linalg, matrix: (linalg.svdvals(matrix),)),
        run=lambda A, precision: (batchfact.svdvals(A),),
    ),
)
HARD_INPUTS = HardInputs()


@HARD_INPUTS.add(16, 256)
def _svd_of_a_hadamard_matrix(n: int, device: torch.device, precision: Precision) -> None:
    A = torch.ones(1, 1, 1, device=device)
    while A.shape[-1] < n:
        A = torch.cat([torch.cat([A, A], -1), torch.cat([A, -A], -1)], -2)
    A[..., : n // 2] *= 2
    results = batchfact.svd(A)
    assert_near(results.S, [2 * n**0.5] * (n // 2) + [n**0.5] * (n // 2))
    expect_contract(SVD, A, results, precision)


@HARD_INPUTS.add()
def _svd_of_a_vandermonde_matrix(device: torch.device, precision: Precision) -> None:
    points = torch.arange(1, 31, dtype=torch.float64) / 15 - 1
    A = (points ** torch.arange(40)[:, None]).float().to(device)[None]
    results = batchfact.svd(A, False)
    assert_near(results.S[0, :3], [7.27062, 5.33066, 3.43701])
    expect_contract(SVD, A, results, precision)


@HARD_INPUTS.add()
def _svd_of_zeros_and_ones(device: torch.device, precision: Precision) -> None:
    A = torch.stack([torch.zeros(9, 6), torch.ones(9, 6)]).to(device)
    for full_matrices in (False, True):
        U, S, Vh = batchfact.svd(A, full_matrices)
        expect(S[0].tolist(), [0] * 6)
        assert_near(S[1], [54**0.5, 0, 0, 0, 0, 0])
        assert_near(U.mT @ U, torch.eye(9 if full_matrices else 6))
        assert_near(Vh @ Vh.mT, torch.eye(6))


@HARD_INPUTS.add("nan", "inf")
def _svd_beside_a_matrix_with(value: str, device: torch.device, precision: Precision) -> None:
    A = torch.tensor([3.0, 2, 1], device=device).diag().repeat(3, 1, 1)
    A[1, 1, 1] = float(value)
    for call in (batchfact.svd, batchfact.svdvals):
        with raises(torch.linalg.LinAlgError, "element 1"):
            call(A)
    *factors, info = batchfact.svd_ex(A)
    expect(info.tolist(), [0, 1, 0])
    expect([bool(x[1].isnan().all()) for x in factors], [True] * 3)
    expect_contract(SVD, A[::2], [x[::2] for x in factors], precision)


@HARD_INPUTS.add(1e30, 1e-30)
def _svd_whose_squares_leave_the_range(
    scale: float, device: torch.device, precision: Precision
) -> None:
    A = torch.tensor([[[3.0, 0], [4, 5]]], device=device) * scale
    assert_near(batchfact.svdvals(A), [45**0.5 * scale, 5**0.5 * scale])
    expect_contract(SVD, A, batchfact.svd(A), precision)


@HARD_INPUTS.add()
def _gradient_of_equal_singular_values(device: torch.device, precision: Precision) -> None:
    A = (5 * torch.eye(3, device=device)).requires_grad_()
    assert_near(torch.autograd.grad(batchfact.svdvals(A).sum(), A)[0], torch.eye(3))
