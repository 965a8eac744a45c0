"""Blocked eigh, whole and by stages. Scarce resources bring every path down to a small matrix."""

import math
from dataclasses import replace

import pytest
import scipy.linalg
import torch
from checks import (
    ON_GPU,
    assert_contract,
    assert_near,
    assert_same,
    sample,
)
from emulator import H100

import batchfact
from batchfact._linalg.eigh import driver, plan, solution
from batchfact._linalg.eigh.blocked import pipeline, resident
from batchfact._linalg.eigh.blocked.problem import Frame, Schedule, Table
from batchfact._linalg.qr.blocked.problem import Streaming, StripShape
from batchfact._runtime import backend, chunks, workspace
from batchfact._runtime.layout import Layout, dense_strides, round_up
from batchfact._verify.registry import CONTRACTS

SMALL_CARD = replace(H100, capability=(8, 6), multiprocessors=28, shared_bytes=99 << 10)


# The first is a cluster, with some columns in shared memory.
SMALL_FRAMES = Frame(192, 128, 2, 2), Frame(128, 0, 1)


@pytest.fixture(params=["planned", "frames", "clusters", "cramped"])
def _resources(request, monkeypatch):
    """The last two take two stages. Cramped: with no clusters, and QR's strips are too tall."""
    problem, strip = plan.problem, StripShape(16, 1, 4, 4)

    def changed(layout, dtype, vectors, card):
        if request.param == "cramped":
            card = replace(card, capability=(8, 6), multiprocessors=3)
        found = problem(layout, dtype, vectors, card)
        if request.param == "frames":
            return replace(found, schedule=Schedule(0, 0, 0, SMALL_FRAMES))
        if request.param == "clusters":  # float64 undoes the chase in blocks
            return replace(found, schedule=Schedule(2, 2 * (dtype == torch.float32), 3))
        tall = replace(found.qr.schedule, panel=StripShape(32, 1, 4, 4), far=strip)
        return replace(found, schedule=Schedule(2, 1, 2), qr=replace(found.qr, schedule=tall))

    if request.param != "planned":
        monkeypatch.setattr(plan, "problem", changed)
    batchfact.clear_caches()
    yield
    batchfact.clear_caches()


def planned(shape, dtype, card, vectors=True):
    return plan.problem(Layout.of(shape, dense_strides(shape)), dtype, vectors, card)


def assert_only_wanted_are_solved(A, monkeypatch):
    def sevens(shape, dtype, device):
        return lambda: torch.full(shape, 7, dtype=dtype, device=device)

    wanted = torch.zeros(len(A), dtype=torch.int32, device=A.device)
    wanted[1] = -3
    expected = driver.solve(A, False, True)
    monkeypatch.setattr(solution.call, "array", sevens)
    batchfact.clear_caches()
    w, V, info = driver.solve(A, False, True, wanted)
    batchfact.clear_caches()
    assert_same([w[1], V[1], info[1]], [x[1] for x in expected])
    assert info[-1] == 7
    assert (w[-1] == 7).all()


def tridiagonal(diagonal, coupling):
    return diagonal.diag() + coupling.diag(1) + coupling.diag(-1)


@pytest.mark.parametrize("family", CONTRACTS["eigh"].families.names)
def test_every_family(family, dtype, device):
    A = sample("eigh", 9 if ON_GPU else 1, 131, dtype, device, family)
    assert batchfact.explain("eigh", A).route == "stages"
    assert_contract("eigh", A, batchfact.eigh(A))


@pytest.mark.parametrize("family", ["dense", "clustered", "ones", "glued-wilkinson", "even-tiny"])
def test_fast_gives_other_bits_within_its_gates(family, device):
    A = sample("eigh", 1, 131, device=device, family=family)
    w, V = batchfact.eigh(A, precision="fast")
    assert_contract("eigh", A, (w, V), "fast")
    assert family != "dense" or not torch.equal(V, batchfact.eigh(A).eigenvectors)


def test_fast_leaves_a_graded_matrix_at_full_precision(device):
    A = sample("eigh", 1, 131, device=device, family="graded@20")
    assert_same(batchfact.eigh(A, precision="fast"), batchfact.eigh(A))


