"""Workspace and what is remembered stay within their bounds."""

import pytest
import torch
from checks import ON_GPU, assert_same, sample

import batchfact
from batchfact._runtime import backend, chunks, memo, workspace

CALLS = [
    lambda A: batchfact.cholesky_ex(A, upper=True),
    batchfact.cholesky_jittered,
    lambda A: batchfact.qr(A, "r"),
    batchfact.geqrf,
    lambda A: [batchfact.householder_product(A, A[..., 0, :30])],
    lambda A: [batchfact.eigvalsh(A)],
    batchfact.eigh_ex,
]


@pytest.mark.parametrize("function", CALLS)
def test_a_batch_too_large_for_its_workspace_goes_in_chunks(function, device, monkeypatch):
    A = sample("cholesky", 3, 129, device=device)[None]
    sizes, bind = [], workspace.bind
    monkeypatch.setattr(workspace, "bind", lambda *x: sizes.append(x[2].size) or bind(*x))
    batchfact.clear_caches()
    whole = function(A)
    monkeypatch.setattr(
        chunks, "MOST_OF_THE_CARD", 2.5 * A[0, 0].nbytes / backend.of(device).card.memory_bytes
    )
    batchfact.clear_caches()
    chunked = function(A)
    batchfact.clear_caches()
    assert max(sizes[1:]) < 0.7 * sizes[0]
    assert_same(chunked, whole)
    assert [x.stride() for x in chunked] == [x.stride() for x in whole]


@pytest.mark.skipif(ON_GPU, reason="tests/gpu has this with real launches")
def test_two_thousand_shapes_leave_the_caches_bounded(emulator):
    for batch in range(1, 2001):
        batchfact.cholesky_ex(torch.ones(1, 1, 1).expand(batch, 1, 1))
    assert max(x.cache_info().currsize for x in memo._memories) == memo.REMEMBERED_CALLS
    batchfact.clear_caches()
    assert not any(x.cache_info().currsize for x in memo._memories)
