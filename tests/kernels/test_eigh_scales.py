"""eigh keeps the small parts of a matrix: separate blocks, and the rows of a graded one."""

import itertools
import math

import pytest
import scipy.linalg
import torch
from checks import ON_GPU, assert_contract, assert_near, assert_same, sample

import batchfact
from batchfact._linalg.eigh import plan
from batchfact._runtime import backend
from batchfact._verify import eigenvalues
from batchfact._verify.draw import scaled_both_sides, tridiagonal
from batchfact._verify.registry import CONTRACTS

# Jacobi, a warp, a block, and the blocked route.
ROUTES = [6, 13, 70, 131]


@pytest.fixture(params=["one stage", "two stages"])
def _either_reduction(request, monkeypatch):
    if request.param == "two stages":
        monkeypatch.setattr(plan, "frames", lambda *_: ())
    batchfact.clear_caches()
    yield
    batchfact.clear_caches()


def definite(n):
    """In float64, with eigenvalues from 1 to about 5."""
    G = torch.randn(n, n, dtype=torch.float64, generator=torch.Generator().manual_seed(n))
    return G @ G.T / n + torch.eye(n)


def graded(A, decades):
    """The eigenvalues fall by about this much."""
    A = scaled_both_sides(A, torch.logspace(0, -decades / 2, len(A), dtype=torch.float64))
    return A.tril() + A.tril(-1).T


def relative_error(w, A):
    """In eps. In float64, LAPACK's eigvalsh is itself within 1e4 eps on a falling matrix."""
    exact = torch.as_tensor(scipy.linalg.eigvalsh(A.double().cpu(), driver="evd"))
    return float((w.cpu() / exact - 1).abs().max()) / torch.finfo(w.dtype).eps


def worst_row(A, w, V):
    """Of the residual, over that row of A, in eps."""
    rows = (A.double() @ V.double() - V.double() * w).norm(dim=-1) / A.double().norm(dim=-1)
    return float(rows.max()) / torch.finfo(A.dtype).eps


@pytest.mark.parametrize("n", [*ROUTES, 200, *([512] if ON_GPU else [])])
@pytest.mark.usefixtures("_either_reduction")
def test_every_eigenvalue_of_a_graded_matrix_keeps_its_digits(n, dtype, device):
    """SciPy's eigvalsh has up to 1e5 eps here. A normwise method has 1e20."""
    A = graded(definite(n), 20).to(device, dtype)
    w, V = batchfact.eigh(A)
    assert relative_error(w, A) < 1e5
    assert relative_error(batchfact.eigvalsh(A), A) < 1e5
    # Below 100 eps, LAPACK's worst row is a matter of chance.
    of_lapack = worst_row(A, *(x[0] for x in CONTRACTS["eigh"].lapack(A[None])))
    assert worst_row(A, w, V) < 5 * max(of_lapack, 100)


