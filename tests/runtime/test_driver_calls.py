"""What the runtime asks of the CUDA driver, seen through a driver that only takes notes."""

import ctypes
import itertools
import threading
from types import SimpleNamespace

import pytest
import torch
from checks import ON_GPU
from cuda.bindings import driver

import batchfact
from batchfact._runtime import backend, compiler, gpu, replay, torch_private
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.program import Step

pytestmark = pytest.mark.skipif(ON_GPU, reason="on a GPU, tests/gpu use the real driver")


class Arguments(Struct):
    table: Address = 0


KERNEL = Kernel("kernel", "_runtime/table.cuh", "Kernel", Arguments, 32)
ENDS_CAPTURES = ("cuMemAlloc", "cuModuleLoadData", "cuGraphInstantiate", "cuGraphExecDestroy")
SUCCESS = driver.CUresult.CUDA_SUCCESS


@pytest.fixture
def noted(monkeypatch):
    state = SimpleNamespace(calls=[], stream=0, capturing=0, device=0, green=0, cluster=8)
    state.refusals, state.full, state.capability, state.is_relaxed = 0, set(), (9, 0), False
    handles, modes = itertools.count(100), driver.CUstreamCaptureMode

    def note(name, *arguments):
        state.calls.append((name, arguments))
        assert state.is_relaxed or name not in ENDS_CAPTURES
        if name in state.full:
            return (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)
        if name == "cuLaunchKernel" and state.refusals:
            state.refusals -= 1
            return (driver.CUresult.CUDA_ERROR_INVALID_CONTEXT,)
        if name == "cuThreadExchangeStreamCaptureMode":
            before = modes(2 * state.is_relaxed)
            state.is_relaxed = arguments[0] == modes.CU_STREAM_CAPTURE_MODE_RELAXED
            return SUCCESS, before
        if name == "cuOccupancyMaxActiveClusters":
            return SUCCESS, int(arguments[1].gridDimX <= state.cluster)
        answers = {
            "cuStreamIsCapturing": [state.capturing],
            "cuGraphGetRootNodes": [["root"], 1],
            "cuStreamGetId": [state.stream],
            "cuStreamGetCtx_v2": [1, state.green],
            "cuCtxFromGreenCtx": ["green"],
            "cuDeviceGetAttribute": [132],
            "cuGreenCtxGetDevResource": [SimpleNamespace(sm=SimpleNamespace(smCount=state.green))],
        }
        return SUCCESS, *answers.get(name, [next(handles)])

    def properties(index):
        card = dict(zip(("major", "minor"), state.capability, strict=True), name="")
        sizes = {"shared_memory_per_block_optin": 0, "total_memory": 0}
        return SimpleNamespace(**card, **sizes, multi_processor_count=132)

    for name in dir(driver):
        if name.startswith("cu") and name[2].isupper():
            monkeypatch.setattr(driver, name, lambda *x, name=name: note(name, *x))
    monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
    monkeypatch.setattr(torch.cuda, "empty_cache", state.full.clear)
    monkeypatch.setattr(torch_private, "current_raw_stream", lambda _: state.stream)
    monkeypatch.setattr(torch_private, "current_device", lambda: state.device)
    monkeypatch.setattr(compiler, "cubin", lambda kernel, architecture: b"")
    monkeypatch.setattr(compiler, "cached", lambda kernel, architecture: None)
    monkeypatch.setattr(replay, "_passing_table", lambda size, _: torch.empty(size).long())
    state.count = lambda name: sum(call == name for call, _ in state.calls)
    yield state
    replay.forget_all()


def programs(count):
    card = gpu.Gpu(0)
    return [card.runner([Step(KERNEL, 1, 32, Arguments())], 1) for _ in range(count)]


def test_a_launch_for_another_device_is_made_in_its_context(noted):
    launch = gpu.Gpu(1).launcher(KERNEL)
    noted.calls.clear()
    launch(1, b"")
    names = [name for name, _ in noted.calls]
    assert names == ["cuCtxPushCurrent", "cuLaunchKernel", "cuCtxPopCurrent"]


@pytest.mark.parametrize("gpus", [1, 2])
def test_only_a_process_with_several_gpus_asks_which_is_current(gpus, noted, monkeypatch):
    asked = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch_private, "current_device", lambda: asked.append(1) or 0)
    monkeypatch.setattr(torch_private, "empty_on_current_device", lambda *kind: kind)
    monkeypatch.setattr(gpu, "POISONS", False)
    card = gpu.Gpu(0)
    card.launcher(KERNEL)(1, b"")
    assert card.allocator((3,), (1,), torch.int32)() == ((3,), (1,), torch.int32)
    assert (noted.count("cuLaunchKernel"), len(asked)) == (1, 2 * (gpus > 1))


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
    assert (noted.count("cuGraphExecDestroy"), noted.count("cuGraphDestroy")) == (2, 2)


