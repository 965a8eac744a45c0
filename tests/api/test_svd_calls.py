"""The SVD and the calls that are built on it have torch's arguments, and work with all of torch."""

import math

import pytest
import torch
from checks import assert_near, assert_same, sample
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, vmap

import batchfact
from batchfact._torch import accelerate

SHAPES = [(3, 3), (5, 3), (2, 5)]

# Each gives tensors that do not depend on the signs of singular vectors.
CALLS = {
    "svd": lambda A: tuple(x.abs().square() for x in batchfact.svd(A, False)),
    "svdvals": lambda A: (batchfact.svdvals(A),),
    "polar": lambda A: tuple(batchfact.polar(A)),
    "pinv": lambda A: (batchfact.pinv(A),),
    "lstsq": lambda A: (batchfact.lstsq(A, A[..., :2].sin()).solution,),
    "gels": lambda A: (batchfact.lstsq(A, A[..., :2].sin(), driver="gels").solution,),
}
BOTH_MODES = {"check_forward_ad": True, "check_batched_grad": True, "fast_mode": True}


def doubles(m, n, device, family="dense"):
    return sample("svd", 2, n, torch.float64, device, family, m)


def loss_of(name):
    return lambda A: sum(x.sin().sum() for x in CALLS[name](A))


def gradient(loss, A):
    A = A.detach().requires_grad_()
    return torch.autograd.grad(loss(A), A)[0]


