"""Workspace and what is remembered stay within their bounds."""

import weakref

import pytest
import torch
from checks import ON_GPU, assert_same, sample

import batchfact
from batchfact._runtime import backend, chunks, memo, workspace
from batchfact._runtime.card import KNOWN_CARDS
from batchfact._runtime.recorder import Recorder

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


def test_a_batch_that_does_not_merge_goes_in_chunks_too(device, monkeypatch):
    A = sample("cholesky", 4, 129, device=device).unflatten(0, (2, 2)).transpose(0, 1)
    whole = batchfact.cholesky_ex(A)
    monkeypatch.setattr(chunks, "MOST_OF_THE_CARD", 0)
    batchfact.clear_caches()
    assert_same(batchfact.cholesky_ex(A), whole)
    batchfact.clear_caches()


class Peak(Recorder):
    """Counts the bytes of the tensors that are alive."""

    now = most = 0

    def allocator(self, shape, strides, dtype):
        def allocate():
            tensor = Recorder.allocator(self, shape, strides, dtype)()
            self.now += tensor.nbytes
            self.most = max(self.most, self.now)
            weakref.finalize(
                tensor, lambda size=tensor.nbytes: setattr(self, "now", self.now - size)
            )
            return tensor

        return allocate


@pytest.mark.parametrize(
    ("function", "shape", "times"),
    [
        (batchfact.qr, (23863, 300, 300), 2),
        (batchfact.qr, (3, 10**7, 50), 2),
        (lambda A: batchfact.qr(A, "complete"), (3000, 2000, 300), 2),
        (batchfact.cholesky_ex, (3, 30000, 30000), 1),
        (batchfact.cholesky_ex, (12001, 500, 500), 1),
        (batchfact.eigh_ex, (999, 900, 900), 4),
        (batchfact.eigh_ex, (5000, 129, 129), 4),
    ],
)
def test_chunks_and_their_results_keep_the_bound_on_workspace(function, shape, times):
    A = torch.empty(shape, device="meta")
    with backend.standing_in("meta", peak := Peak(KNOWN_CARDS["sm_90"])):
        results = function(A)
    assert 0 < peak.most - sum(x.nbytes for x in results) <= times * A.nbytes + 2**26
