"""Each route of the SVD, and what is made of it, keeps its contract and minds its own matrix."""

import math

import builds
import pytest
import torch
from checks import ON_GPU, assert_near, assert_same, sample

import batchfact
from batchfact._blas import wide_gram
from batchfact._linalg.least_squares import normal
from batchfact._linalg.svd import plan
from batchfact._linalg.svd.blocked import gram
from batchfact._runtime import chunks, memo
from batchfact._runtime.card import KNOWN_CARDS
from batchfact._verify.registry import CONTRACTS

# A thread, part of a warp, a warp or a block, QR first, and too large for Jacobi; tall, square and
# wide. The last takes the route "bidiagonal", or with `by_eigh` those of larger matrices.
SHAPES = [(3, 3), (2, 5), (9, 13), (40, 40), (70, 9), (66, 72)]
EDGES = [(1, 1), (1, 64), (8, 8), (12, 12), (17, 17), (32, 32), (64, 64), (65, 64)]
if ON_GPU:
    EDGES += [(7, 1), (16, 4), (17, 4), (9, 8), (13, 13), (33, 16), (24, 24), (25, 25), (64, 48)]
    EDGES += [(49, 49), (64, 65), (65, 65), (80, 80), (81, 128), (97, 97), (128, 128), (129, 128)]
    EDGES += [(129, 129), (160, 160), (161, 161)]

CALLS = {
    "svd": batchfact.svd_ex,
    "svdvals": lambda A: torch.ops.batchfact.svd(A, "values")[1::2],
    "polar": lambda A: torch.ops.batchfact.polar(A, A.shape[-2] == A.shape[-1]),
    "pinv": lambda A: torch.ops.batchfact.pinv(A, None, 0, 1e-5, False),
    "lstsq": lambda A: torch.ops.batchfact.lstsq(A, A[..., :2].cos(), 1e-5, False),
}


@pytest.fixture
def by_eigh(monkeypatch):
    """From order 65 on, where the emulator is still quick."""
    monkeypatch.setattr(plan, "BIDIAGONAL_RANGES", plan.BIDIAGONAL_RANGES[:1])
    memo.forget_all()
    yield
    memo.forget_all()


def check(call, m, n, dtype, device, families, batch):
    contract = CONTRACTS[call]
    for family in families:
        A = contract.covered(sample(call, batch, n, dtype, "cpu", family, m)).to(device)
        if len(A):
            verdict = contract.judge(A, contract.ours(A, "full"), "full")
            assert verdict.holds, f"{call} {family}: {verdict}"


@pytest.mark.parametrize(("m", "n"), SHAPES)
@pytest.mark.parametrize("call", CALLS)
def test_every_family(call, m, n, dtype, device, by_eigh):
    families, is_small = CONTRACTS[call].families.names, m * n < 1000
    if not (ON_GPU or is_small or (call == "svd" and dtype == torch.float32)):
        families = ["dense", "low-rank", "two-clusters", "zero"]
    assert batchfact.explain(call, torch.empty(m, n, dtype=dtype, device=device)).route != "torch"
    check(call, m, n, dtype, device, families, 5 if ON_GPU or is_small else 1)


@pytest.mark.parametrize(("m", "n"), EDGES)
def test_each_side_of_each_bucket(m, n, dtype, device):
    for call in CALLS if ON_GPU else ("svd", "lstsq"):
        check(call, m, n, dtype, device, ["dense", "low-rank"], 35 if ON_GPU else 2)


@pytest.mark.parametrize("call", CALLS)
def test_the_route_through_torch(call, dtype):
    for m, n in ((9, 6), (4, 7)):
        check(call, m, n, dtype, "cpu", CONTRACTS[call].families.names, 3)


