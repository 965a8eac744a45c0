"""Under `accelerate`, torch's own calls reach our kernels and otherwise behave as before."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from checks import ON_GPU, assert_same, sample
from torch.autograd import forward_ad

import batchfact
from batchfact._linalg.cholesky import plan
from batchfact._runtime import alarm
from batchfact._torch import accelerate as _accelerate


@pytest.fixture
def A(device, monkeypatch):
    monkeypatch.setattr(_accelerate, "_DISPATCH_KEY", device.type.upper())
    yield sample("cholesky", 3, 13, device=device)
    assert not _accelerate._libraries


def names(calls):
    return sorted(call.name for call in calls)


def as_tuple(results):
    return (results,) if torch.is_tensor(results) else tuple(results)


CALLS = {
    "cholesky": lambda A: ((A,), {"upper": True}),
    "cholesky_ex": lambda A: ((A,), {}),
    "qr": lambda A: ((A[..., :9], "complete"), {}),
    "geqrf": lambda A: ((A,), {}),
    "householder_product": lambda A: ((A, A[:, 0, :5]), {}),
    "eigh": lambda A: ((A, "U"), {}),
    "eigvalsh": lambda A: ((A,), {}),
    "solve_triangular": lambda A: ((A[0], A[:, :4]), {"upper": False, "left": False}),
    "cholesky_solve": lambda A: ((A[..., :2], A, True), {}),
    "cholesky_inverse": lambda A: ((A,), {}),
}


@pytest.mark.parametrize("name", CALLS)
def test_torchs_call_gives_our_bits_in_its_own_layout(name, A):
    theirs = getattr(torch if name == "geqrf" else torch.linalg, name, None) or getattr(torch, name)
    args, options = CALLS[name](A)
    before, ours = (as_tuple(f(*args, **options)) for f in (theirs, getattr(batchfact, name)))
    out = [x.new_empty(0) for x in before]
    with batchfact.accelerate() as handle:
        results = as_tuple(theirs(*args, **options))
        theirs(*args, **options, out=out if len(out) > 1 else out[0])
    assert_same(results, ours)
    assert_same(out, ours)
    assert [x.stride() for x in results] == [x.stride() for x in before]
    assert names(handle.taken.elements()) == [name.removesuffix("_ex")] * 2
    assert not handle.passed
    assert_same(as_tuple(theirs(*args, **options)), before)


def test_a_library_and_its_backward_pass_are_reached(A):
    def gradient():
        covariance = A.double().requires_grad_()
        normal = torch.distributions.MultivariateNormal(covariance[:, 0], covariance)
        likelihood = normal.log_prob(covariance[:, 1].detach()).sum()
        before = sum(handle.taken.total() for handle in _accelerate._active)
        return torch.autograd.grad(likelihood, covariance)[0], before

    expected, _ = gradient()
    with batchfact.accelerate() as handle:
        actual, in_forward = gradient()
    torch.testing.assert_close(actual, expected)
    assert 0 < in_forward < handle.taken.total()
    assert "took" in str(handle)
    assert "cholesky (3, 13, 13) torch.float64" in str(handle)


@pytest.mark.parametrize(
    "function", [torch.linalg.cholesky, torch.linalg.eigvalsh, torch.cholesky_inverse]
)
def test_forward_mode_stays_torchs(function, A):
    def tangent():
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(
                function(forward_ad.make_dual(A.double(), A.double().cos()))
            ).tangent

    expected = tangent()
    with batchfact.accelerate() as handle:
        torch.testing.assert_close(tangent(), expected)
    assert handle.taken


def test_what_is_not_covered_is_passed_on_with_the_reason(A):
    inputs = (sample("cholesky", 2, 65, torch.complex64, A.device), A[:0])
    expected = [torch.linalg.cholesky(x) for x in inputs]
    with batchfact.accelerate() as handle:
        assert_same([torch.linalg.cholesky(x) for x in inputs], expected)
        assert_same([batchfact.cholesky(inputs[0])], expected[:1])
    assert ["complex64" in call.why or "empty" in call.why for call in handle.passed] == [True] * 2


@pytest.mark.parametrize(
    "misuse",
    [
        lambda A: torch.linalg.cholesky(A[..., :2]),
        lambda A: torch.linalg.cholesky(A.half()),
        lambda A: torch.linalg.eigh(A, "X"),
        lambda A: torch.linalg.qr(A, "raw"),
        lambda A: torch.linalg.qr(A[0, 0]),
        lambda A: torch.linalg.householder_product(A, A),
        lambda A: torch.linalg.householder_product(A, A[:, 0].half()),
        lambda A: torch.linalg.solve_triangular(A, A[:, :2], upper=True),
        lambda A: torch.cholesky_solve(A.half(), A),
        lambda A: torch.linalg.cholesky(-A),
        lambda A: torch.linalg.cholesky(A, out=A.int()),
        lambda A: torch.linalg.cholesky_ex(A, out=(A.clone(), A.clone())),
    ],
)
def test_errors_stay_torchs(misuse, A):
    with pytest.raises(RuntimeError) as before:
        misuse(A)
    with batchfact.accelerate(), pytest.raises(before.type) as during:
        misuse(A)
    assert str(during.value).splitlines()[0] == str(before.value).splitlines()[0]


def test_accelerations_nest_end_in_any_order_and_outlive_their_handles(A, monkeypatch):
    monkeypatch.setattr(plan, "SMALLEST_FOR_HALF", 0)
    large = sample("cholesky", 1, 131, device=A.device)
    full, fast = (batchfact.cholesky(large, precision=each) for each in ("full", "fast"))
    assert not torch.equal(full, fast)
    outer = batchfact.accelerate()
    with batchfact.accelerate("fast") as inner:
        assert torch.equal(torch.linalg.cholesky(large), fast)
    assert torch.equal(torch.linalg.cholesky(large), full)
    assert (outer.taken.total(), inner.taken.total()) == (2, 1)

    batchfact.accelerate("fast")
    outer.undo()
    outer.undo()
    gc.collect()
    with ThreadPoolExecutor(1) as thread:
        assert torch.equal(thread.submit(torch.linalg.cholesky, large).result(), fast)
    _accelerate._active[0].undo()


def test_transforms_and_compiled_code_are_reached(A):
    with batchfact.accelerate() as handle:
        assert torch.equal(torch.vmap(torch.linalg.cholesky)(A), batchfact.cholesky(A))
        assert torch.equal(
            torch.compile(lambda x: torch.linalg.cholesky(x))(A), batchfact.cholesky(A)
        )
    assert handle.taken.total() == 2


@pytest.mark.skipif(ON_GPU, reason="this is about machines with no GPU")
def test_without_a_gpu_it_changes_nothing():
    with batchfact.accelerate() as handle:
        torch.linalg.cholesky(torch.eye(2))
    assert str(handle) == "no calls"
    with pytest.raises(ValueError, match="precision"):
        batchfact.accelerate("half")


@pytest.mark.parametrize("upper", [False, True])
def test_a_large_cholesky_has_our_gradient_unless_it_is_skipped(upper, A):
    large = sample("cholesky", 2, 64, torch.float64, A.device).requires_grad_()
    G = large.detach().cos()

    def derivatives(linalg):
        L = linalg.cholesky(large, upper=upper)
        (once,) = torch.autograd.grad(L, large, G, retain_graph=True)
        (first,) = torch.autograd.grad(L, large, G, create_graph=True)
        with forward_ad.dual_level():
            dual = linalg.cholesky(forward_ad.make_dual(large.detach(), G), upper=upper)
            tangent = forward_ad.unpack_dual(dual).tangent
        mapped = torch.func.grad(lambda x: linalg.cholesky(x, upper=upper).mul(G).sum())(large)
        return once, torch.autograd.grad(first, large, G)[0], tangent, mapped

    def node():
        return type(torch.linalg.cholesky(large).grad_fn).__name__

    expected = derivatives(torch.linalg)
    with batchfact.accelerate() as handle:
        actual = derivatives(torch.linalg)
        with pytest.raises(torch.linalg.LinAlgError, match=r"^linalg\.cholesky: \(Batch element 0"):
            torch.linalg.cholesky(-large)
        with batchfact.accelerate(skip="solve_triangular"):
            assert node() == "LinalgCholeskyExBackward0"
        assert node() == "CholeskyBackward"
    torch.testing.assert_close(actual, expected)
    assert torch.equal(actual[0], derivatives(batchfact)[0])
    assert names(handle.taken).count("cholesky") == 1


@pytest.mark.parametrize(
    "system",
    [
        lambda A: ((A, A[..., :2]), {}),
        lambda A: ((A, A[:, 0]), {}),
        lambda A: ((A[0], A[0, 0]), {}),
        lambda A: ((A[0], A), {}),
        lambda A: ((A, A[:, :2]), {"left": False}),
        lambda A: (((A + 0.1j * A.tril()).mH, (1j * A).conj()), {}),
    ],
)
def test_a_solve_with_no_derivative_keeps_torchs_layout_and_error(system, A):
    (M, B), options = system(A)

    def outcomes():
        with pytest.raises(torch.linalg.LinAlgError) as error:
            torch.linalg.solve(0 * M, B, **options)
        return torch.linalg.solve(M, B, **options), str(error.value)

    expected, message = outcomes()
    with batchfact.accelerate() as handle:
        X, ours = outcomes()
    assert (X.stride(), ours) == (expected.stride(), message)
    assert_same([X], [batchfact.solve(M, B, **options)])
    assert names(handle.taken.elements()) == ["solve"] * 2


@pytest.mark.parametrize(
    "view", [lambda A: A, lambda A: A[0].mT, lambda A: (A + 1j * A.flip(-1)).conj()]
)
def test_a_slogdet_with_no_derivative_is_ours(view, A):
    expected = torch.linalg.slogdet(view(A))
    with batchfact.accelerate() as handle:
        found = torch.linalg.slogdet(view(A))
    assert type(found) is type(expected)
    assert_same(found, batchfact.slogdet(view(A)))
    torch.testing.assert_close(found, expected)
    assert names(handle.taken.elements()) == ["slogdet"]


def test_the_operators_that_have_shortcuts_can_still_be_traced(A):
    class Model(torch.nn.Module):
        def forward(self, x):
            scale = torch.linalg.slogdet(x).logabsdet[..., None, None]
            return torch.linalg.solve(torch.linalg.cholesky(x), x) / scale

    large = sample("cholesky", 2, 64, torch.float64, A.device)

    def outcomes():
        x = large.clone().requires_grad_()
        compiled = torch.compile(Model(), backend="aot_eager", fullgraph=True)
        exported = torch.export.export(Model(), (large,)).run_decompositions().module()
        with torch.inference_mode():
            inferred = Model()(large.clone())
        gradient = torch.autograd.grad(compiled(x).sum(), x)[0]
        return gradient, exported(large), inferred, torch.vmap(Model())(large)

    with batchfact.accelerate():
        actual = outcomes()
    torch.testing.assert_close(actual, outcomes())


def test_a_call_that_is_passed_on_is_torchs_all_the_way_down(A):
    expected = torch.linalg.inv(A), torch.linalg.solve(A, A)
    with batchfact.accelerate(skip=("inv", "solve")) as handle:
        assert_same((torch.linalg.inv(A), torch.linalg.solve(A, A)), expected)
    assert (names(handle.passed), handle.taken.total()) == (["inv", "solve"], 0)


@pytest.mark.parametrize(("n", "sides"), [(4, 1), (13, 1), (13, 20), (200, 1)])
def test_a_plain_solve_raises_as_torchs_does_and_on_chip_is_one_launch(n, sides, A, monkeypatch):
    good = sample("cholesky", 3, n, device=A.device)
    bad, B = good.clone(), good.new_ones(3, n, sides)
    bad[1:, :, 2] = 0
    with pytest.raises(torch.linalg.LinAlgError) as expected:
        torch.linalg.solve(bad, B)
    with batchfact.accelerate():
        with pytest.raises(torch.linalg.LinAlgError) as found:
            torch.linalg.solve(bad, B)
        if n < 200:
            monkeypatch.setattr(alarm, "any_nonzero", None)
        X = torch.linalg.solve(good, B)
    assert str(found.value) == str(expected.value)
    assert torch.equal(X, batchfact.solve_ex(good, B).result)
