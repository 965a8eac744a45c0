"""Launches fit into torch: its streams, graphs, threads and allocator."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from checks import CALLS, ORDERS, assert_contract, assert_same, sample

import batchfact


@pytest.mark.parametrize("call", CALLS)
def test_work_follows_the_current_stream(call, device):
    A = sample(call, 64, 32, device=device)
    expected, late = CALLS[call](A), torch.zeros_like(A)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        results = CALLS[call](late.copy_(A))
    torch.cuda.synchronize()
    assert_same(results, expected)


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.parametrize("n", [*ORDERS, 600])
@pytest.mark.parametrize("call", CALLS)
def test_a_captured_call_replays_on_new_values(call, n, is_warm, device):
    A, graph = torch.zeros(5, n, n, device=device), torch.cuda.CUDAGraph()
    batchfact.clear_caches()
    if is_warm:
        CALLS[call](A)
    with torch.cuda.graph(graph):
        results = CALLS[call](A)
    for scale in (1, 3):
        A.copy_(sample(call, 5, n) * scale)
        graph.replay()
        assert_same(results, CALLS[call](A))


@pytest.mark.parametrize("call", CALLS)
def test_a_thread_that_has_never_used_cuda(call, device):
    A = sample(call, 64, 32, device=device)
    expected = CALLS[call](A)
    with ThreadPoolExecutor(4) as threads:
        for results in threads.map(CALLS[call], [A] * 16):
            assert_same(results, expected)


@pytest.mark.parametrize("call", CALLS)
def test_ten_million_matrices_need_no_workspace(call, device):
    few = sample(call, 1000, 3, device=device)
    A = few.repeat(10_000, 1, 1)
    torch.cuda.reset_peak_memory_stats()
    results = {"cholesky": batchfact.cholesky_ex, "eigh": batchfact.eigh_ex}.get(call, CALLS[call])(
        A
    )
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    for whole, part in zip(results, CALLS[call](few), strict=False):
        assert (whole.unflatten(0, (10_000, 1000)) == part).all()


@pytest.mark.parametrize("n", [3, 32])
def test_offsets_past_two_to_the_31(n, device):
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("needs 24 GiB")
    A = sample("cholesky", 1, n, device=device).repeat(2**31 // n**2 + 9, 1, 1)
    A[-3:] = sample("cholesky", 3, n, family="planted")
    assert_contract("cholesky", A[-5:], [batchfact.cholesky(A)[-5:]])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_launch_goes_to_the_tensors_device():
    A = sample("cholesky", 3, 32, device="cuda:1")
    L = batchfact.cholesky(A)
    assert (L.device, torch.cuda.current_device()) == (A.device, 0)
    assert_contract("cholesky", A, [L])
