"""The route "bidiagonal" of the SVD: its divide and conquer, and what it leaves to Jacobi."""

import math

import builds
import pytest
import torch
from checks import ON_GPU, assert_same, sample
from emulator import H100
from kernels.test_compile import MOST_STACK_BYTES, figure

import batchfact
from batchfact._linalg.svd import plan
from batchfact._linalg.svd.bidiagonal import launches
from batchfact._linalg.svd.on_chip import jacobi
from batchfact._runtime import backend, memo
from batchfact._runtime.card import KNOWN_CARDS
from batchfact._verify.registry import CONTRACTS


def hard_bidiagonals(batch, n, dtype):
    """Close poles, weights near the least, zeros, and entries of every size side by side."""
    eps, generator = torch.finfo(dtype).eps, torch.Generator().manual_seed(0)

    def uniform(count=n):
        return torch.rand(batch, count, generator=generator, dtype=torch.float64)

    steps, ones = torch.arange(n), torch.ones(batch, n)
    falling = eps ** (3 * uniform(1) * steps / n)
    for diagonal, couplings in (
        (eps ** (2 * uniform()), eps ** (2 * uniform())),
        (ones, ones * eps ** (1.3 * uniform(1))),
        (1 + eps * (8 * uniform()).round(), eps ** (1.3 * uniform())),
        (uniform() < uniform(1), uniform() < 0.95),
        ((steps % 11 - 5) * ones, torch.where(steps % 11 == 10, eps ** uniform(1), 1)),
        (falling, falling),
        (falling.flip(-1), falling.flip(-1)),
    ):
        signed = diagonal * (uniform() - 0.5).sign()
        yield (signed.diag_embed() + couplings[:, 1:].diag_embed(1)).to(dtype)


@pytest.mark.parametrize(
    ("batch", "n"), [(2000, 17), (50, 61), (20, 127), (9, 159)] if ON_GPU else [(40, 17)]
)
def test_divide_and_conquer_needs_no_help(batch, n, dtype, device):
    if not (bucket := plan.bidiagonal_bucket(n, n, dtype, True, backend.of(device).card)):
        pytest.skip("it does not fit in this card's shared memory")
    for B in hard_bidiagonals(batch, n, dtype):
        A = B.to(device)
        *factors, info = launches.prepare(bucket, None, A.shape, A.stride(), device)(A)
        assert not info.any()
        assert CONTRACTS["svd"].judge(A, factors, "full").holds


@pytest.mark.parametrize(("m", "n"), [(17, 21), (40, 40)])
def test_only_matrices_with_a_small_row_or_column_get_the_bits_of_jacobi(m, n, device):
    A = sample("svd", 6, n, device=device, m=m)
    A[1, -1] *= 1e-4
    A[2, :, 3] *= 1e-4
    A[4, :, -1] = 0
    A[5, :, 0] *= 0.1
    route = plan.by_jacobi(m, n, A.dtype, True)
    expected = jacobi.prepare(route, A.shape, A.stride(), A.dtype, device, True)(A)
    found = batchfact.svd_ex(A, full_matrices=False)
    assert batchfact.explain("svd", A).route == "bidiagonal"
    assert_same([x[[1, 2, 4]] for x in found], [x[[1, 2, 4]] for x in expected])
    assert not any(torch.equal(found[0][i], expected[0][i]) for i in (0, 3, 5))


def test_every_family_with_no_jacobi_behind_it(device):
    contract = CONTRACTS["svd"]
    for family in contract.families.names:
        A = sample("svd", 1, 72, device=device, family=family, m=66)
        assert contract.judge(A, batchfact.svd(A, False), "full").holds, family


@pytest.mark.parametrize("job", ["reduced", "values"])
def test_nan_and_inf_with_no_jacobi_behind_it(job, device):
    A = sample("svd", 3, 72, device=device, m=66)
    expected = torch.ops.batchfact.svd(A, job)[1]
    A[0, -1, 0], A[2, 0, -1] = math.nan, -math.inf
    U, S, Vh, info = torch.ops.batchfact.svd(A, job)
    assert info.tolist() == [1, 0, 1]
    assert torch.equal(S[1], expected[1])
    assert all(x[::2].isnan().all() for x in (U, S, Vh))


@pytest.mark.parametrize("call", ["pinv", "polar"])
def test_a_large_batch_of_what_is_made_of_the_factors(call, device, monkeypatch):
    A, contract = sample(call, 3, 40, device=device, family="low-rank"), CONTRACTS[call]
    assert batchfact.explain(call, A).route == "warp"
    monkeypatch.setattr(plan, "FEWEST_BYTES_FOR_PRODUCTS", A.nbytes)
    memo.forget_all()
    route, results = batchfact.explain(call, A).route, contract.ours(A, "full")
    memo.forget_all()
    assert route == "bidiagonal"
    assert contract.judge(A, results, "full").holds


def fullest():
    """Those with the most registers and shared memory of each card."""
    jobs = [("sm_90", 32, 32, torch.float64)]
    jobs += [("sm_90", 64, 64, torch.complex64), ("sm_90", 128, 128, torch.float64)]
    jobs += [("sm_86", 128, 128, torch.float32), ("sm_86", 48, 48, torch.complex128)]
    jobs += [("sm_90", 160, 160, torch.float32)]
    for name, m, n, dtype in jobs:
        bucket = plan.bidiagonal_bucket(m, n, dtype, True, KNOWN_CARDS[name])
        for kernel, _ in bucket.stages():
            yield pytest.param(name, bucket, kernel, id=f"{name}-{kernel.c_type}")


@pytest.mark.skipif(ON_GPU, reason="on a GPU, the other tests compile and run them")
@pytest.mark.parametrize(("name", "bucket", "kernel"), list(fullest()))
def test_kernel_compiles_and_fits(name, bucket, kernel):
    log = builds.nvrtc_log(kernel, KNOWN_CARDS[name].architecture)
    assert "warning" not in log
    assert figure("stack frame", log) <= MOST_STACK_BYTES
    assert figure("smem", log) + kernel.dynamic_shared_bytes <= KNOWN_CARDS[name].shared_bytes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_long_columns_leave_jacobi_sooner_or_spread_over_more_threads(dtype):
    def way(count, m, n):
        return plan.plan(count, m, n, dtype, True, H100)

    assert way(9, 12, 12).kernel
    assert way(9, 16, 8).kernel
    assert way(9, 13, 9).name == way(9, 9, 13).name == "bidiagonal"
    few, many = (way(H100.multiprocessors + more, 48, 8) for more in (0, 1))
    assert many.matrices_per_block == 2 * few.matrices_per_block
