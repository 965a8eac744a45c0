"""What the runtime asks of the CUDA driver, seen through a driver that only takes notes."""

import itertools
from types import SimpleNamespace

import pytest
import torch
from checks import ON_GPU
from cuda.bindings import driver

from batchfact._runtime import compiler, gpu, replay, torch_private
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.program import Step

pytestmark = pytest.mark.skipif(ON_GPU, reason="on a GPU, tests/gpu use the real driver")


class Arguments(Struct):
    table: Address = 0


KERNEL = Kernel("kernel", "", "Kernel", Arguments, 32)
SUCCESS = driver.CUresult.CUDA_SUCCESS


@pytest.fixture
def noted(monkeypatch):
    state = SimpleNamespace(calls=[], stream=0, capturing=0, device=0, refusals=0)
    handles = itertools.count(100)

    def note(name, *arguments):
        state.calls.append((name, arguments))
        if name == "cuLaunchKernel" and state.refusals:
            state.refusals -= 1
            return (driver.CUresult.CUDA_ERROR_INVALID_CONTEXT,)
        return SUCCESS, state.capturing if name == "cuStreamIsCapturing" else next(handles)

    for name in dir(driver):
        if name.startswith("cu") and name[2].isupper():
            monkeypatch.setattr(driver, name, lambda *x, name=name: note(name, *x))
    card = {"name": "", "major": 9, "minor": 0, "multi_processor_count": 1}
    properties = SimpleNamespace(**card, shared_memory_per_block_optin=0, total_memory=0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: properties)
    monkeypatch.setattr(torch_private, "current_raw_stream", lambda _: state.stream)
    monkeypatch.setattr(torch_private, "current_device", lambda: state.device)
    monkeypatch.setattr(compiler, "cubin", lambda *_: b"")
    monkeypatch.setattr(
        replay, "_passing_table", lambda size, _: torch.empty(size, dtype=torch.int64)
    )
    state.count = lambda name: sum(call == name for call, _ in state.calls)
    yield state
    replay.forget_all()
    replay._spare_tables.clear()


def test_a_launch_for_another_device_is_made_in_its_context(noted):
    launch = gpu.Gpu(1).launcher(KERNEL)
    noted.calls.clear()
    launch(1, b"")
    names = [name for name, _ in noted.calls]
    assert names == ["cuCtxPushCurrent", "cuLaunchKernel", "cuCtxPopCurrent"]


def test_a_refused_launch_is_tried_once_in_context_and_then_raises(noted):
    launch = gpu.Gpu(0).launcher(KERNEL)
    noted.refusals = 1
    launch(1, b"")
    noted.refusals = 2
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_CONTEXT while launching Kernel"):
        launch(1, b"")


def test_a_graph_is_built_once_for_each_stream_and_never_in_a_capture(noted):
    run = gpu.Gpu(0).runner([Step(KERNEL, 1, 32, Arguments())] * 3, 1)
    run([1])
    assert (noted.count("cuLaunchKernelEx"), noted.count("cuGraphLaunch")) == (3, 0)
    for noted.stream in (0, 0, 5, 0):
        run([1])
    assert (noted.count("cuGraphInstantiate"), noted.count("cuGraphLaunch")) == (2, 4)
    noted.calls.clear()
    noted.capturing = 1
    run([1])
    assert (noted.count("cuLaunchKernelEx"), noted.count("cuGraphLaunch")) == (3, 0)
    replay._graphs.clear()
    assert noted.count("cuGraphExecDestroy") == 2


def test_a_step_aside_forks_from_the_main_stream_and_is_joined(noted):
    steps = [Step(KERNEL, 1, 32, Arguments(), aside=i in (1, 2), joins=i == 4) for i in range(5)]
    run = gpu.Gpu(0).runner(steps, 1)
    run([1])
    noted.calls.clear()
    run([1])
    main = next(x[0] for name, x in noted.calls if name == "cuStreamBeginCapture")
    story = [
        ("wait", x[0] == main) if name == "cuStreamWaitEvent" else int(x[0].hStream) == main
        for name, x in noted.calls
        if name in ("cuStreamWaitEvent", "cuLaunchKernelEx")
    ]
    assert story == [True, ("wait", False), False, False, True, ("wait", True), True]


def test_graphs_keep_none_of_torchs_memory_and_hand_their_tables_on(noted, monkeypatch):
    monkeypatch.setattr(replay, "MOST_GRAPHS", 2)
    runs = [gpu.Gpu(0).runner([Step(KERNEL, 1, 32, Arguments())], 1) for _ in range(9)]
    for run in runs:
        run([1])
    monkeypatch.setattr(replay, "_passing_table", None)
    for run in runs:
        run([1])
    assert (noted.count("cuGraphInstantiate"), noted.count("cuMemAlloc")) == (9, 3)
    assert len({graph.table for graph in replay._graphs.values()}) == 2


def test_neither_a_first_nor_a_cooperative_launch_starts_early(noted):
    gpu.Gpu(0).runner([Step(KERNEL, 2, 32, Arguments(), cooperative=i == 1) for i in range(3)], 1)(
        [1]
    )
    names = driver.CUlaunchAttributeID
    launches = (x[0] for name, x in noted.calls if name == "cuLaunchKernelEx")
    assert [[x.id for x in launch.attrs or ()] for launch in launches] == [
        [],
        [names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE],
        [names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION],
    ]
