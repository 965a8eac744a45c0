"""LU in one launch: every bucket and way of solving, LAPACK's pivots, and smaller cards."""

import itertools

import pytest
import torch
from checks import ON_GPU, assert_contract, assert_same, sample

import batchfact
from batchfact._linalg.lu import driver, plan
from batchfact._runtime.card import KNOWN_CARDS
from batchfact._verify import lu
from batchfact._verify.scalars import is_single, widened

# With the orders of test_lu_contracts.py, these reach each kind of team.
ORDERS = range(1, 129) if ON_GPU else [4, 13, 32, 49, 128]
RECTANGLES = [(1, 13), (13, 1), (10, 15), (40, 9), (9, 40), (64, 33), (17, 128), (127, 70)]

COMPLEX = [(torch.complex64, 3), (torch.complex64, 13), (torch.complex128, 35)]
COMPLEX += [(torch.complex64, n) for n in (1, 8, 9, 17, 32, 33, 64)] * ON_GPU
COMPLEX += [(torch.complex128, n) for n in (2, 5, 6, 16, 17, 32, 48)] * ON_GPU


def batch_for(n):
    """Odd, so that the last warp has spare teams."""
    return 67 if ON_GPU else 35 if n <= 8 else 9 if n <= 16 else 5 if n <= 32 else 1


def assert_solves(A, X, B):
    eps = torch.finfo(A.dtype).eps
    A, X, B = (widened(x.cpu()) for x in (A, X, B))
    scale = torch.linalg.matrix_norm(A)[..., None] * X.norm(dim=-2)
    assert ((A @ X - B).norm(dim=-2) <= 4 * eps * scale).all()


@pytest.mark.parametrize("n", ORDERS)
def test_every_job(n, dtype, device):
    for contract, family in itertools.product(lu.CONTRACTS, ("dense", "shuffled-rows@20")):
        A = contract.covered(sample(contract.call, batch_for(n), n, dtype, family=family))
        if len(A := A.to(device)):
            assert batchfact.explain(contract.call, A).route in ("thread", "warp", "block")
            assert_contract(contract.call, A, contract.ours(A, "full"), note=family)


@pytest.mark.parametrize(("scalar", "n"), COMPLEX)
def test_every_complex_job(scalar, n, device):
    test_every_job(n, scalar, device)


@pytest.mark.parametrize(("scalar", "n"), COMPLEX)
def test_complex_pivots_are_lapacks(scalar, n, device):
    """In the first column, the largest |re| + |im| is not the largest magnitude."""
    A = sample("lu_factor", 2, n, scalar)
    A[:, 0, 0], A[:, -1, 0] = 100, 60 - 60j
    pivots = batchfact.lu_factor(A.to(device))[1].cpu()
    assert pivots[:, 0].tolist() == [n, n]
    assert torch.equal(pivots, torch.linalg.lu_factor(A)[1])


@pytest.mark.parametrize(("scalar", "n"), [x for x in COMPLEX if 1 < x[1] <= 16])
def test_equal_complex_rows_cancel_exactly(scalar, n, device):
    A = sample("lu_factor", 35, n, scalar, device)
    A[:, -1] = A[:, 0]
    assert batchfact.lu_factor_ex(A).info.tolist() == [n] * 35
    assert batchfact.det(A).tolist() == [0] * 35


@pytest.mark.parametrize(("scalar", "n"), [x for x in COMPLEX if x[1] > 1])
def test_complex_rows_too_far_apart_for_their_multipliers(scalar, n, device):
    test_rows_too_far_apart_for_their_multipliers(n, scalar, device)


@pytest.mark.parametrize(("m", "n"), RECTANGLES)
def test_rectangles(m, n, dtype, device):
    for family in ("dense", "middle-zero", "ties"):
        A = sample("lu_factor", 3, n, dtype, device, family, m)
        assert_contract("lu_factor", A, batchfact.lu_factor_ex(A), note=family)


@pytest.mark.parametrize("n", ORDERS)
def test_pivots_are_lapacks(n, device):
    A = sample("lu_factor", batch_for(n), n, torch.float64)
    assert torch.equal(batchfact.lu_factor(A.to(device))[1].cpu(), torch.linalg.lu_factor(A)[1])


@pytest.mark.parametrize("n", [4, 13, 32, 49, 128])
def test_ties_go_by_the_rows_places_after_exchanges(n, dtype, device):
    """The first step sends row 0 to the end. It then ties with the row before it, and loses."""
    A = torch.eye(n, dtype=dtype)
    A[-1, 0], A[1, 1], A[0, 1], A[-2, 1] = 2, 0.5, -1, 1
    assert batchfact.lu_factor_ex(A.to(device))[1][:2].tolist() == [n, n - 1]
    A[0, 1] -= torch.finfo(dtype).eps
    assert batchfact.lu_factor_ex(A.to(device))[1][:2].tolist() == [n, n]


