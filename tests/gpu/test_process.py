"""batchfact is a good guest: it works wherever torch does, and disturbs nothing else."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from checks import CALLS, assert_contract, assert_same, sample
from cuda.bindings import driver

import batchfact

LARGE = ["cholesky", "qr", "eigh"]


@pytest.fixture(params=["context", "stream"])
def partition(request):
    """Gives a context manager, under which work has only so many multiprocessors."""
    green_contexts = pytest.importorskip("torch.cuda.green_contexts")

    @contextlib.contextmanager
    def confined(multiprocessors):
        green = green_contexts.GreenContext.create(num_sms=multiprocessors, device_id=0)
        KEPT.append(green)
        torch.cuda.synchronize()
        with contextlib.ExitStack() as stack:
            if request.param == "stream":
                stack.enter_context(torch.cuda.stream(green.Stream()))
            else:
                green.set_context()
                stack.callback(green.pop_context)
            yield
            torch.cuda.current_stream().synchronize()

    return confined


KEPT = []  # torch's allocator goes on holding memory under their streams


@pytest.mark.parametrize("call", LARGE)
def test_calls_in_a_green_context_keep_their_streams_order(call, partition, device):
    A = sample(call, 2, 600, device=device)
    for _ in range(3):  # outside it, there is now a graph
        CALLS[call](A)
    with partition(16):
        results = []
        for _ in range(4):
            late = torch.zeros_like(A)
            torch.cuda._sleep(20_000_000)
            results.append([x.clone() for x in CALLS[call](late.copy_(A))])
    for each in results:
        assert_contract(call, A, each)


@pytest.mark.parametrize("n", [3200, 4200])
def test_a_chase_that_wants_more_than_the_partition_has(n, partition, device, monkeypatch):
    """Blocks that wait for each other are sure to run together only with a multiprocessor each."""
    waiting, launch = [], driver.cuLaunchKernelEx

    def spy(config, *rest):
        cooperative = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        waiting.extend(config.gridDimX for x in config.attrs or () if x.id == cooperative)
        return launch(config, *rest)

    A = torch.arange(1.0, n + 1, device=device).diag().repeat(3, 1, 1)
    with batchfact.accelerate():
        torch.linalg.eigvalsh(A)
        monkeypatch.setattr(driver, "cuLaunchKernelEx", spy)
        with partition(8):
            results = [batchfact.eigvalsh(A), torch.linalg.eigvalsh(A)]
    assert max(waiting, default=0) <= 8
    for w in results:
        torch.testing.assert_close(w, A.diagonal(0, 1, 2))


@pytest.mark.parametrize("n", [19, 310])
@pytest.mark.parametrize("call", LARGE)
def test_a_capture_in_another_thread_survives_early_calls(call, n, device):
    A, x, graph = (
        sample(call, 7, n, device=device),
        torch.ones(8, device=device),
        torch.cuda.CUDAGraph(),
    )
    stream, began, called = torch.cuda.Stream(), threading.Event(), threading.Event()
    batchfact.clear_caches()

    def capture():
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            x.add_(1)
            began.set()
            called.wait()
            x.add_(1)
            graph.capture_end()

    with ThreadPoolExecutor(1) as thread, torch.cuda.stream(stream):
        # torch's own allocator may not ask the driver meanwhile either, so it gets memory first.
        reserved = [A.new_zeros(size) for size in (2**25, *[2**17] * 8)]
        del reserved
        torch.cuda.synchronize()
        capturing = thread.submit(capture)
        began.wait()
        try:
            results = [CALLS[call](A) for _ in range(3)]
        finally:
            called.set()
        capturing.result()
    graph.replay()
    torch.cuda.synchronize()
    assert x.tolist() == [3] * 8
    assert_contract(call, A, results[-1])


def in_a_new_process(program):
    prelude = f"import sys; sys.path[:0] = {sys.path!r}\nimport torch, batchfact\n"
    done = subprocess.run([sys.executable, "-c", prelude + program], capture_output=True, text=True)
    assert done.stdout == "right\n", done.stderr


FILL_THE_CACHE = """
held, size = [], 2**36
while size >= 512:
    try:
        held.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    except torch.OutOfMemoryError:
        size //= 2
del held
"""


@pytest.mark.alone
@pytest.mark.parametrize("before", [0, 1])
def test_calls_work_while_torchs_cache_holds_the_whole_card(before):
    in_a_new_process(f"""
A = 4 * torch.eye(300, device="cuda")
calls = [batchfact.cholesky_ex, batchfact.geqrf, batchfact.eigh_ex]
for call in calls * {before}:
    call(A)
{FILL_THE_CACHE}
results = [call(A)[0] for call in calls * 3]
print("right" if [x.cpu().max() for x in results] == [2, 4, 4] * 3 else results)
""")


def test_a_thread_that_outlives_the_main_one():
    in_a_new_process("""
import threading
A = 4 * torch.eye(300, device="cuda")
def late():
    threading.main_thread().join()
    print("right" if batchfact.cholesky(A)[0, 0] == batchfact.cholesky(A[:9, :9])[0, 0] == 2 else A)
threading.Thread(target=late).start()
""")


def test_the_first_call_of_a_process_can_be_captured():
    in_a_new_process("""
A, graph = 4 * torch.eye(300, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    L = batchfact.cholesky_ex(A).L
graph.replay()
print("right" if torch.equal(2 * L, A) else L)
""")


def test_cycling_through_more_shapes_than_graphs_builds_no_more(device, monkeypatch):
    built, instantiate = [], driver.cuGraphInstantiate
    monkeypatch.setattr(driver, "cuGraphInstantiate", lambda *x: built.append(1) or instantiate(*x))
    A = sample("cholesky", 1, 130, device=device)
    batchfact.clear_caches()
    rounds = [
        [batchfact.cholesky_ex(A.expand(k, -1, -1)).L[-1] for k in range(1, 66)] for _ in range(20)
    ]
    assert len(built) == 64
    assert_same(rounds[-1], rounds[0])


@pytest.mark.alone
@pytest.mark.parametrize(
    ("call", "shape", "times"),
    [
        ("qr", (23863, 300, 300), 2),
        ("cholesky", (3, 30000, 30000), 1),
        ("eigh", (999, 900, 900), 4),
    ],
)
def test_a_batch_in_chunks_keeps_the_bound_on_workspace(call, shape, times, device):
    if torch.cuda.mem_get_info()[0] < 60 * 2**30:
        pytest.skip("needs 60 GiB")
    A = torch.eye(shape[-1], device=device).expand(shape)
    torch.cuda.reset_peak_memory_stats()
    results = CALLS[call](A)
    workspace = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    assert workspace <= times * A.numel() * 4 + 2**26
    assert torch.equal(results[-1][-1].abs(), A[0])
