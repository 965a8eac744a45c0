"""The routes for large matrices, at sizes that only a GPU does in good time, and their replay."""

from dataclasses import replace

import pytest
import torch
from checks import CALLS, assert_contract, assert_same, sample

import batchfact
from batchfact._linalg.cholesky import plan as cholesky_plan
from batchfact._runtime import backend, replay
from batchfact._runtime.card import KNOWN_CARDS
from batchfact._verify.registry import CONTRACTS

SQUARES = [(300, 176, 176), (3, 353, 353), (2, 1100, 1100)]
RECTANGLES = [(2, 2050, 200), (2, 130, 900), (1, 8192, 70), (2, 8193, 70), (1, 100000, 40)]
LARGE = ["cholesky", "qr", "eigh"]


@pytest.mark.parametrize(
    ("problem", "shape"),
    [*((x, shape) for x in LARGE for shape in SQUARES), *(("qr", x) for x in RECTANGLES)],
    ids=str,
)
def test_every_family(problem, shape, dtype, device):
    for family in CONTRACTS[problem].families.names:
        A = CONTRACTS[problem].families.generate(family, shape, dtype, device)
        runs = [(problem, "full"), (problem, "fast")] + [("geqrf", "fast")] * (problem == "qr")
        for call, precision in runs if dtype == torch.float32 else runs[:1]:
            limits = CONTRACTS[call].bounds(A[:8], precision)
            verdict = CONTRACTS[call].judge(
                A, CALLS[call](A, precision=precision), precision, limits
            )
            assert verdict.holds, f"{call} {precision} {family}: {verdict}"


@pytest.mark.parametrize(
    ("call", "n"), [("cholesky", 4100), ("cholesky", 16384), ("eigh", 3000), ("eigh", 8192)]
)
def test_one_matrix_that_takes_the_whole_card(call, n, dtype, device, monkeypatch):
    monkeypatch.setattr(cholesky_plan, "LARGEST_LONE_DOUBLE", n)
    A = CONTRACTS[call].families.generate("dense", (1, n, n), dtype, device)
    limits = CONTRACTS[call].bounds(sample(call, 1, 1024, dtype), "full")
    assert CONTRACTS[call].judge(A, CALLS[call](A), "full", limits).holds


def test_tiles_past_two_to_the_31(device):
    if torch.cuda.mem_get_info()[0] < 40 * 2**30:
        pytest.skip("needs 40 GiB")
    A = sample("cholesky", 1, 512, device=device).repeat(2**31 // 512**2 + 9, 1, 1)
    A[-2:] = sample("cholesky", 2, 512, family="planted")
    assert_contract("cholesky", A[-3:], [batchfact.cholesky(A)[-3:]])


@pytest.mark.parametrize("call", LARGE)
def test_the_routes_of_a_card_with_no_clusters(call, dtype, device, monkeypatch):
    found, small = backend.of(device), KNOWN_CARDS["sm_86"]
    capped = replace(found.card, shared_bytes=small.shared_bytes, multiprocessors=28)
    monkeypatch.setattr(found, "card", capped)
    monkeypatch.setattr(type(capped), "largest_cluster", 1)
    batchfact.clear_caches()
    for n in (120, 300, 1100):
        A = sample(call, 2, n, dtype, device)
        assert_contract(call, A, CALLS[call](A))
    batchfact.clear_caches()


@pytest.mark.parametrize("call", LARGE)
def test_replays_give_the_first_calls_bits_in_fresh_tensors(call, device):
    inputs = [sample(call, 2, 600, device=device) * scale for scale in (1, 3)]
    results = [CALLS[call](A) for A in inputs * 3]
    for earlier, later in zip(results, results[2:], strict=False):
        assert_same(later, earlier)
    assert not all(map(torch.equal, results[0], results[1]))
    assert len({result[0].data_ptr() for result in results}) == 6


@pytest.mark.parametrize("call", LARGE)
def test_compiled_into_cuda_graphs_after_an_eager_call(call, device):
    A = sample(call, 2, 300, device=device)
    expected = CALLS[call](A)
    compiled = torch.compile(lambda x: tuple(CALLS[call](x)), mode="reduce-overhead")
    for _ in range(4):
        assert_same(compiled(A), expected)
    torch.compiler.reset()


@pytest.mark.parametrize(
    "function",
    [
        *(CALLS[call] for call in LARGE),
        batchfact.cholesky_jittered,
        lambda A: batchfact.inverse_cholesky(A, check_errors=False),
        lambda A: batchfact.symmetric.sqrtm(A, check_errors=False),
        lambda A: batchfact.foreach(batchfact.eigh_ex, [A[0], A[0, :290, :290], A[0, :9, :9]]),
    ],
)
def test_the_host_never_waits(function, device):
    A = sample("cholesky", 8, 300, device=device)
    for _ in range(2):
        function(A)
    torch.cuda._sleep(2_000_000_000)
    function(A)
    assert not torch.cuda.current_stream().query()


def test_graphs_are_dropped_past_their_limit(device, monkeypatch):
    monkeypatch.setattr(replay, "MOST_GRAPHS", 2)
    batchfact.clear_caches()
    inputs = [sample("qr", 1, n, device=device) for n in (200, 204, 208)]
    results = [batchfact.qr(A) for A in inputs * 3]
    before = set(replay._graphs)
    results[-1:] = [batchfact.qr(inputs[-1]) for _ in range(replay.RUNS_TO_EARN_A_PLACE)][-1:]
    assert len(replay._graphs) == 2
    assert set(replay._graphs) != before
    for first, last in zip(results, results[6:], strict=False):
        assert_same(last, first)


def test_a_long_solve_whose_terms_share_a_sign(dtype, device):
    contract = CONTRACTS["solve_triangular"]
    L = contract.families.generate("heavy@3", (1, 8192, 8192), dtype, device)
    assert contract.judge(L, contract.ours(L, "full"), "full").holds