@pytest.mark.parametrize("call", CALLS)
def test_the_contract_catches_one_wrong_entry(call, dtype):
    contract, A = CONTRACTS[call], sample(call, 4, 6, dtype, m=9)
    results = contract.ours(A, "full")
    for index in range(1 if call == "lstsq" else len(results)):
        wrong = [x.clone() for x in results]
        wrong[index][(2, 0, 0)[: wrong[index].ndim]] += 1000 * torch.finfo(dtype).eps
        assert not contract.judge(A, wrong, "full").holds


@pytest.mark.parametrize(("m", "n"), SHAPES)
@pytest.mark.parametrize("call", CALLS)
def test_neighbours_change_nothing(call, m, n, any_device, by_eigh):
    """They hold NaN and Inf, or take other numbers of sweeps, or need their vectors completed."""
    A = sample(call, 5, n, device=any_device, m=m)
    A[4] = sample(call, 1, n, device=any_device, family="permutation", m=m)[0]
    others = A.clone()
    others[0, -1, 0], others[2, 0, -1], others[3] = math.nan, -math.inf, 0
    (*found, info), expected = CALLS[call](others), CALLS[call](A)
    assert info.tolist() == [1, 0, 1, 0, 0]
    assert_same([x[1::3] for x in found], [x[1::3] for x in expected[:-1]])
    assert all(x[0:3:2].isnan().all() for x in found if x.is_floating_point())
    assert all(x[3].isfinite().all() for x in found)


@pytest.mark.parametrize(("m", "n"), SHAPES[:4])
@pytest.mark.parametrize("call", CALLS)
def test_strides_and_the_order_of_threads_change_nothing(call, m, n, emulator):
    A = sample(call, 6, n, family="low-rank", m=m).view(2, 3, m, n)
    expected, emulator.reversed = CALLS[call](A), True
    room = A.new_full([2 * size + 1 for size in A.shape], math.nan)
    for view in (A.mT.contiguous().mT, room[(slice(1, None, 2),) * 4].copy_(A)):
        assert_same(CALLS[call](view), expected)
        assert torch.equal(view, A)


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_complete_factors_of_low_rank(m, n, device):
    A = sample("svd", 2, n, device=device, family="low-rank", m=m)
    U, S, Vh = batchfact.svd(A)
    assert (U.shape, Vh.shape) == ((2, m, m), (2, n, n))
    assert CONTRACTS["svd"].judge(A, (U, S, Vh), "full").holds


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_scales_near_the_ends_of_the_range(m, n, dtype, device, by_eigh):
    limits, A = torch.finfo(dtype), sample("svd", 2, n, dtype, device, m=m)
    A[0] *= limits.max / 2**10
    A[1] *= limits.tiny * 2**10
    for call in ("svd", "svdvals", "polar"):
        assert CONTRACTS[call].judge(A, CONTRACTS[call].ours(A, "full"), "full").holds


@pytest.mark.parametrize(("m", "n"), [(5, 3), (13, 9), (40, 40), (70, 9)])
def test_small_values_of_scaled_columns_keep_their_digits(m, n, device):
    A = sample("svd", 2, n, family="dense-20", m=m)
    expected = torch.linalg.svdvals(torch.linalg.qr(A.double()).R.mT)
    condition = float(torch.linalg.cond(A.double() / A.double().norm(dim=-2, keepdim=True)).max())
    shuffled = A[..., torch.arange(n).cos().argsort()].to(device)
    for S in (batchfact.svdvals(shuffled), batchfact.svd(shuffled).S):
        torch.testing.assert_close(S.cpu().double(), expected, rtol=1e-6 * condition, atol=0)


@pytest.mark.parametrize("n", [3, 13, 40, 66])
def test_the_identity_keeps_its_vectors(n, device):
    identity = torch.eye(n, device=device)
    assert_same(batchfact.svd(identity), (identity, identity.diagonal(), identity))


