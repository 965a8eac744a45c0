"""Any batch dimensions and strides give the same bits, in torch's layout."""

import math

import pytest
import torch
from checks import CALLS, ORDERS, assert_same, sample

import batchfact


def inside_nan(A):
    """A strided, misaligned view whose surroundings would spoil any result that read them."""
    room = A.new_full([2 * size + 1 for size in A.shape], math.nan)
    return room[(slice(1, None, 2),) * A.ndim].copy_(A)


def stored_as(A, order):
    return A.permute(order).contiguous().permute([order.index(i) for i in range(A.ndim)])


def views(A):
    """Tensors equal to A, which has two batch dimensions."""
    yield inside_nan(A)
    yield from (stored_as(A, order) for order in ([0, 1, 3, 2], [1, 0, 2, 3], [2, 3, 0, 1]))
    yield torch.cat([A.new_zeros(1), A.flatten()])[1:].view(A.shape)


@pytest.mark.parametrize("n", ORDERS)
@pytest.mark.parametrize("call", CALLS)
def test_strides_change_nothing(call, n, device):
    A = sample(call, 6, n, device=device).view(2, 3, n, n)
    expected = CALLS[call](A)
    for view in views(A):
        assert_same(CALLS[call](view), expected)
        assert torch.equal(view, A)
    assert_same(CALLS[call](A[1, 2]), [x[1, 2] for x in expected])
    assert_same(CALLS[call](A[:, :1].expand_as(A)), [x[:, :1].expand_as(x) for x in expected])


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("levels", [4, 6])
def test_many_batch_dimensions_that_do_not_merge(call, levels, device):
    A = sample(call, 2**levels, 3, device=device).view(*[2] * levels, 3, 3)
    assert_same(CALLS[call](inside_nan(A)), CALLS[call](A))


@pytest.mark.parametrize(("m", "n"), [(5, 3), (40, 9)])
def test_householder_product_takes_strided_tau(m, n, device):
    H, tau = batchfact.geqrf(sample("qr", 32, n, device=device, m=m).view(2, 2, 2, 2, 2, m, n))
    Q = batchfact.householder_product(H, tau)
    assert torch.equal(batchfact.householder_product(inside_nan(H), inside_nan(tau)), Q)
    assert torch.equal(batchfact.householder_product(H[0, 0], inside_nan(tau[0, 0])), Q[0, 0])


@pytest.mark.parametrize("n", [*ORDERS, 130])
def test_only_the_named_triangle_is_read(n, any_device):
    A = sample("cholesky", 2, n, device=any_device)
    lower = A + torch.full_like(A, math.nan).triu(1)
    upper = lower.mT.contiguous()
    assert_same(batchfact.cholesky_ex(lower), batchfact.cholesky_ex(A))
    assert_same(batchfact.cholesky_ex(upper, upper=True), batchfact.cholesky_ex(A, upper=True))
    torch.testing.assert_close(batchfact.cholesky(upper, upper=True).mT, batchfact.cholesky(A))
    assert_same(batchfact.eigh(lower), batchfact.eigh(A))
    assert_same(batchfact.eigh(upper, "U"), batchfact.eigh(A, "U"))
    assert torch.equal(batchfact.eigvalsh(upper, UPLO="u"), batchfact.eigvalsh(A, "U"))


def described(results):
    tensors = results if isinstance(results, tuple) else (results,)
    return type(results), [(x.shape, x.dtype, x.stride() if x.numel() else None) for x in tensors]


@pytest.mark.parametrize("n", [0, 1, 3, 13])
@pytest.mark.parametrize("batch", [(), (1,), (2, 3), (0,), (2, 0)])
def test_results_have_torchs_types_shapes_and_strides(batch, n, any_device):
    A = torch.eye(n).repeat(*batch, 1, 1)
    calls = [(name, ()) for name in ("cholesky", "cholesky_ex", "eigh", "eigvalsh", "geqrf")]
    calls += [("qr", (mode,)) for mode in ("reduced", "complete", "r")]
    for name, options in calls:
        theirs = getattr(torch if name == "geqrf" else torch.linalg, name)(A, *options)
        ours = getattr(batchfact, name)(A.to(any_device), *options)
        assert described(ours) == described(theirs), name
    w, V, info = batchfact.eigh_ex(A.to(any_device))
    assert (w.shape, V.shape, info.shape) == ((*batch, n), A.shape, batch)
    assert info.dtype == torch.int32
