"""Runs a program on a GPU: plainly at first, and from its second call on as a CUDA graph.

A graph holds no tensors, only the address of a small table that one launch fills before each
replay. So results and workspace are fresh from torch's allocator on every call.
"""

import collections
import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import addressof, c_char_p
from typing import Any

import torch

from batchfact._runtime import program, torch_private
from batchfact._runtime.driver_api import check, driver, stream_of
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.program import Step

# A graph serves one program on one stream. The least recently used is dropped past this many.
MOST_GRAPHS = 64


@contextlib.contextmanager
def _owned(handle: Any, destroy: Callable[[Any], Any]) -> Iterator[Any]:
    try:
        yield handle
    finally:
        destroy(handle)


def _new_stream(priority: int) -> contextlib.AbstractContextManager[Any]:
    flags = driver().CUstream_flags.CU_STREAM_NON_BLOCKING
    stream = check(driver().cuStreamCreateWithPriority(flags, priority), "making a stream")
    return _owned(stream, driver().cuStreamDestroy)


def _make_wait(waiting: Any, awaited: Any) -> None:
    flags, doing = driver().CUevent_flags.CU_EVENT_DISABLE_TIMING, "ordering two streams"
    with _owned(check(driver().cuEventCreate(flags), doing), driver().cuEventDestroy) as event:
        check(driver().cuEventRecord(event, awaited), doing)
        check(driver().cuStreamWaitEvent(waiting, event, 0), doing)


def _passing_table(size: int, index: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.int64, device=index)


class Program:
    def __init__(
        self,
        steps: Sequence[Step],
        functions: Mapping[Kernel, Any],
        fill_table: Callable[[int, bytes], None],
        index: int,
        can_start_early: bool,
    ) -> None:
        self._steps, self._functions, self._fill_table = steps, functions, fill_table
        self._index, self._can_start_early = index, can_start_early
        self._has_run = False

    def _launch(self, step: Step, table: int, stream: Any, starts_early: bool) -> None:
        api, attributes = driver(), []
        if step.cluster > 1:
            attributes.append(attribute := api.CUlaunchAttribute())
            attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            size = attribute.value.clusterDim
            size.x, size.y, size.z = step.cluster, 1, 1
        if step.cooperative:
            attributes.append(attribute := api.CUlaunchAttribute())
            attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = 1
        # A cooperative launch may need the whole card. The first must find the table filled.
        elif starts_early and self._can_start_early and step is not self._steps[0]:
            attributes.append(attribute := api.CUlaunchAttribute())
            names = api.CUlaunchAttributeID
            attribute.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
        config = api.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = step.blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = step.threads, 1, 1
        config.sharedMemBytes, config.hStream = step.shared_bytes, stream
        config.attrs, config.numAttrs = attributes, len(attributes)
        pointer = c_char_p(step.packed(table))
        reply = api.cuLaunchKernelEx(config, self._functions[step.kernel], addressof(pointer), 0)
        check(reply, f"launching {step.kernel.c_type}")

    def _launch_overlapped(self, table: int, main: Any, side: Any) -> None:
        side_is_busy = was_aside = False
        for step in self._steps:
            if forked := step.aside and not was_aside:
                _make_wait(side, main)
            if joined := step.joins and side_is_busy:
                _make_wait(main, side)
                side_is_busy = False
            self._launch(step, table, side if step.aside else main, not (forked or joined))
            side_is_busy, was_aside = side_is_busy or step.aside, step.aside
        if side_is_busy:
            _make_wait(main, side)

    def instantiate(self, table: int) -> Any:
        api, doing = driver(), "building a graph"
        # Most steps aside are off the critical path, so the others go first when both are ready.
        priority = 0 if any(step.keeps_pace for step in self._steps) else -1
        with _new_stream(priority) as main, _new_stream(0) as side:
            mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            check(api.cuStreamBeginCapture(main, mode), doing)
            try:
                self._launch_overlapped(table, main, side)
            finally:
                captured = api.cuStreamEndCapture(main)
        flags = api.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY
        with _owned(check(captured, doing), api.cuGraphDestroy) as graph:
            return check(api.cuGraphInstantiate(graph, flags), doing)

    def run(self, addresses: Sequence[int]) -> None:
        """The GPU's context must be current."""
        handle = torch_private.current_raw_stream(self._index)
        stream = stream_of(handle)
        captured = check(driver().cuStreamIsCapturing(stream), "looking at the stream")
        size = program.table_size(len(addresses))
        if captured or not self._has_run:
            table = _passing_table(size, self._index)
            self._fill_table(1, program.table_arguments(table.data_ptr(), addresses))
            for step in self._steps:
                self._launch(step, table.data_ptr(), stream, True)
            self._has_run = True
            return
        graph = _graph(self, self._index, handle, size)
        with graph.lock:  # threads that share a stream share its table
            self._fill_table(1, program.table_arguments(graph.table, addresses))
            check(driver().cuGraphLaunch(graph.executable, stream), "launching a graph")


class _Graph:
    def __init__(self, owner: Program, size: int, spare_tables: list[int]) -> None:
        # Not from torch: while `torch.compile` warms up its own graphs, it refuses memory that is
        # kept. Freeing a table would wait for the GPU, so the stream's next graph gets it instead.
        if not spare_tables:
            memory = check(driver().cuMemAlloc(8 * size), "making a table")
            spare_tables.append(int(memory))
        self.table, self.lock = spare_tables.pop(), threading.Lock()
        weakref.finalize(self, spare_tables.append, self.table).atexit = False
        self.executable = owner.instantiate(self.table)
        # The driver lets a graph that is still running finish.
        weakref.finalize(self, driver().cuGraphExecDestroy, self.executable).atexit = False


# By GPU, stream and size.
_spare_tables: dict[tuple[int, int, int], list[int]] = collections.defaultdict(list)
_graphs: collections.OrderedDict[tuple[Program, int], _Graph] = collections.OrderedDict()
_graphs_lock = threading.Lock()


def _graph(owner: Program, index: int, stream: int, size: int) -> _Graph:
    with _graphs_lock:
        graph = _graphs.pop((owner, stream), None) or _Graph(
            owner, size, _spare_tables[index, stream, size]
        )
        _graphs[owner, stream] = graph
        if len(_graphs) > MOST_GRAPHS:
            _graphs.popitem(last=False)
        return graph


def forget_all() -> None:
    with _graphs_lock:
        _graphs.clear()
