"""Blocked QR under every kind of schedule. Small strips bring each kind down to a small matrix."""

import math
from dataclasses import replace

import pytest
import torch
from checks import (
    CALLS,
    ON_GPU,
    assert_contract,
    assert_near,
    assert_same,
    sample,
)
from emulator import H100

import batchfact
from batchfact._linalg.qr import driver, plan
from batchfact._linalg.qr.blocked import buffers, pipeline, update
from batchfact._linalg.qr.blocked.problem import Problem, StripShape
from batchfact._runtime.layout import Layout, dense_strides
from batchfact._verify.registry import CONTRACTS

SMALL = {
    "panel": StripShape(32, 1, 4, 2),
    "near": StripShape(16, 1, 4, 4),
    "far": StripShape(16, 1, 4, 4),
}
SCHEDULES = {
    "planned": {},
    "left-looking": {"span": 99, "looks_ahead": False, "is_eager": False, "by_gram": False},
    "clusters": {**SMALL, "panel": StripShape(32, 1, 8, 2), "span": 2, "looks_ahead": True},
    "too-tall": {**SMALL, "span": 2, "looks_ahead": False, "most_blocks": 1},
}


@pytest.fixture(params=SCHEDULES)
def schedule(request, monkeypatch):
    changes, planned = SCHEDULES[request.param], plan.schedule
    monkeypatch.setattr(plan, "schedule", lambda *x: replace(planned(*x), **changes))
    monkeypatch.setattr(plan, "MOST_ENTRIES", 0)
    monkeypatch.setattr(plan.wide_route, "MOST_ROWS", 0)
    monkeypatch.setattr(update, "_MOST_SCRATCH_BYTES", 2**15)
    batchfact.clear_caches()
    yield
    batchfact.clear_caches()


def test_every_family(schedule, dtype, device):
    for family in CONTRACTS["qr"].families.names:
        A = sample("qr", 3 if ON_GPU else 1, 70, dtype, device, family, m=168)
        assert batchfact.explain("qr", A).route == "blocked"
        assert_contract("qr", A, batchfact.qr(A), note=family)


@pytest.mark.parametrize(("m", "n"), [(161, 161), (200, 33), (33, 150), (300, 1), (1, 300)])
def test_every_mode_has_lapacks_signs(m, n, schedule, device):
    A = sample("qr", 2, n, torch.float64, device, m=m)
    for mode in ("reduced", "complete", "r"):
        expected = torch.linalg.qr(A.cpu(), mode)
        results = [x.cpu() for x in batchfact.qr(A, mode)]
        torch.testing.assert_close(results, list(expected), check_stride=min(m, n) > 1)


@pytest.mark.parametrize(("m", "n"), [(129, 129), (136, 130), (137, 137), (160, 160), (133, 200)])
def test_last_panels_with_few_rows(m, n, dtype, device):
    for family in ("dense", "rank-deficient", "rows@20", "triangular", "ones", "dense-20"):
        A = sample("qr", 1, n, dtype, device, family, m=m)
        assert_contract("qr", A, batchfact.qr(A), note=family)
        assert_same([batchfact.geqrf(A).a.triu()[:, : min(m, n)]], [batchfact.qr(A).R])


def test_blocks_share_a_refused_panel_that_is_too_tall(dtype, device, monkeypatch):
    planned, changes = plan.schedule, SCHEDULES["too-tall"]
    monkeypatch.setattr(plan, "schedule", lambda *x: replace(planned(*x), **changes))
    batchfact.clear_caches()
    A = sample("qr", 3, 35, dtype, device, m=1601)
    A[::2, :, 1] = A[::2, :, 0]
    results = [batchfact.qr(A) for _ in range(3)]  # each finds the counters as the last left them
    batchfact.clear_caches()
    assert_contract("qr", A, results[0])
    assert_same(results[2], results[0])


@pytest.mark.parametrize("family", ["dense", "triangular", "rank-deficient"])
def test_torch_accepts_the_reflectors(family, schedule, dtype, device):
    A = sample("qr", 2, 65, dtype, device, family, m=163)
    H, tau = batchfact.geqrf(A)
    expected = torch.geqrf(A.cpu().double())
    assert_near(tau, expected.tau, eps=30)
    assert_near(H, expected.a, eps=30)
    assert_near(torch.ormqr(H, tau, H.triu()), A, eps=30)


@pytest.mark.parametrize("count", [0, 1, 32, 45, 70])
def test_householder_product(count, schedule, dtype, device):
    H, tau = torch.geqrf(sample("qr", 2, 70, dtype, m=168))
    expected = torch.linalg.householder_product(H.double(), tau[:, :count].double())
    H, tau = H.to(device), tau.to(device)[:, :count]
    Q = batchfact.householder_product(H, tau)
    assert (Q.cpu() - expected).abs().max() < 5 * torch.finfo(dtype).eps
    assert torch.equal(batchfact.householder_product(H.contiguous(), tau), Q)


def test_householder_product_takes_numbers_that_are_no_reflectors(schedule, device):
    H, tau = 30 * sample("qr", 1, 3, m=168, device=device), torch.full((1, 3), 7.0, device=device)
    expected = torch.linalg.householder_product(H.double(), tau.double())
    assert_near(batchfact.householder_product(H, tau), expected, eps=30)