@pytest.mark.parametrize(("n", "sides"), [(4, 9), (4, 33), (13, 2), (13, 37), (49, 131), (128, 17)])
def test_many_sides_in_any_layout(n, sides, dtype, device):
    A = sample("solve", 2, n, dtype, device)
    B = sample("lu_factor", 2, sides, dtype, device, m=n)
    LU, pivots = batchfact.lu_factor(A)
    X, *factors, _ = driver.solve(A, B, True)
    assert_solves(A, X, B)
    assert_same(factors, (LU, pivots))
    assert_same([batchfact.solve(A.mT.contiguous().mT, B.mT.contiguous().mT)], [X])
    assert_solves(A.mT, batchfact.lu_solve(LU, pivots, B, adjoint=True), B)


def test_a_team_takes_its_sides_in_turns(device, monkeypatch):
    A, B = sample("solve", 3, 20, device=device), sample("lu_factor", 3, 70, device=device, m=20)
    spread = batchfact.solve(A, B)
    monkeypatch.setattr(plan.Bucket, "spread", lambda self, shares, *_: shares)
    batchfact.clear_caches()
    assert_same([batchfact.solve(A, B)], [spread])
    batchfact.clear_caches()


@pytest.mark.parametrize("n", [4, 13, 32, 49, 128])
def test_rows_too_far_apart_for_their_multipliers(n, dtype, device):
    """The huge rows are last, and hold the pivots of the first columns, so nothing grows."""
    M = sample("solve", 2, n, dtype, device) + n * torch.eye(n, device=device).flip(0)
    huge = 2.0 ** (80 if is_single(M) else 600)
    scales = M.real.new_full((n, 1), huge)
    scales[: n // 2] = 1 / huge
    A = M * scales
    for sides in (1, 9, 33):
        B = sample("lu_factor", 2, sides, dtype, device, m=n)
        assert_solves(M, batchfact.solve(A, B * scales), B)
    assert_solves(M, batchfact.inv(A) * scales.mT, torch.eye(n))
    expected = torch.linalg.slogdet(widened(M))[1] + scales.double().log().sum()
    torch.testing.assert_close(batchfact.slogdet(A)[1], expected.to(dtype.to_real()))


@pytest.mark.parametrize("n", [4, 13, 32, 49, 128])
def test_rows_at_both_ends_of_the_range(n, dtype, any_device):
    limits = torch.finfo(dtype)
    scales = torch.ones(n, 1, dtype=dtype)
    scales[0], scales[-1] = 0.125 / limits.tiny, 8 * limits.tiny
    M = torch.eye(n, dtype=dtype)
    M[0, 0], M[0, -1], M[-1, 0], M[-1, -1] = 1.7, 1.1, 1.3, 2.9
    A, b = (M * scales).to(any_device), M.sum(-1, keepdim=True)
    found = batchfact.det(A), batchfact.solve(A, (b * scales).to(any_device))
    expected = torch.linalg.det(M), torch.ones_like(b)
    torch.testing.assert_close([x.cpu() for x in found], expected, rtol=4 * limits.eps, atol=0)
    assert_solves(M, batchfact.inv(A).cpu() * scales.mT, torch.eye(n))


@pytest.mark.parametrize("n", [4, 13, 32, 49, 128])
def test_the_order_of_threads_changes_nothing(n, dtype, emulator):
    def results():
        solutions = [batchfact.solve(A, A[..., :k]) for k in (1, n)]
        return *batchfact.lu_factor(A), *solutions, batchfact.inv(A), batchfact.det(A)

    A = sample("solve", 1 if n > 32 else 35 if n <= 8 else 3, n, dtype)
    forward = results()
    emulator.reversed = True
    assert_same(results(), forward)


@pytest.mark.parametrize("name", ["sm_86", "sm_90"])
def test_what_is_planned_fits_the_card(name, dtype):
    card = KNOWN_CARDS[name]
    jobs = [("factor", 0), ("invert", 0), ("solve", 1), ("solve", 1000)]
    for bucket, (task, sides) in itertools.product(plan.BUCKETS, jobs):
        if bucket.dtype != dtype:
            continue
        shares = bucket.shares(task, bucket.order, bucket.order, sides, card)
        if shares is None:
            assert name == "sm_86"
            assert bucket.order > (64 if dtype == torch.float64 else 128)
        else:
            asked = shares.entries * bucket.team.per_block * dtype.itemsize
            assert asked <= bucket.route(shares, card).kernel.dynamic_shared_bytes
