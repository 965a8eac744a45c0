"""At repeated eigenvalues the named functions' second derivatives are right, and the rest NaN."""

import functools
import itertools

import mpmath
import pytest
import torch
from checks import sample
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import grad, hessian, jvp, vmap

import batchfact
from batchfact import symmetric


def power(p):
    return functools.partial(symmetric.matrix_power, p=p), lambda x: x**p


NAMED = {
    "sqrtm": (symmetric.sqrtm, mpmath.sqrt),
    "logm": (symmetric.logm, mpmath.log),
    "expm": (symmetric.expm, mpmath.exp),
    "inverse root": power(-0.25),
    "cube": power(3),
}
OTHERS = {
    "apply_spectral": lambda A: symmetric.apply_spectral(A, torch.exp),
    "eigvalsh": lambda A: batchfact.eigvalsh(A + A.mT).exp().sum(-1),
    "eigvalsh at a minimum": lambda A: (batchfact.eigvalsh(A + A.mT) - 2).square().sum(-1),
    "eigh": lambda A: (lambda w, V: V * w.exp()[..., None, :] @ V.mT)(*batchfact.eigh(A + A.mT)),
}


def with_spectrum(values, rotated=True):
    Q = torch.linalg.qr(sample("qr", 1, len(values), torch.float64)[0]).Q
    values = torch.tensor(values, dtype=torch.float64)
    return Q * values @ Q.mT if rotated else values.diag()


def directions(A):
    """None is symmetric."""
    return torch.randn(3, *A.shape, generator=torch.Generator().manual_seed(1)).to(A)


def by_differences(f, A, *changes):
    """A central difference along each change, with enough digits for a step of 1e-30."""

    def exact(X):
        X = mpmath.matrix(X.tolist())
        return (X + X.T) / 2

    with mpmath.workdps(130):
        step, total = mpmath.mpf(10) ** -30, mpmath.zeros(len(A))
        for signs in itertools.product((1, -1), repeat=len(changes)):
            moved = sum(
                (s * step * exact(E) for s, E in zip(signs, changes, strict=True)), exact(A)
            )
            w, V = mpmath.eigsy(moved)
            total += mpmath.fprod(signs) * V * mpmath.diag([f(x) for x in w]) * V.T
        total /= (2 * step) ** len(changes)
    return torch.tensor([[float(x) for x in row] for row in total.tolist()], dtype=torch.float64)


def forward(f, E):
    return lambda X: jvp(f, (X,), (E,))[1]


def reverse(f, E):
    return lambda X: (grad(f)(X) * E).sum()


def backward(f, E):
    def along(X):
        X = X if X.requires_grad else X.clone().requires_grad_()
        return (torch.autograd.grad(f(X), X, create_graph=True)[0] * E).sum()

    return along


def dual(f, E):
    def along(X):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(X, E))).tangent

    return along


# From the innermost out. torch cannot nest its dual numbers in each other.
NESTINGS = [
    *itertools.product((forward, reverse), repeat=2),
    (backward, backward),
    (dual, backward),
    (backward, dual),
]


def nested(modes, loss, A, changes):
    for mode, E in zip(modes, changes, strict=True):
        loss = mode(loss, E)
    return loss(A.clone().requires_grad_(backward in modes)).detach()


def assert_second_derivative(ours, exact, A, nestings, tolerance):
    G, *changes = directions(A)
    terms = G.cpu() * by_differences(exact, A, *changes)
    for modes in nestings:
        found = nested(modes, lambda X: (ours(X) * G).sum(), A, changes)
        assert abs(float(found) - terms.sum()) <= tolerance * terms.abs().sum(), modes


@pytest.mark.parametrize("name", NAMED)
def test_every_nesting_at_repeated_eigenvalues(name, any_device):
    for A in (with_spectrum([0.5, 2, 2, 2]), with_spectrum([1, 1, 3, 3], rotated=False)):
        assert_second_derivative(*NAMED[name], A.to(any_device), NESTINGS, 1e-12)


@pytest.mark.parametrize("name", NAMED)
def test_every_gap(name, dtype):
    for gap in (1e-14, 1e-10, 1e-7, 3e-6, 1.1e-5, 1e-4, 1e-2, 0.3):
        A = with_spectrum([0.3, 1, 1 + gap, 1 + 3 * gap]).to(dtype)
        tolerance = 1e-5 if dtype == torch.float32 else 1e-9
        assert_second_derivative(*NAMED[name], A, [(backward, backward)], tolerance)