def test_blocks_that_write_to_each_other_take_matrices_in_turn(dtype, device):
    A = sample("eigh", 2, 129, dtype, device)
    problem = planned(A.shape, dtype, replace(backend.of(device).card, multiprocessors=16))
    problem = replace(problem, schedule=Schedule(0, 0, 0, (Frame(256, 0, 16, 2),)))
    wanted = torch.tensor([0, 1], dtype=torch.int32, device=device)
    w, V, _ = pipeline.prepare(problem, A.shape, A.device)(A, wanted)
    assert_contract("eigh", A[1:], (w[1:], V[1:]))


def test_float32_can_undo_the_chase_in_double(device):
    A = sample("eigh", 1, 165, device=device)
    problem = replace(
        planned(A.shape, A.dtype, backend.of(device).card), schedule=Schedule(8, 0, 4)
    )
    assert_contract("eigh", A, pipeline.prepare(problem, A.shape, A.device)(A, None)[:2])


@pytest.mark.parametrize(("n", "streaming"), [(131, None), (292, Streaming(128, 128, False))])
def test_float64_can_form_the_bands_q(n, streaming, device):
    A = sample("eigh", 1, n, torch.float64, device)
    problem = planned(A.shape, A.dtype, backend.of(device).card)
    qr = replace(problem.qr, schedule=replace(problem.qr.schedule, streaming=streaming))
    problem = replace(problem, schedule=Schedule(8, 0, 4, forms_q=True), qr=qr)
    assert_contract("eigh", A, pipeline.prepare(problem, A.shape, A.device)(A, None)[:2])


@pytest.mark.parametrize("family", ["dense", "clustered", "repeated", "gram"])
def test_eigenvalues_alone(family, dtype, device):
    A = sample("eigh", 1, 200, dtype, device, family)
    verdict = CONTRACTS["eigvalsh"].judge(A, [batchfact.eigvalsh(A)], "full")
    assert verdict.holds, verdict


@pytest.mark.parametrize("n", [129, 192, 257])
def test_groups_of_every_shape(n, dtype, device):
    A = sample("eigh", 1, n, dtype, device)
    assert_contract("eigh", A, batchfact.eigh(A))


