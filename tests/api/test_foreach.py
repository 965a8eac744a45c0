"""A list of matrices gives what a loop gives, from few launches and one wait."""

import functools
import math

import pytest
import torch
from checks import assert_contract, assert_same, sample
from torch.linalg import LinAlgError
from torch.utils._pytree import tree_leaves

import batchfact
from batchfact._api.foreach import padding, ranks

SIZES = [3, 13, 3, 6, 13, 3]


def matrices(sizes, device, dtype=torch.float32):
    each = (sample("cholesky", i + 1, n, dtype)[i] + torch.eye(n) for i, n in enumerate(sizes))
    return [A.to(device) for A in each]


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (batchfact.cholesky, {"upper": True}),
        (batchfact.cholesky_ex, {}),
        (batchfact.cholesky_jittered, {}),
        (batchfact.qr, {"mode": "r"}),
        (batchfact.geqrf, {}),
        (batchfact.eigh_ex, {"UPLO": "U"}),
        (batchfact.eigvalsh, {}),
        (batchfact.inverse_cholesky, {}),
        (batchfact.symmetric.matrix_power, {"p": -0.5}),
    ],
)
def test_results_are_a_loops(call, options, any_device):
    inputs = matrices(SIZES, any_device)
    inputs += [inputs[0].double(), inputs[0].expand(2, 3, 3), inputs[0][:0, :0]]
    for result, A in zip(batchfact.foreach(call, inputs, **options), inputs, strict=True):
        expected = call(A, **options)
        assert type(result) is type(expected)
        torch.testing.assert_close(result, expected)
    assert batchfact.foreach(call, [], **options) == []


def test_calls_of_two_tensors_take_pairs(device):
    inputs = matrices(SIZES, device)
    reflectors = [tuple(x) for x in batchfact.foreach(batchfact.geqrf, inputs)]
    assert_same(
        batchfact.foreach(functools.partial(batchfact.householder_product), reflectors),
        [batchfact.householder_product(*x) for x in reflectors],
    )
    systems = [(A.expand(3, -1, -1), A[:, :2]) for A in inputs]
    solve = functools.partial(batchfact.solve_triangular, upper=False)
    assert_same(batchfact.foreach(solve, systems), [solve(*x) for x in systems])


def test_one_call_for_each_size_and_one_wait(device, monkeypatch):
    batches, waits, any_of = [], [], torch.Tensor.any
    inputs = matrices(SIZES, device)
    monkeypatch.setattr(torch.Tensor, "any", lambda x: waits.append(x) or any_of(x))
    batchfact.foreach(lambda A: batches.append(len(A)) or batchfact.eigh(A), inputs)
    assert (batches, len(waits)) == ([3, 2, 1], 1)


def test_the_first_bad_matrix_of_the_list_is_named(any_device):
    inputs = matrices(SIZES, any_device)
    inputs[5][0, 0] = inputs[4][1, 1] = math.nan
    with pytest.raises(LinAlgError, match=r"cholesky: \(matrices\[4\]\).*order 2"):
        batchfact.foreach(batchfact.cholesky, inputs)
    assert [int(x.info) for x in batchfact.foreach(batchfact.eigh_ex, inputs)] == [0, 0, 0, 0, 1, 1]
    with pytest.raises(LinAlgError):
        batchfact.cholesky(inputs[4])


def test_neighbours_in_a_batch_leave_each_others_gradients_alone(device):
    plain, other = matrices([3, 3], device)
    identity = torch.eye(3, device=device, requires_grad=True)
    first, second, third = batchfact.foreach(
        batchfact.eigh, [identity, other.requires_grad_(), plain]
    )
    (first.eigenvalues.mul_(2).sum() + second.eigenvectors[0, 0] ** 2).backward()
    assert torch.equal(identity.grad, 2 * identity)
    assert not third.eigenvalues.requires_grad


def test_gradients_also_when_compiled(device):
    def roots(*inputs):
        return tuple(batchfact.foreach(batchfact.symmetric.sqrtm, inputs))

    inputs = [A.requires_grad_() for A in matrices([2, 3, 2], device, torch.float64)]
    assert torch.autograd.gradcheck(roots, inputs, fast_mode=True)
    torch.testing.assert_close(
        torch.compile(roots, backend="aot_eager", fullgraph=True)(*inputs), roots(*inputs)
    )
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["cholesky", "geqrf", "qr", "eigh"])
def test_padding_keeps_the_contract(name, any_device, monkeypatch):
    monkeypatch.setattr(padding, "SMALLEST_SIDE", 20)
    large, small = (sample(name, 1, n, device=any_device)[0] for n in (64, 60))
    inputs = [large, small, small * 1e36, small * 1e-30] + [0 * small] * (name != "cholesky")
    assert set(padding.padded_shapes(inputs).values()) == {large.shape}
    call = getattr(batchfact, name)
    for A, result in zip(inputs, batchfact.foreach(call, inputs), strict=True):
        assert [x.shape for x in tree_leaves(result)] == [x.shape for x in tree_leaves(call(A))]
        assert_contract(name, A[None], [x[None] for x in tree_leaves(result)])


@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
def test_padded_rectangles_keep_lapacks_signs(mode, monkeypatch):
    monkeypatch.setattr(padding, "SMALLEST_SIDE", 20)
    shapes = [(64, 63), (61, 62), (62, 60), (40, 80), (39, 77)]
    inputs = [sample("qr", 1, n, torch.float64, m=m)[0] for m, n in shapes]
    assert len(set(padding.padded_shapes(inputs).values())) == 2
    torch.testing.assert_close(
        batchfact.foreach(batchfact.qr, inputs, mode=mode),
        [torch.linalg.qr(A, mode) for A in inputs],
    )


def test_padded_eigenvalues_read_only_the_named_triangle(monkeypatch):
    monkeypatch.setattr(padding, "SMALLEST_SIDE", 20)
    inputs = [A + torch.full_like(A, math.nan).tril(-1) for A in matrices([64, 61], "cpu")]
    expected = [batchfact.eigvalsh(A, "U") for A in inputs]
    torch.testing.assert_close(batchfact.foreach(batchfact.eigvalsh, inputs, UPLO="U"), expected)


def test_ranks_get_equal_work():
    sizes = [768] * 96 + [1024] * 48 + [256] * 24 + [64] * 48 + [3, 197, 1000]
    hands = ranks.deal({i: (torch.empty(n, n, device="meta"),) for i, n in enumerate(sizes)}, 8)
    loads = [sum(sizes[i] ** 3 for i in hand) for hand in hands]
    assert sorted(i for hand in hands for i in hand) == list(range(len(sizes)))
    assert max(loads) < 1.05 * min(loads)


@pytest.mark.parametrize(
    ("inputs", "options", "error", "words"),
    [
        (
            [torch.eye(2), torch.eye(2, device="meta")],
            {},
            RuntimeError,
            r"one device.*\[1\] on meta",
        ),
        ([torch.eye(2), [[1.0]]], {}, TypeError, r"matrices\[1\].*not list"),
        ([torch.ones(2)], {}, RuntimeError, r"matrices\[0\] must have at least 2"),
        ([(torch.eye(2), torch.ones(2))], {}, RuntimeError, "at least 2 dimensions"),
        (3, {}, TypeError, "matrices"),
        ([torch.eye(2)], {"out": []}, TypeError, "out"),
    ],
)
def test_wrong_argument(inputs, options, error, words):
    with pytest.raises(error, match=f"batchfact.foreach: .*{words}"):
        batchfact.foreach(batchfact.cholesky, inputs, **options)
