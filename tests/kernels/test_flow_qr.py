"""QR in one launch, whose strips take each other's panels as those are finished."""

import math

import pytest
import torch
from checks import ON_GPU, assert_contract, assert_near, assert_same, sample

import batchfact
from batchfact._linalg.qr import driver, plan

# Besides dense ones: no tails, a refused panel, plain products from the start, and steep panels.
FAMILIES = ["dense-20", "rank-deficient", "near-collinear", "ones", "banded", "rows@2", "rows@20"]


@pytest.fixture(autouse=True)
def _always_in_flow(monkeypatch):
    monkeypatch.setattr(driver, "_FEWEST_CHOSEN_FOR_FLOW", 0)
    monkeypatch.setattr(plan, "_flow_warps", lambda _, m, *rest, is_fast: 4 if m <= 512 else 8)
    batchfact.clear_caches()
    yield
    batchfact.clear_caches()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("m", "n"), [(176, 176), (1061, 100)], ids=["block", "cluster"])
def test_each_way_through_a_strip(m, n, family, device):
    A = sample("qr", 1, n, device=device, family=family, m=m)
    assert_contract("qr", A, batchfact.qr(A))


@pytest.mark.parametrize(("m", "n"), [(300, 290), (132, 300), (512, 70)])
def test_signs_are_lapacks_and_strides_change_nothing(m, n, device):
    A = sample("qr", 1, n, device=device, family="normal", m=m)
    results = batchfact.geqrf(A)
    assert_contract("geqrf", A, results)
    assert_near(results.tau, torch.geqrf(A.cpu().double()).tau.float(), eps=1000)
    spread = A.new_zeros(1, 2 * m, 2 * n)[:, 1::2, 1::2]
    for same in (A.mT.contiguous().mT, spread.copy_(A)):
        assert_same(batchfact.geqrf(same), results)


def test_fast_passes_over_a_panel_with_no_tails(rough, device):
    A = sample("qr", 1, 160, device=device, m=200)
    A[..., 32:64] = 0
    A[..., 128:] /= 64  # which makes this strip rough
    assert_contract("geqrf", A, batchfact.geqrf(A, precision="fast"), "fast")


@pytest.mark.parametrize("m", [192, 704])
def test_one_small_eigenvalue_is_refused_at_full(m, device):
    """The inverse Gram matrix's diagonal hides it, and equal entries all round the same way."""
    bits = (torch.arange(m)[:, None] & torch.arange(1, 33))[..., None] >> torch.arange(6) & 1
    signs = 0.77 * (1.0 - 2 * (bits.sum(-1) % 2))
    mean = signs.mean(-1, keepdim=True)
    A = torch.cat([signs - 0.8 * mean, mean + sample("qr", 1, 96, m=m)[0] / 1000], -1)[None].to(
        device
    )
    assert_contract("geqrf", A, batchfact.geqrf(A))


def test_a_band_that_carries_leaves_fp16(device):
    A = sample("qr", 1, 160, device=device, family="shifted-difference@0.1", m=640)
    assert_contract("qr", A, batchfact.qr(A))


def test_neighbours_and_the_order_of_blocks_change_nothing(device, request):
    A = sample("qr", 1, 132, device=device, m=200)
    alone, three = batchfact.geqrf(A), A.repeat(3, 1, 1)
    three[0, 5, 5] = math.nan
    if not ON_GPU:
        emulator = request.getfixturevalue("emulator")
        emulator.reversed = emulator.interleaved = True
    assert_same([x[2:] for x in batchfact.geqrf(three)], alone)

    results = [torch.full_like(x, 7) for x in batchfact.geqrf(three)]
    chosen = torch.tensor([0, 1, 0], dtype=torch.int32, device=device)
    driver.factor_chosen(three, "geqrf", chosen, *results)
    assert_same([x[1:2] for x in results], alone)
    assert all((x[::2] == 7).all() for x in results)


@pytest.fixture
def rough(monkeypatch):
    monkeypatch.setattr(plan, "SMALLEST_FAST", 0)


def test_fast_keeps_the_small_rows_of_a_small_matrix(device):
    A = sample("qr", 1, 128, device=device, family="heavy-rows@10", m=256)
    assert_contract("geqrf", A, batchfact.geqrf(A, precision="fast"), "full")


def test_fast_turns_rough_once_few_enough_rows_are_left(rough, device):
    A = sample("qr", 1, 260, device=device, family="normal", m=452)
    A[..., 16:] *= 0.52
    fast, full = (batchfact.geqrf(A, precision=x) for x in ("fast", "full"))
    assert_contract("geqrf", A, fast, "fast")
    difference = (fast.a - full.a)[0, :, 224:256].abs()
    assert difference[:32].max() < 1e-5 < difference[192:224].max() < 1e-2


def test_fast_is_not_rough_on_sparse_columns_behind_dense_ones(rough, device):
    A = torch.cat([sample("qr", 1, 32, m=452) / 452, torch.eye(452)[None, :, :228]], -1).to(device)
    assert_contract("geqrf", A, batchfact.geqrf(A, precision="fast"), "full")


@pytest.mark.parametrize(("m", "n"), [(200, 160), (1061, 160)], ids=["block", "cluster"])
@pytest.mark.parametrize("size", [1, 2**-8], ids=["accurate", "rough"])
def test_fast_makes_no_reflectors_of_what_underflow_left(m, n, size, rough, device):
    A = torch.ones(1, m, n, device=device)
    A[..., 32:] *= size
    results = batchfact.geqrf(A, precision="fast")
    assert_contract("geqrf", A, results, "fast")
    assert not results.tau[:, 96:128].any()

    A[..., ::2, 127] *= 1 + 2.0**-16  # a remainder that is small, but no noise
    assert batchfact.geqrf(A, precision="fast").tau[:, 96:128].any()
