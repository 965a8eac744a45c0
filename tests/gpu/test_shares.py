"""Plans follow what the driver and the compiler say that there is."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from checks import CALLS, assert_contract, sample
from gpu.test_process import LARGE
from gpu.test_process import partition as partition

import batchfact
from batchfact._runtime import backend, compiler, gpu
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.program import Step


class Arguments(Struct):
    table: Address = 0


def test_a_program_stays_inside_its_partition(partition, device):
    kernel = Kernel("where", str(Path(__file__).with_name("where.cuh")), "Where", Arguments, 1024)
    found, where = backend.of(device), torch.zeros(4096, dtype=torch.int32, device=device)
    run = found.runner([Step(kernel, len(where), 1024, Arguments())], 1)

    def multiprocessors():
        for _ in range(3):
            run([where.data_ptr()])
        return len(where.unique())

    assert multiprocessors() == found.share().multiprocessors == found.card.multiprocessors
    with partition(16):
        assert multiprocessors() == found.share().multiprocessors == 16


def test_foreach_stays_on_the_partitions_stream(partition, device):
    matrices, streams = [sample("qr", 1, n, device=device)[0] for n in (9, 200, 300)], set()
    with partition(16):
        batchfact.foreach(lambda A: streams.add(torch.cuda.current_stream()) or A, matrices)
        assert streams == {torch.cuda.current_stream()}


def check_large_routes(device, dtype, orders):
    for call in LARGE:
        for n in orders:
            A = sample(call, 2, n, dtype, device)
            assert batchfact.explain(call, A).route != "torch"
            for _ in range(2):
                assert_contract(call, A, CALLS[call](A))


@pytest.mark.parametrize("cluster", [2, 4])
def test_plans_for_a_few_multiprocessors_in_small_clusters(cluster, dtype, device, monkeypatch):
    found = backend.of(device)
    monkeypatch.setattr(
        found, "card", replace(found.card, multiprocessors=6, cluster_limit=cluster)
    )
    assert found.share().largest_cluster <= cluster
    check_large_routes(device, dtype, (600, 1300))


def test_a_card_after_all_that_nvrtc_knows(device, monkeypatch):
    if backend.of(device).card.capability < (9, 0):
        pytest.skip("there is no earlier architecture to stand for this one")
    monkeypatch.setattr(compiler, "capabilities", lambda: [(7, 5), (8, 0), (8, 6)])
    monkeypatch.setattr(backend, "_gpu", lambda _, found=gpu.Gpu(device.index): found)  # noqa: B008
    batchfact.clear_caches()
    try:
        assert backend.of(device).card.architecture == "compute_86"
        check_large_routes(device, torch.float32, (20, 420))
    finally:
        batchfact.clear_caches()