def test_a_replay_gives_its_addresses_to_the_graphs_first_node(noted):
    (run,) = programs(1)
    run([1]), run([2])
    noted.calls.clear()
    run([3])
    *_, (setting, (_, node, filling)), (launching, _), _ = noted.calls
    assert (setting, node, launching) == ("cuGraphExecKernelNodeSetParams", "root", "cuGraphLaunch")
    arguments = ctypes.c_void_p.from_address(int(filling.kernelParams)).value
    assert (ctypes.c_int64 * 3).from_address(arguments)[1:] == [3, 0]
    assert not noted.count("cuLaunchKernel")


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


def test_later_calls_take_no_memory_from_the_driver_or_from_torch(noted, monkeypatch):
    for run in (runs := programs(9)):
        run([1])
    noted.calls.clear()
    monkeypatch.setattr(replay, "_passing_table", None)
    for run in runs:
        run([1])
    assert (noted.count("cuGraphInstantiate"), noted.count("cuMemAlloc")) == (9, 0)


def test_a_full_card_leaves_the_launches_plain_for_a_while(noted):
    (run,) = programs(1)
    noted.full.add("cuGraphUpload")
    for _ in range(2 + replay.RUNS_TO_EARN_A_PLACE):
        run([1])
    names = ("cuGraphInstantiate", "cuGraphExecDestroy", "cuGraphLaunch")
    assert [noted.count(name) for name in names] == [1, 1, 0]
    noted.full.clear()
    run([1])
    assert noted.count("cuGraphLaunch") == 1


def test_loading_takes_memory_back_from_torchs_cache_and_else_raises_its_error(noted, monkeypatch):
    noted.full.add("cuModuleLoadData")
    gpu.Gpu(0).launcher(KERNEL)
    noted.full.add("cuModuleLoadData")
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    with pytest.raises(torch.OutOfMemoryError, match="loading Kernel"):
        gpu.Gpu(0).launcher(KERNEL)


def test_a_graph_gives_way_only_to_a_program_that_runs_much_more_often(noted):
    runs = programs(replay.MOST_GRAPHS + 1)
    for run in runs * (replay.RUNS_TO_EARN_A_PLACE + 2):
        run([1])
    assert noted.count("cuGraphInstantiate") == replay.MOST_GRAPHS
    for _ in range(replay.RUNS_TO_EARN_A_PLACE):
        runs[-1]([1])
    assert noted.count("cuGraphInstantiate") == replay.MOST_GRAPHS + 1
    assert noted.count("cuGraphExecDestroy") == 1


def test_a_new_program_gets_a_graph_at_its_second_run_but_bursts_in_a_cycle_build_once(noted):
    runs = programs(2 * replay.MOST_GRAPHS)
    for _ in range(3):
        for run in runs:
            run([1]), run([1])
        assert noted.count("cuGraphInstantiate") == len(runs)


def test_a_green_context_gets_plain_launches_in_that_context(noted):
    (run,), noted.green = programs(1), 16
    noted.calls.clear()
    for _ in range(3):
        run([1])
    assert noted.count("cuLaunchKernelEx") == 3
    assert {x for name, x in noted.calls if name == "cuCtxPushCurrent"} == {("green",)}


@pytest.mark.parametrize(
    ("green", "cluster", "expected"), [(0, 8, (132, 8)), (0, 2, (132, 2)), (6, 8, (6, 4))]
)
def test_plans_get_what_the_driver_says_that_the_stream_has(green, cluster, expected, noted):
    noted.green, noted.cluster = green, cluster
    share = gpu.Gpu(0).share()
    assert (share.multiprocessors, share.largest_cluster) == expected


def test_kernels_load_when_no_thread_can_start(noted, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    programs(1)
    assert noted.count("cuModuleLoadData") == 2


@pytest.mark.parametrize(
    ("capability", "architecture"),
    [((9, 0), "sm_90a"), ((10, 3), "sm_100"), ((11, 0), "compute_100"), ((12, 1), "sm_120")],
)
def test_an_unknown_card_gets_the_nearest_architecture(
    capability, architecture, noted, monkeypatch
):
    known = [(7, 5), (8, 0), (8, 6), (8, 7), (8, 9), (9, 0), (10, 0), (10, 1), (12, 0)]  # by 12.8
    monkeypatch.setattr(compiler, "capabilities", lambda: known)
    noted.capability = capability
    assert gpu.Gpu(0).card.architecture == architecture


def test_with_no_architecture_that_runs_calls_go_to_torch_after_one_warning(noted, monkeypatch):
    monkeypatch.setattr(compiler, "capabilities", lambda: [(7, 5)])
    with pytest.warns(UserWarning, match="no architecture that runs on sm_90") as warnings:
        card = gpu.Gpu(0)
    with backend.standing_in("cpu", card):
        assert [batchfact.cholesky(4 * torch.eye(n))[0, 0] for n in (1, 200)] == [2, 2]
    assert len(warnings) == 1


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