@pytest.mark.usefixtures("_resources")
def test_reduction_alone_is_lapacks(device):
    """The first column of Q fixes the tridiagonal matrix, but for the signs of its couplings."""
    A, n = sample("eigh", 2, 165, torch.float64, device), 165
    problem = planned(A.shape, A.dtype, backend.of(device).card)
    steps = pipeline.reduction(problem)
    buffers = pipeline.workspace_of(problem, steps)
    results = solution.result_allocator(A.shape, A.dtype, device, True)()
    memory = workspace.bind(steps, Table, buffers, device)(**pipeline.addresses(A, results))

    second = memory[buffers.offsets["tridiagonals"] // 8 :][3 * n :].cpu()
    unit, height, _ = memory[buffers.offsets["scalings"] // 8 + 3 * n :][:3].tolist()
    second *= unit / height
    _, diagonal, coupling, _, _ = scipy.linalg.lapack.dsytrd(A[1].cpu(), lower=True)
    assert_near(second[:n], diagonal, eps=10**5)
    assert_near(second[n : 2 * n - 1].abs(), abs(coupling), eps=10**5)


@pytest.mark.parametrize("tear", [0, 1e-30, 1e-7, -1])
def test_divide_and_conquer_alone_on_equal_leaves(tear, dtype, device):
    """A tridiagonal matrix passes the reduction unchanged. Each pole here has a twin."""
    coupling = torch.ones(191, dtype=dtype)
    coupling[63::64] = tear
    A = tridiagonal((torch.arange(192, dtype=dtype) % 64 - 31.5).abs(), coupling).to(device)[None]
    assert_contract("eigh", A, batchfact.eigh(A))


def test_a_diagonal_matrix_keeps_its_exact_eigenpairs(dtype, device):
    diagonal = torch.logspace(10, -10, 140, dtype=dtype, device=device)
    w, V = batchfact.eigh(diagonal.diag())
    assert torch.equal(w, diagonal.flip(0))
    assert torch.equal(V, torch.eye(140, dtype=dtype, device=device).flip(0))


def test_equal_entries_at_the_ends_of_the_range(dtype, device):
    limits = torch.finfo(dtype)
    scales = torch.tensor([limits.max / 2**10, limits.tiny * 64, 0.1], dtype=dtype)
    A = (torch.ones(3, 130, 130, dtype=dtype) * scales[:, None, None]).to(device)
    assert_contract("eigh", A, batchfact.eigh(A))


@pytest.mark.usefixtures("_resources")
def test_triangles_strides_and_neighbours_change_nothing(dtype, device):
    A = sample("eigh", 2, 165, dtype, device)
    w, V = batchfact.eigh(A)
    assert_contract("eigh", A, (w, V))
    spoiled = (A + torch.full_like(A, math.nan).tril(-1)).mT.contiguous().mT
    spoiled[0, 3, 140] = math.inf
    results = batchfact.eigh_ex(spoiled, "U")
    assert results.info.tolist() == [1, 0]
    assert_same([x[1] for x in results[:2]], (w[1], V[1]))


@pytest.mark.skipif(ON_GPU, reason="only the emulator can choose the order")
@pytest.mark.usefixtures("_resources")
def test_the_order_of_blocks_and_threads_changes_nothing(emulator):
    A = sample("eigh", 2, 165)
    forward = batchfact.eigh(A)
    emulator.reversed = True
    assert_same(batchfact.eigh(A), forward)


@pytest.mark.parametrize(("n", "batch"), [(3, 70), (16, 7), (40, 3)])
def test_on_chip_only_wanted_matrices_are_solved(n, batch, device, monkeypatch):
    assert_only_wanted_are_solved(sample("eigh", batch, n, device=device), monkeypatch)


@pytest.mark.usefixtures("_resources")
def test_only_wanted_matrices_are_solved(device, monkeypatch):
    assert_only_wanted_are_solved(sample("eigh", 3, 165, device=device), monkeypatch)


@pytest.mark.parametrize("card", [H100, SMALL_CARD], ids=["H100", "small"])
def test_plans_fit_the_card_and_four_times_the_input(card, dtype):
    for n in [*range(97, 180), 256, 257, 353, 513, 705, 1025, 3000, 8192, plan.LARGEST_ORDER]:
        if plan.plan(1, n, dtype, True, card).name != "stages":
            continue
        for batch in (1, 3, 7, 40, 10**6 // n):
            excess = pipeline.excess_bytes(planned((batch, n, n), dtype, card))
            chunk = min(batch, chunks.MOST_EXCESS_BYTES // excess) if excess > 0 else batch
            problem = planned((chunk, n, n), dtype, card)
            for step in (steps := pipeline.steps(problem)):
                assert step.shared_bytes <= step.kernel.dynamic_shared_bytes <= card.shared_bytes
                assert not step.cooperative or step.blocks <= card.multiprocessors
            most = 4 * chunk * n * n * dtype.itemsize + 2**26
            assert pipeline.workspace_of(problem, steps).size <= most, (batch, n)


def test_frames_reach_order_zero_and_leave_room_for_static_shared_memory(dtype):
    for frame in plan.FRAMES[dtype]:
        static = 4 * round_up(frame.order, 256) + (4096 if frame.uses_mail else 512)
        assert resident.shared_bytes(frame, dtype) + static <= plan.SHARED_BYTES_FOR_FRAMES
        assert plan.frames(1, frame.order, dtype, H100)[-1].next_order == 0
    assert not plan.frames(1, 2048, dtype, replace(H100, multiprocessors=114))


def test_a_batch_whose_workspace_would_be_too_large_goes_in_chunks(device, monkeypatch):
    A, sizes, prepare = sample("eigh", 2, 129, device=device), [], pipeline.prepare
    monkeypatch.setattr(pipeline, "prepare", lambda *x: sizes.append(x[0].batch) or prepare(*x))
    monkeypatch.setattr(chunks, "MOST_EXCESS_BYTES", 1000)
    batchfact.clear_caches()
    assert_contract("eigh", A, batchfact.eigh(A))
    assert set(sizes) == {1}
    wanted = torch.tensor([0, 1], dtype=torch.int32, device=device)
    assert_same([driver.solve(A, False, True, wanted)[0][1]], [batchfact.eigh(A)[0][1]])
    batchfact.clear_caches()
