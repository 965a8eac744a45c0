"""A bad matrix is reported, and the rest of its batch keeps the very same bits."""

import math

import pytest
import torch
from checks import ORDERS, assert_same, sample

import batchfact

SIZES = [*ORDERS, 130]
NOT_FINITE = [math.nan, math.inf, -math.inf]
GOOD = [0, 2]


def places(n):
    return [(0, 0), (n // 2, 0), (n // 2, n // 2), (n - 1, n - 2), (n - 1, n - 1)]


def spoiled(A, place, value, upper=False):
    A = A.clone()
    A[1][place[::-1] if upper else place] = value
    return A


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("n", SIZES)
def test_cholesky_names_the_first_bad_minor(n, upper, dtype, any_device):
    A = sample("cholesky", 3, n, dtype, any_device)
    clean = batchfact.cholesky(A, upper=upper)
    for place in places(n):
        for value in [*NOT_FINITE, -1e4]:
            L, info = batchfact.cholesky_ex(spoiled(A, place, value, upper), upper=upper)
            assert info.tolist() == [0, place[0] + 1, 0], (place, value)
            assert_same([L[GOOD]], [clean[GOOD]])
            assert not 0 < L[1, place[0], place[0]] < math.inf


@pytest.mark.parametrize("n", SIZES)
def test_eigh_gives_nan_and_says_so(n, dtype, any_device):
    A = sample("eigh", 3, n, dtype, any_device)
    clean = batchfact.eigh(A)
    for place, value in zip(places(n), NOT_FINITE * 2, strict=False):
        w, V, info = batchfact.eigh_ex(spoiled(A, place, value))
        assert info.tolist() == [0, 1, 0]
        assert w[1].isnan().all()
        assert V[1].isnan().all()
        assert_same((w[GOOD], V[GOOD]), [x[GOOD] for x in clean])


@pytest.mark.parametrize("n", SIZES)
def test_qr_passes_nan_on(n, dtype, any_device):
    A = sample("qr", 3, n, dtype, any_device)
    clean = batchfact.qr(A)
    for place, value in zip(places(n), NOT_FINITE * 2, strict=False):
        Q, R = batchfact.qr(spoiled(A, place, value))
        assert not R[1].isfinite().all()
        assert_same((Q[GOOD], R[GOOD]), [x[GOOD] for x in clean])


@pytest.mark.parametrize("call", [batchfact.cholesky_ex, batchfact.eigh_ex])
def test_check_errors_raises_with_the_flat_batch_index(call, any_device):
    A = sample("cholesky", 6, 3, device=any_device).view(2, 3, 3, 3)
    assert not call(A, check_errors=True).info.any()
    A[1, 1, 2, 2] = math.nan
    with pytest.raises(torch.linalg.LinAlgError, match=r"\(Batch element 4\)"):
        call(A, check_errors=True)