@pytest.mark.parametrize(("m", "n"), [(70, 9), (66, 72)])
@pytest.mark.parametrize("call", ["svd", "svdvals", "lstsq"])
def test_chunks_give_the_same_results_and_layout(call, m, n, device, monkeypatch, by_eigh):
    A = sample(call, 6, n, device=device, m=m).view(3, 2, m, n)
    expected, runs, run = CALLS[call](A), [], chunks._run
    monkeypatch.setattr(chunks, "MOST_OF_THE_CARD", 1e-9)
    monkeypatch.setattr(chunks, "_run", lambda *args: runs.append(1) or run(*args))
    memo.forget_all()
    found = CALLS[call](A)
    memo.forget_all()
    assert runs
    assert [x.stride() for x in found] == [x.stride() for x in expected]
    for one, other in zip(found, expected, strict=True):
        assert_near(one.abs().float(), other.abs(), eps=1000)


def test_a_wide_system_of_full_rank_keeps_its_light_rows(device):
    A = sample("lstsq", 3, 13, device=device, m=9)
    B, weights = A[..., :2].cos(), torch.logspace(0, -12, 9, device=device).unsqueeze(-1)
    found = batchfact.lstsq(weights * A, weights * B, rcond=0).solution
    assert_near(found, torch.linalg.pinv(A.double()) @ B.double(), eps=100)


def buckets():
    """Those with the fullest registers: of a lone thread, and of each way to share columns."""
    singles, doubles = [(16, 6), (64, 4), (24, 24), (64, 64)], [(6, 6), (48, 48)]
    jobs = [("sm_90", size, torch.float32, True) for size in singles]
    jobs += [("sm_90", size, torch.float64, True) for size in doubles]
    jobs += [("sm_90", (64, 64), torch.float32, False), ("sm_86", (64, 64), torch.float64, True)]
    for name, size, dtype, vectors in jobs:
        kernel = plan.by_jacobi(*size, dtype, vectors).kernel
        yield pytest.param(name, kernel, id=f"{name}-{kernel.c_type}")
    for name in ("sm_90", "sm_86"):
        for kernel in (
            wide_gram._KERNEL,
            gram._LEFT_VECTORS,
            gram._VALUES,
            normal._KERNEL,
            normal._SHIFT,
        ):
            yield pytest.param(name, kernel, id=f"{name}-{kernel.c_type}")


@pytest.mark.skipif(ON_GPU, reason="on a GPU, the other tests compile and run them")
@pytest.mark.parametrize(("name", "kernel"), list(buckets()))
def test_kernel_compiles_and_fits(name, kernel):
    from kernels.test_compile import MOST_STACK_BYTES, figure

    log = builds.nvrtc_log(kernel, KNOWN_CARDS[name].architecture)
    assert "warning" not in log
    assert figure("stack frame", log) <= MOST_STACK_BYTES
    assert figure("smem", log) + kernel.dynamic_shared_bytes <= KNOWN_CARDS["sm_86"].shared_bytes


@pytest.mark.parametrize(("m", "n"), [(1200, 70), (70, 300), (200, 200)])
def test_the_reference_of_least_squares_is_right_on_equal_entries(m, n):
    A = torch.ones(1, m, n, dtype=torch.float64)
    B, eps = torch.full_like(A[..., :1], 0.3), torch.finfo(A.dtype).eps
    solution = (torch.full_like(A.mT[..., :1], 0.3 / n), torch.ones(1), B)
    assert CONTRACTS["lstsq"].errors(A, solution, False)["solution"] < 2 * eps
    assert CONTRACTS["pinv"].errors(A, (A.mT / (m * n),), False)["inverse"] < 2 * eps


@pytest.mark.parametrize("n", [64, 97])
def test_the_reference_of_singular_values_is_right_where_they_fit_float32(n):
    A, S = torch.ones(1, n, n, dtype=torch.float64), torch.zeros(1, n, dtype=torch.float64)
    S[0, 0] = n
    assert CONTRACTS["svdvals"].errors(A, (S,), False)["values"] < torch.finfo(A.dtype).eps