@pytest.mark.parametrize(("m", "n"), SHAPES)
@pytest.mark.parametrize("name", CALLS)
def test_derivatives_of_first_and_second_order(name, m, n, device):
    A = doubles(m, n, device).requires_grad_()
    assert gradcheck(CALLS[name], A, **BOTH_MODES)
    assert gradgradcheck(CALLS[name], A, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("name", CALLS)
def test_transforms_and_the_compiler_agree(name, device):
    A, loss = doubles(5, 3, device), loss_of(name)
    expected = gradient(loss, A)
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    for found in (vmap(grad(loss))(A), jacfwd(loss)(A), gradient(compiled, A)):
        torch.testing.assert_close(found, expected)
    torch.compiler.reset()
    second = jacrev(jacrev(loss))(A[0])
    for found in (hessian(loss)(A[0]), jacfwd(jacfwd(loss))(A[0])):
        torch.testing.assert_close(found, second)


@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_polar_has_derivatives_at_equal_singular_values(m, n, device):
    A = doubles(m, n, device, "rotation").requires_grad_()
    assert gradcheck(CALLS["polar"], A, **BOTH_MODES)
    assert gradgradcheck(CALLS["polar"], A, check_fwd_over_rev=True, fast_mode=True)


def test_the_nearest_rotation_has_derivatives_at_a_reflection_and_at_a_flat_matrix(device):
    A = torch.tensor([[3.0, 2, -1], [3, 3, 0]], dtype=torch.float64, device=device).diag_embed()
    assert gradcheck(lambda A: batchfact.polar(A, special=True), A.requires_grad_(), **BOTH_MODES)


@pytest.mark.parametrize("n", [2, 3, 13, 66])
def test_special_polar_is_the_nearest_rotation(n, any_device):
    A = sample("svd", 2, n, device=any_device).repeat(2, 1, 1)
    A[2:, 0] *= -1
    U, H = batchfact.polar(A, special=True)
    S = torch.linalg.svdvals(A.double())
    S[:, -1] *= torch.linalg.det(A.double()).sign()
    assert_near(torch.linalg.det(U.double()).float(), 1, eps=300)
    assert_near(U @ H, A, eps=100)
    assert_near((U * A).sum((-2, -1)), S.sum(-1), eps=100)
    assert torch.equal(H, H.mT)


def test_a_second_derivative_at_equal_values_is_nan_and_not_wrong(device):
    for second in (hessian, lambda f: jacrev(jacrev(f)), lambda f: jacfwd(jacfwd(f))):
        found = second(lambda A: batchfact.svdvals(A).square().sum())(torch.eye(2, device=device))
        assert found.isnan().all()


def test_vectors_that_are_not_used_may_have_equal_values(device):
    A = torch.eye(5, 3, device=device) * torch.tensor([2.0, 0, 0], device=device)
    assert gradient(lambda A: batchfact.svd(A, False).U[:, 0].sum(), A).isfinite().all()


@pytest.mark.parametrize("scale", [1e30, 1e-30])
@pytest.mark.parametrize(("m", "n"), SHAPES[1:])
def test_gradients_square_no_singular_value(m, n, scale, device):
    A, b = sample("svd", 1, n, device=device, m=m)[0], torch.arange(m, device=device).cos()
    for loss in (
        lambda A, scale: batchfact.svd(A, False).U.pow(4).sum(),
        lambda A, scale: batchfact.polar(A).U.sum(),
        lambda A, scale: batchfact.lstsq(A, b * scale).solution.sum(),
        lambda A, scale: (batchfact.pinv(A) * scale).sum(),
    ):
        assert_near(grad(loss)(A * scale, scale) * scale, grad(loss)(A, 1.0), eps=100)


@pytest.mark.parametrize(("m", "n"), [(5, 3), (9, 13), (70, 9)])
def test_least_norm_at_low_rank_and_its_derivative(m, n, any_device):
    left, right = doubles(m, 2, any_device), doubles(2, n, any_device)
    for sides in (1, 10):
        B = doubles(m, sides, any_device).cos()
        found = batchfact.lstsq(left @ right, B, driver="gelsd")
        expected = torch.linalg.lstsq((left @ right).cpu(), B.cpu(), driver="gelsd")
        torch.testing.assert_close([x.cpu() for x in found], list(expected))
    inputs = [x.requires_grad_() for x in (left, right, B)]
    assert gradcheck(lambda x, y, B: batchfact.lstsq(x @ y, B).solution, inputs, **BOTH_MODES)


@pytest.mark.parametrize(("m", "n"), [(5, 3), (70, 9), (80, 66)])
def test_nan_in_a_right_hand_side_stays_in_its_matrix(m, n, device):
    A, b = sample("svd", 2, n, device=device, m=m), torch.ones(2, m, device=device)
    expected = batchfact.lstsq(A, b).solution
    b[0, 1] = math.nan
    X, _, ranks, _ = batchfact.lstsq(A, b)
    assert X[0].isnan().all()
    assert torch.equal(X[1], expected[1])
    assert ranks.tolist() == [n, n]


@pytest.mark.parametrize("name", ["pinv", "matrix_rank"])
def test_tolerances_mean_what_they_do_in_torch(name, device):
    A = doubles(5, 3, device) * torch.tensor([1, 1e-3, 1e-17], device=device)
    each = torch.tensor([0.1, 0.0], dtype=torch.float64, device=device)
    for args, options in (
        ((), {}),
        ((0.1,), {}),
        ((each + 1e-9,), {}),
        ((), {"atol": 0.1}),
        ((), {"atol": each}),
        ((), {"atol": each + 1e-9, "rtol": each.flip(0)}),
        ((), {"rtol": torch.tensor(1e-2, device=device)}),
    ):
        ours, theirs = (getattr(x, name)(A, *args, **options) for x in (batchfact, torch.linalg))
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("name", CALLS)
def test_complex_half_and_empty_input(name, device):
    A = sample("svd", 2, 3, device=device, m=5)
    assert {x.dtype for x in CALLS[name](A.half())} == {torch.float32}
    for shape in ((0, 5, 3), (2, 0, 3), (2, 5, 0)):
        assert gradient(loss_of(name), A.new_zeros(shape)).shape == shape
    for Z in (torch.complex(A, A.cos()).cdouble(), torch.complex(A, A.cos()).cdouble().mT):
        assert gradcheck(CALLS[name], Z.requires_grad_(), fast_mode=True)


def test_complex_results(device):
    A = torch.complex(doubles(5, 3, device), doubles(5, 3, device).cos())
    for Z in (A, A.mT):
        U, H = batchfact.polar(Z)
        B, inverse = Z[..., :2].sin(), torch.linalg.pinv(Z)
        torch.testing.assert_close((U @ H, H.mH, batchfact.pinv(Z)), (Z, H, inverse))
        for driver in (None, "gels"):
            torch.testing.assert_close(batchfact.lstsq(Z, B, driver=driver).solution, inverse @ B)


@pytest.mark.parametrize("name", ["svd", "svdvals", "polar", "pinv", "matrix_rank", "lstsq"])
def test_lists_and_bad_matrices(name, device):
    call, sizes = getattr(batchfact, name), ((5, 3), (3, 3), (5, 3))
    matrices = [sample("svd", 1, n, device=device, m=m)[0] + i for i, (m, n) in enumerate(sizes)]
    items = [(A, A[:, :2].cos()) if name == "lstsq" else (A,) for A in matrices]
    found = batchfact.foreach(call, items)
    torch.testing.assert_close(found, [call(*item) for item in items], rtol=0, atol=0)
    matrices[2][1, 1] = math.inf
    with pytest.raises(torch.linalg.LinAlgError, match=r"matrices\[2\].*NaN or Inf"):
        batchfact.foreach(call, items)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda A: batchfact.svd(A[0]), RuntimeError, "at least 2 dimensions"),
        (lambda A: batchfact.svd(A, 1), TypeError, "full_matrices"),
        (lambda A: batchfact.svd(A, driver="gesvd"), RuntimeError, "only supported on CUDA"),
        (lambda A: batchfact.polar(A, special=True), RuntimeError, "square"),
        (lambda A: batchfact.polar(A[:3].cfloat(), special=True), NotImplementedError, "real"),
        (lambda A: batchfact.pinv(A, hermitian=True), RuntimeError, "square"),
        (lambda A: batchfact.pinv(A, 0.1, atol=0.1), TypeError, "neither"),
        (lambda A: batchfact.matrix_rank(A, rtol="a"), TypeError, "real number"),
        (lambda A: batchfact.lstsq(A, A.mT), RuntimeError, "has 3 rows"),
        (lambda A: batchfact.lstsq(A, A[None]), RuntimeError, "neither"),
        (lambda A: batchfact.lstsq(A, A.double()), RuntimeError, "dtype"),
        (lambda A: batchfact.lstsq(A, A, driver="qr"), RuntimeError, "driver"),
    ],
)
def test_wrong_arguments(call, kind, words):
    with pytest.raises(kind, match=words):
        call(torch.ones(5, 3))