@pytest.mark.parametrize("n", [9, 16])
def test_a_large_batch_has_two_matrices_in_a_warp(n, dtype, device):
    """Neighbours there keep in step, though they take different methods."""
    names = CONTRACTS["eigh"].families.names_for(dtype)
    each = torch.cat([sample("eigh", 1, n, dtype, device, name) for name in names])
    most = plan.SCHEDULERS * (card := backend.of(each.device).card).multiprocessors
    few, many = (plan.plan(count, n, dtype, True, card) for count in (most, most + 1))
    assert (few.matrices_per_block, many.matrices_per_block) == (1, 2)
    A = each.repeat(most // len(each) + 1, 1, 1)
    assert_contract("eigh", A, results := batchfact.eigh(A))
    A[::2, -1, 0] = math.nan
    assert_same([x[1::2] for x in batchfact.eigh_ex(A)[:2]], [x[1::2] for x in results])


def test_a_graded_matrix_keeps_its_digits_beside_a_plain_one_in_its_warp(dtype, device):
    pair = torch.stack([graded(definite(13), 20), definite(13)]).to(device, dtype)
    A = pair.repeat(plan.SCHEDULERS * backend.of(pair.device).card.multiprocessors, 1, 1)
    assert relative_error(batchfact.eigh(A).eigenvalues[0], A[0]) < 1e5
    assert relative_error(batchfact.eigvalsh(A)[0], A[0]) < 1e5


@pytest.mark.parametrize("n", ROUTES)
def test_a_tridiagonal_matrix_may_also_rise(n, dtype, device):
    A = graded(tridiagonal(torch.full((n,), 4.0), torch.ones(n - 1)).double(), 20).to(device, dtype)
    assert relative_error(batchfact.eigvalsh(A.flip(0, 1)), A) < 1000


@pytest.mark.usefixtures("_either_reduction")
@pytest.mark.parametrize("family", ["ones", "repeated", "twin-blocks", "blocks@20", "ramp@0.001"])
def test_both_reductions_on_structured_input(family, dtype, device):
    A = sample("eigh", 1, 131, dtype, device, family)
    assert_contract("eigh", A, batchfact.eigh(A))


@pytest.mark.parametrize("half_waves", [0.5, 1, 1.5, 3.3])
def test_rows_that_fall_and_rise_again(half_waves, dtype, device):
    """A sweep's bulge must pass the small rows, and not wear down large rows beyond them."""
    decades = -0.75 * math.log10(torch.finfo(dtype).tiny)
    phases = math.pi * (half_waves * torch.linspace(0, 1, 32) + torch.arange(9)[:, None] / 9)
    scales = 10 ** (-decades / 2 * phases.double().sin().abs())
    A = sample("eigh", 9, 32, torch.float64, family="uniform").tril(1).triu(-1)
    A = (A * (scales[:, :, None] * scales[:, None])).to(device, dtype)
    assert_contract("eigh", A, batchfact.eigh(A))


def test_a_merge_with_a_distant_cluster_of_poles(dtype, device):
    n = 128
    coupling = torch.full((16, n - 1), 1e-20, dtype=dtype)
    coupling[:, n // 2 - 1] = torch.linspace(1, 2, 16)
    coupling[:, n // 2] = 1e-3
    A = tridiagonal(torch.zeros(16, n, dtype=dtype), coupling).to(device)
    assert_contract("eigh", A, batchfact.eigh(A))


@pytest.mark.parametrize("n", [13, 131])
@pytest.mark.usefixtures("_either_reduction")
def test_a_graded_matrix_and_an_ordinary_one_do_not_change_each_other(n, device):
    A = torch.stack([graded(definite(n), 20), definite(n)]).float().to(device)
    together = batchfact.eigh(A)
    for index in range(2):
        alone = batchfact.eigh(A[[index, index]])
        assert_same([x[index] for x in together], [x[index] for x in alone])


@pytest.mark.parametrize(
    "edges",
    [(0, 2, 3, 6), (0, 4, 8, 13), (0, 31, 33, 70), (0, 64, 128, 131), (0, 63, 65, 129, 200)],
    ids=str,
)
@pytest.mark.parametrize("step", [1, 1e-7, 1e7])
def test_each_eigenvector_stays_in_its_block(edges, step, dtype, device):
    """At a step of 1, all the blocks share the eigenvalue 2."""
    orders = [end - begin for begin, end in itertools.pairwise(edges)]
    blocks = [(torch.ones(m, m) + 2 * torch.eye(m)) * step**k for k, m in enumerate(orders)]
    A = torch.block_diag(*blocks).to(device, dtype)[None]
    w, V = batchfact.eigh(A)
    assert_contract("eigh", A, (w, V))
    assert_contract("eigvalsh", A, [batchfact.eigvalsh(A)])
    reached = [V[0, begin:end].any(0) for begin, end in itertools.pairwise(edges)]
    assert [int(columns.sum()) for columns in reached] == orders


@pytest.mark.usefixtures("_either_reduction")
def test_the_blocked_route_takes_blocks_at_both_ends_of_the_range(dtype, device):
    limits, block = torch.finfo(dtype), definite(70)
    scales = torch.tensor([limits.tiny * 2**30, limits.max / 2**10], dtype=torch.float64)
    A = torch.block_diag(block * scales[1], block * scales[0]).to(device, dtype)
    w = batchfact.eigvalsh(A).cpu().view(2, 70) / scales[:, None].to(dtype)
    assert_near(w, torch.linalg.eigvalsh(block))


@pytest.mark.parametrize("n", range(2, 9))
def test_jacobi_ends_on_singular_matrices(n, dtype, device):
    """Beside a zero on the diagonal, no entry is relatively small."""
    entries = torch.randint(-1, 2, (500, n, n), generator=torch.Generator().manual_seed(0))
    hollow = entries.tril(-1) + entries.tril(-1).mT
    A = torch.cat([hollow, entries[..., :1] * entries[..., :1].mT]).to(device, dtype)
    w, V, info = batchfact.eigh_ex(A)
    assert not info.any()
    assert_contract("eigh", A, (w, V))


@pytest.mark.parametrize("n", ROUTES)
def test_a_shifted_diagonal_stays_exact(n, dtype, device):
    diagonal = -torch.logspace(1, 0, n, dtype=dtype, device=device)
    assert torch.equal(batchfact.eigvalsh(diagonal.diag()), diagonal)


@pytest.mark.parametrize("n", [70, 131])
@pytest.mark.usefixtures("_either_reduction")
def test_a_constant_diagonal_costs_no_accuracy(n, dtype, device):
    A = sample("eigh", 1, n, dtype, device, "constant@1e-5")
    diagonal, elsewhere = A[0, 0, :2].tolist()
    exact = [diagonal - elsewhere] * (n - 1) + [diagonal + (n - 1) * elsewhere]
    assert_near(batchfact.eigvalsh(A), exact, eps=1)


@pytest.mark.usefixtures("_either_reduction")
@pytest.mark.parametrize("_either_reduction", ["two stages"], indirect=True)
def test_the_chase_leaves_a_dominant_diagonal_alone(dtype, device):
    """A band passes the first stage unchanged, and the zero on this one's diagonal bars a shift."""
    A = sample("eigh", 1, 200, dtype, device, "dented-identity@1e-3").tril(16).triu(-16)
    verdict = CONTRACTS["eigh"].judge(A, batchfact.eigh(A), "full", {"residual": 1})
    assert verdict.error < 1.5


def test_one_stage_does_not_round_a_dominant_diagonal_at_every_step(dtype, device):
    """That gives 10 eps here, and grows as the root of the order. LAPACK's has 4 or 5."""
    A = sample("eigh", 1, 256, dtype, device, "ramp-from-zero@2.5e-09")
    assert CONTRACTS["eigvalsh"].judge(A, [batchfact.eigvalsh(A)], "full").error < 5


@pytest.mark.parametrize("call", ["eigh", "eigvalsh"])
def test_the_contract_sees_a_wrong_small_block(call):
    A = torch.tensor([[[1e8, 0, 0], [0, 1, 0.9], [0, 0.9, 1]]])
    w, V = torch.linalg.eigh(A)
    assert CONTRACTS[call].judge(A, (w, V), "full").holds
    w[0, 0] += 1e-4
    assert not CONTRACTS[call].judge(A, (w, V), "full").holds


def test_the_contracts_exact_eigenvalues_are_beyond_lapacks():
    A = torch.block_diag(torch.ones(200, 200), torch.eye(1), torch.ones(2, 2)).double()[None]
    labels = eigenvalues.block_labels(A)
    assert labels.tolist() == [[0] * 200 + [1, 2, 2]]
    assert_near(eigenvalues.exact_eigenvalues(A, labels), [0] * 199 + [200, 1, 0, 2], eps=1e-3)


@pytest.mark.parametrize("n", [5, 8])
def test_jacobi_converges_on_every_searched_family(n, dtype, device):
    """Equal diagonal entries beside a zero one are the slowest."""
    contract = CONTRACTS["eigh"]
    for name, sweep in contract.families.sweeps.items():
        for family in (f"{name}@{value:g}" for value in sweep.searched):
            A = contract.families.generate(family, (35, n, n), dtype, device)
            assert_contract("eigh", A, batchfact.eigh(A), note=family)