@pytest.mark.parametrize(
    ("functions", "spectrum"),
    [
        *((power(p), [-2, 0, 0, 2]) for p in (2, 3, 4)),
        (power(-2), [-2, -2, 1, 2]),
        (power(2.5), [1e-11, 2e-11, 1e-6, 1]),
        (power(40), [1, 1 + 1e-6, 1 + 9e-6, 1.1]),
        (NAMED["logm"], [1e-3, 1e-3, 2e-3, 1]),
        (NAMED["expm"], [-1e-12, 0, 1e-12, 3e-12]),
        (NAMED["expm"], [-800, -800, 30, 30]),
    ],
)
def test_awkward_spectra(functions, spectrum):
    for rotated in (False, True):
        A = with_spectrum(spectrum, rotated)
        assert_second_derivative(*functions, A, [(backward, backward)], 1e-9)


@pytest.mark.parametrize("p", [0, 1])
def test_a_straight_function_has_no_second_derivative(p):
    A = with_spectrum([0, 0, 1, 1])
    G, *changes = directions(A)
    assert nested((backward, backward), lambda X: (power(p)[0](X) * G).sum(), A, changes) == 0


def test_hessian_of_a_batch_under_a_loss_that_is_not_linear(device):
    A = torch.stack([with_spectrum([1, 1, 1]), with_spectrum([1, 2, 2])]).to(device)

    def loss(expm):
        return lambda X: expm((X + X.mT) / 2).sin().sum()

    expected = vmap(hessian(loss(torch.linalg.matrix_exp)))(A)
    torch.testing.assert_close(vmap(hessian(loss(symmetric.expm)))(A), expected)
    product = torch.autograd.functional.hvp(loss(symmetric.expm), A, A.cos())[1]
    torch.testing.assert_close(product, torch.einsum("bijkl,bkl->bij", expected, A.cos()))


@pytest.mark.parametrize("ours", [symmetric.sqrtm, OTHERS["apply_spectral"]])
def test_batched_gradients(ours):
    A = with_spectrum([1, 2, 3]).requires_grad_()
    assert gradcheck(ours, A, check_forward_ad=True, check_batched_forward_grad=True)
    assert gradgradcheck(ours, A, check_batched_grad=True, check_fwd_over_rev=True)


def test_hermitian_matrices():
    X = sample("qr", 2, 3, torch.float64)
    Q = torch.linalg.qr(torch.complex(*X)).Q
    A = Q * torch.tensor([1.0, 1, 2]) @ Q.mH
    assert gradgradcheck(symmetric.logm, A.requires_grad_(), check_fwd_over_rev=True)


@pytest.mark.parametrize("name", OTHERS)
def test_the_rest_are_nan_where_eigenvalues_repeat_but_for_rounding(name, dtype, any_device):
    for rotated, modes in itertools.product((False, True), NESTINGS):
        A = with_spectrum([1, 1, 3], rotated).to(any_device, dtype)
        G, *changes = directions(A)
        assert nested(modes, lambda X, G=G: (OTHERS[name](X) * G).sum(), A, changes).isnan(), modes


@pytest.mark.parametrize("name", OTHERS)
def test_a_neighbour_with_repeated_eigenvalues_spoils_nothing(name):
    A = torch.stack([with_spectrum([1, 2, 3]), torch.eye(3)]).requires_grad_()
    (slope,) = torch.autograd.grad(OTHERS[name](A)[0].sum(), A, create_graph=True)
    (second,) = torch.autograd.grad(slope.square().sum(), A)
    assert second[0].isfinite().all()
    assert not slope[1].any()
    assert not second[1].any()


@pytest.mark.parametrize("spectrum", [[-1, 0.3, 1], [0.5, 1, 1 + 1e-9], [0.5, 1, 1 + 1e-5]])
def test_any_function_at_distinct_eigenvalues(spectrum):
    """An even function's quotient between -1 and 1 is its mean slope, by chance."""
    cosine = functools.partial(symmetric.apply_spectral, f=torch.cos)
    assert_second_derivative(cosine, mpmath.cos, with_spectrum(spectrum), NESTINGS, 1e-5)


@pytest.mark.parametrize("modes", [(backward,) * 3, (forward,) * 3, (reverse, forward, reverse)])
@pytest.mark.parametrize("ours", [symmetric.expm, OTHERS["apply_spectral"]])
def test_third_derivatives_are_right_or_nan(ours, modes):
    for gap in (0, 1e-12, 1e-8, 1e-5, 1e-4, 5e-4, 0.5):
        A = with_spectrum([0, 1, 1 + gap])
        changes = directions(A)
        found = nested(modes, lambda X: ours(X)[0, 1], A, changes)
        expected = by_differences(mpmath.exp, A, *changes)[0, 1]
        assert abs(found - expected) < 1e-4 * abs(expected) or (gap <= 1e-4 and found.isnan()), gap
