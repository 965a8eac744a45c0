"""A wrong argument raises torch's type of error, and the message names it."""

import pytest
import torch
from checks import assert_same, min_matrix

import batchfact

A = min_matrix(3)
SQUARE = ["cholesky", "cholesky_ex", "eigh", "eigh_ex", "eigvalsh"]
ALL = [*SQUARE, "geqrf", "qr"]


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (A.numpy(), TypeError, "must be Tensor, not ndarray"),
        (A.long(), RuntimeError, "dtype.*torch.int64"),
        (A.to(torch.float8_e5m2), NotImplementedError, "dtype.*torch.float8_e5m2"),
        (A[0], RuntimeError, r"at least 2 dimensions.*\(3,\)"),
        (A.to_sparse(), NotImplementedError, "dense.*sparse"),
    ],
)
def test_wrong_input(name, value, error, words):
    with pytest.raises(error, match=f"batchfact.{name}: .*{words}"):
        getattr(batchfact, name)(value)


@pytest.mark.parametrize("name", SQUARE)
def test_input_that_is_not_square(name):
    with pytest.raises(RuntimeError, match="square matrices, but they are 2 by 3"):
        getattr(batchfact, name)(A[:2])


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        *[(name, {"precision": "high"}, ValueError) for name in ALL],
        ("cholesky", {"upper": 1}, TypeError),
        ("cholesky_ex", {"check_errors": None}, TypeError),
        ("eigh", {"UPLO": "LU"}, RuntimeError),
        ("eigvalsh", {"UPLO": True}, TypeError),
        ("qr", {"mode": "geqrf"}, RuntimeError),
        ("qr", {"mode": None}, TypeError),
        ("qr", {"out": torch.empty(2)}, TypeError),
        ("cholesky", {"out": (torch.empty(0),)}, TypeError),
        ("cholesky", {"out": A.double()}, RuntimeError),
        ("cholesky", {"out": A.to("meta")}, RuntimeError),
        ("cholesky", {"out": A[0].expand(3, 3)}, RuntimeError),
        ("cholesky", {"out": A.clone().requires_grad_()}, RuntimeError),
        ("cholesky_ex", {"out": (torch.empty(0), torch.empty(0))}, RuntimeError),
    ],
)
def test_wrong_option(name, options, error):
    with pytest.raises(error, match=f"batchfact.{name}: .*{next(iter(options))}"):
        getattr(batchfact, name)(A, **options)


@pytest.mark.parametrize(
    ("H", "tau", "words"),
    [
        (A[:2], A[0, :2], "wider than tall"),
        (A, A, "batch dimensions"),
        (A, A[0, 0], "batch dimensions"),
        (A[:, :2], A[0], "3 entries"),
        (A, A[0].double(), "dtype"),
        (A, A[0].to("meta"), "device"),
    ],
)
def test_mismatched_reflectors(H, tau, words):
    with pytest.raises(RuntimeError, match=words):
        batchfact.householder_product(H, tau)


@pytest.mark.parametrize("shape", [(2**31, 1), (2**20, 2**31, 2), (1, 2**31)])
@pytest.mark.parametrize(
    "call",
    [batchfact.qr, batchfact.geqrf, lambda A: batchfact.householder_product(A, A[..., 0, :1])],
)
def test_a_side_past_the_limit_is_refused_before_any_copy(call, shape, any_device):
    with pytest.raises(RuntimeError, match="limit on a side is 2147483647"):
        call(torch.ones((), dtype=torch.float16, device=any_device).expand(shape))


@pytest.mark.parametrize("name", ALL)
def test_out_is_filled_and_returned(name, any_device):
    call, matrix = getattr(batchfact, name), A.to(any_device)
    expected = call(matrix)
    single = isinstance(expected, torch.Tensor)
    expected = (expected,) if single else expected
    for out in ([x.new_empty(0) for x in expected], [x.new_zeros(x.shape) for x in expected]):
        strides = [(x if x.numel() else y).stride() for x, y in zip(out, expected, strict=True)]
        returned = (call(matrix, out=out[0]),) if single else call(matrix, out=out)
        assert all(x is y for x, y in zip(returned, out, strict=True))
        assert [x.stride() for x in out] == strides
        assert_same(out, expected)


def test_out_of_the_wrong_size_is_resized_with_a_warning():
    out = torch.empty(4)
    with pytest.warns(UserWarning, match="resized") as caught:
        batchfact.cholesky(A, out=out)
    assert caught[0].filename == __file__
    assert torch.equal(out, torch.ones(3, 3).tril())


def test_out_may_be_the_input(any_device):
    matrix = A.to(any_device, copy=True)
    batchfact.cholesky(matrix, out=matrix)
    assert torch.equal(matrix.cpu(), torch.ones(3, 3).tril())


def test_geqrf_casts_to_out_as_torch_does():
    out = (torch.empty(0).double(), torch.empty(0).double())
    assert_same(batchfact.geqrf(A, out=out), [x.double() for x in torch.geqrf(A)])


def test_out_may_interleave_but_not_overlap():
    room = torch.zeros(3, 6)
    assert_same(batchfact.qr(A, out=(room[:, :3], room[:, 3:])), batchfact.qr(A))
    with pytest.raises(RuntimeError, match="out share memory"):
        batchfact.qr(A, out=(room[:, :3], room[:, 2:5]))


def test_out_tensors_that_overlap_once_resized_are_refused():
    empty = torch.empty(0)
    with pytest.raises(RuntimeError, match="out share memory"):
        batchfact.qr(A, out=(empty, empty.view(0)))