def test_extreme_columns_side_by_side(schedule, dtype, device):
    limits = torch.finfo(dtype)
    scales = torch.tensor([1e-18, 1e18, limits.max / 2**10, 0, limits.tiny * 8], dtype=dtype)
    A = (sample("qr", 1, 40, dtype, m=168) * scales.repeat(8)).to(device)
    assert_contract("qr", A, batchfact.qr(A))


def test_equal_entries_whose_remainders_shrink_to_nothing(schedule, dtype, device):
    A = torch.full((1, 168, 70), 0.1, dtype=dtype, device=device)
    assert_contract("qr", A, batchfact.qr(A))


def test_a_huge_diagonal_is_still_reflected(schedule, device):
    A = torch.ones(168, 40, device=device).fill_diagonal_(1e30)
    assert_near(batchfact.qr(A).R.diagonal(), -1e30)


def test_a_panel_that_only_its_inverse_shows_to_be_ill_conditioned(schedule, device):
    """Kahan's matrix: no pivot of the Gram matrix is small, yet CholeskyQR would fail on it."""
    upper = torch.eye(32, dtype=torch.float64) - 0.55 * torch.ones(32, 32).triu(1)
    R = 0.835 ** torch.arange(32.0)[:, None] * upper
    A = (torch.linalg.qr(sample("qr", 1, 32, torch.float64, m=168)).Q @ R).float().to(device)
    assert_contract("qr", A, batchfact.qr(A))


def test_neighbours_and_strides_change_nothing(schedule, dtype, device):
    A = sample("qr", 3, 40, dtype, device, m=168)
    clean = batchfact.qr(A)
    for value in (math.nan, math.inf, 0):
        spoiled = A.mT.contiguous().mT
        spoiled[1, :, 3] = value
        Q, R = batchfact.qr(spoiled)
        assert R[1].isfinite().all() == (value == 0)
        assert_same((Q[::2], R[::2]), [x[::2] for x in clean])


@pytest.mark.parametrize(("job", "m", "n"), [("geqrf", 168, 40), ("reduced", 168, 9), ("r", 9, 70)])
def test_matrices_that_are_not_chosen_are_left_alone(job, m, n, schedule, dtype, device):
    A = sample("qr", 3, n, dtype, device, m=m)
    chosen = torch.tensor([0, -3, 0], dtype=torch.int32, device=device)
    expected = driver.factor(A, job)
    results = [torch.full_like(x, 7) for x in expected]
    driver.factor_chosen(A, job, chosen, *results)
    for ours, whole in zip(results, expected, strict=True):
        assert (ours[::2] == 7).all()
        assert_same([ours[1:2]], [whole[1:2]])


@pytest.mark.skipif(ON_GPU, reason="only the emulator can choose the order")
def test_the_order_of_threads_and_steps_changes_nothing(schedule, dtype, emulator):
    A = sample("qr", 1, 170, dtype, m=171)
    forward = batchfact.qr(A)
    emulator.reversed = True
    assert_same(batchfact.qr(A), forward)


def test_a_split_batch_gives_the_bits_of_the_whole(device, monkeypatch, request):
    A, planned = sample("qr", 3, 100, device=device, m=200), plan.schedule
    if not ON_GPU:
        request.getfixturevalue("emulator").reversed = True
    results = []
    for splits in (False, True):
        changes = {"span": 2, "splits_batch": splits}
        monkeypatch.setattr(plan, "schedule", lambda *x, c=changes: replace(planned(*x), **c))
        results += [batchfact.qr(A), batchfact.qr(A)]  # the second is a graph
        batchfact.clear_caches()
    assert_contract("qr", A, results[0])
    for other in results[1:]:
        assert_same(other, results[0])


def test_fast_holds_for_sparse_columns_behind_dense_ones(device):
    """Rounding errors spread down columns whose 1-norm is small: single TF32 products fail here."""
    A = torch.cat([sample("qr", 1, 128, m=256) / 256, torch.eye(256)[None, :, :128]], -1).to(device)
    assert_contract("geqrf", A, CALLS["geqrf"](A, precision="fast"), "fast")


@pytest.mark.parametrize("job", ["geqrf", "reduced", "complete", "householder_product"])
@pytest.mark.parametrize("capability", [(8, 6), (9, 0)])
def test_workspace_is_within_twice_the_input(job, capability, dtype):
    card = replace(
        H100, capability=capability, shared_bytes=(99 if capability < (9, 0) else 227) << 10
    )
    shapes = [(10**5, 513, 1), (10**5, 1025, 3), (10**4, 129, 97), (10**4, 257, 33), (1, 10**7, 33)]
    for batch, m, n in [
        *shapes,
        (640, 512, 512),
        (1, 20000, 300),
        (1, 40000, 256),
        (130, 2052, 257),
    ]:
        if job == "complete" and batch * m * m > 10**10:
            continue
        problem = Problem(batch, m, n, n, dtype, card, plan.schedule(batch, m, n, dtype, card))
        layout = Layout.of((batch, m, n), dense_strides((batch, m, n)))
        steps = pipeline.steps(job, problem, layout, m if job == "complete" else n)
        workspace = buffers.workspace_of(problem, steps, own_factors=True).size
        assert workspace <= 2 * batch * m * n * dtype.itemsize + 2**26, (batch, m, n)