def test_out(device):
    A = sample("svd", 2, 3, device=device, m=5)
    for call in (batchfact.svd, batchfact.svd_ex, lambda A, **out: batchfact.lstsq(A, A, **out)):
        out = [x.new_empty(0) for x in call(A)]
        assert call(A, out=out)[0] is out[0]
        assert_same(out, call(A))


@pytest.fixture
def accelerating(device, monkeypatch):
    monkeypatch.setattr(accelerate, "_DISPATCH_KEY", device.type.upper())
    return batchfact.accelerate


def low_rank_product(function):
    def product(A):
        torch.manual_seed(0)
        U, S, V = function(A, q=3)
        return U * S.unsqueeze(-2) @ V.mT

    return product


OF_TORCH = {
    "svd": lambda A: torch.linalg.svd(A).Vh.square(),
    "svdvals": torch.linalg.svdvals,
    "pinv": torch.linalg.pinv,
    "matrix_rank": torch.linalg.matrix_rank,
    "lstsq": lambda A: torch.cat(
        [x.flatten() for x in torch.linalg.lstsq(A, A.sin(), driver="gels")]
    ),
    "cond": torch.linalg.cond,
    "2-norm": lambda A: torch.linalg.matrix_norm(A, 2),
    "nuclear norm": lambda A: torch.linalg.norm(A, "nuc", (-2, -1)),
    "torch.svd": lambda A: torch.svd(A).V.square(),
    "svd_lowrank": low_rank_product(torch.svd_lowrank),
    "pca_lowrank": low_rank_product(torch.pca_lowrank),
}


@pytest.mark.parametrize("name", OF_TORCH)
def test_accelerate_reaches_it_and_its_gradient(name, accelerating, device):
    A, function = doubles(5, 3, device), OF_TORCH[name]

    def results():
        if name == "matrix_rank":
            return function(A)
        return function(A), gradient(lambda A: function(A).sin().sum(), A)

    expected = results()
    with accelerating() as handle:
        torch.testing.assert_close(results(), expected)
    assert {call.name for call in handle.taken} & {"svd", "svdvals", "lstsq"}
    assert not handle.passed


@pytest.mark.parametrize("name", [name for name in OF_TORCH if name != "matrix_rank"])
def test_accelerate_passes_nan_on_and_does_not_raise(name, accelerating, device):
    A = doubles(5, 3, device)[0]
    A[1, 1] = math.nan
    with accelerating():
        assert OF_TORCH[name](A).isnan().all()


def test_torchs_gradient_of_the_leading_vectors_is_finite_at_low_rank(accelerating, dtype, device):
    A = sample("svd", 1, 66, dtype, device, "low-rank", 72)
    with accelerating():
        found = gradient(lambda A: torch.linalg.svd(A, False).U[..., :3].pow(4).sum(), A)
    assert found.isfinite().all()


def test_the_route_through_torch_retries_what_does_not_converge(monkeypatch):
    A, svd = sample("svd", 2, 3, m=5), torch.linalg.svd

    def fails_in_float32(A, **options):
        if A.dtype == torch.float32:
            raise torch.linalg.LinAlgError("it failed to converge")
        return svd(A, **options)

    monkeypatch.setattr(torch.linalg, "svd", fails_in_float32)
    U, S, Vh = batchfact.svd(A, False)
    assert_near(U * S.unsqueeze(-2) @ Vh, A)


def test_accelerate_delivers_to_out(accelerating, device):
    A = doubles(5, 3, device)
    out, values = [A.new_empty(0) for _ in range(3)], A.new_empty(0)
    with accelerating() as handle:
        torch.linalg.svd(A, out=out)
        torch.linalg.svdvals(A, out=values)
    assert_same((*out, values), (*batchfact.svd(A), batchfact.svdvals(A)))
    assert handle.taken.total() == 2


def test_accelerate_leaves_named_drivers_to_torch(accelerating, device):
    A = doubles(5, 3, device)
    with accelerating() as handle:
        if device.type == "cuda":
            torch.linalg.svd(A, driver="gesvd")
            with pytest.raises(RuntimeError, match="gels"):
                torch.linalg.lstsq(A, A, driver="gelsd")
        else:
            torch.linalg.lstsq(A, A, driver="gelsd")
    assert handle.passed
    assert not handle.taken
