"""Runs a program on a GPU: plainly at first, and from its second call on as a CUDA graph.

A graph holds no tensors. Its first launch fills a small table with the addresses that each replay
gives it, so results and workspace are fresh from torch's allocator on every call. A graph only
saves time: where there is no room or no memory for one, the launches stay plain.
"""

import collections
import ctypes
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from batchfact._runtime import program
from batchfact._runtime.driver_api import DriverOutOfMemoryError, beside_captures, check, driver
from batchfact._runtime.kernel import Launcher
from batchfact._runtime.launches import Launches

# A graph serves one program on one stream.
MOST_GRAPHS = 64
# Building one costs several plain runs. So a program takes the place of the least recently used
# graph only if it runs this many times as often, and waits for as many runs after a failure.
RUNS_TO_EARN_A_PLACE = 16
_TABLE_BYTES = 1 << 18  # of all a GPU's, which is enough for a thousand streams


class Fill(NamedTuple):
    """The kernel that fills a table."""

    function: Any
    launch: Launcher


class Tables:
    """A stream's graphs run in turn, so they share one table of each size."""

    def __init__(self) -> None:
        # Not from torch: while `torch.compile` warms up its own graphs, it refuses memory that is
        # kept. And all at once, so that later calls ask the driver for none.
        self._free = int(check(driver().cuMemAlloc(_TABLE_BYTES), "making tables"))
        self._end = self._free + _TABLE_BYTES
        self._of_stream: dict[tuple[int, int], int] = {}

    def of(self, stream_id: int, slots: int) -> int | None:
        size = 8 * program.table_size(slots)
        if (stream_id, size) not in self._of_stream and self._free + size <= self._end:
            self._of_stream[stream_id, size] = self._free
            self._free += size
        return self._of_stream.get((stream_id, size))


def _destroy(destroy: Callable[[Any], Any], handle: Any) -> None:
    with beside_captures():
        destroy(handle)  # which lets a graph that is running finish


class _Graph:
    def __init__(self, launches: Launches, fill: Any, table: int, slots: int, stream: Any) -> None:
        api, doing = driver(), "building a graph"
        self._table, self.last_run = table, 0
        self._lock = threading.Lock()  # threads that share a stream share its graphs
        self._arguments = ctypes.create_string_buffer(program.table_arguments(table, [0] * slots))
        self._parameters = ctypes.c_void_p(ctypes.addressof(self._arguments))  # an array of one
        threads, parameters = program.table_size(slots), ctypes.addressof(self._parameters)
        self._filling = node = api.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams, node.blockDimX = fill, parameters, threads
        node.gridDimX = node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1

        def launch_fill(on: Any) -> None:
            check(api.cuLaunchKernel(fill, 1, 1, 1, threads, 1, 1, 0, on, parameters, 0), doing)

        with beside_captures():
            # A node is named by its place in the captured graph, so that one stays too.
            captured = self._owning(launches.capture(table, launch_fill), api.cuGraphDestroy)
            check(roots := api.cuGraphGetRootNodes(captured, 1), doing)
            flags = api.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY
            executable = check(api.cuGraphInstantiate(captured, flags), doing)
            self._root = roots[1][0]
            self._executable = self._owning(executable, api.cuGraphExecDestroy)
            # Its first launch would otherwise take the memory.
            check(api.cuGraphUpload(executable, stream), "uploading a graph")

    def _owning(self, handle: Any, destroy: Callable[[Any], Any]) -> Any:
        weakref.finalize(self, _destroy, destroy, handle).atexit = False
        return handle

    def run(self, stream: Any, addresses: Sequence[int]) -> None:
        api, executable, doing = driver(), self._executable, "launching a graph"
        with self._lock:
            self._arguments.raw = program.table_arguments(self._table, addresses)
            check(api.cuGraphExecKernelNodeSetParams(executable, self._root, self._filling), doing)
            check(api.cuGraphLaunch(executable, stream), doing)


_graphs: collections.OrderedDict[tuple["Program", int], _Graph] = collections.OrderedDict()
_graphs_lock = threading.Lock()
_clock = itertools.count(1)


def _passing_table(size: int, index: int) -> torch.Tensor:
    return torch.empty(size, dtype=torch.int64, device=index)


class Program:
    """Each run needs the stream's context to be current."""

    def __init__(self, launches: Launches, fill: Fill, tables: Tables, index: int) -> None:
        self._launches, self._fill, self._tables, self._index = launches, fill, tables, index
        self._runs_to_wait, self._has_had_graph = 1, False
        self._misses: collections.deque[int] = collections.deque(maxlen=RUNS_TO_EARN_A_PLACE)

    def _has_place(self) -> bool:
        if len(_graphs) < MOST_GRAPHS:
            return True
        oldest = next(iter(_graphs))
        idle, misses = self._misses[-1] - _graphs[oldest].last_run, self._misses
        # A short burst of runs is believed only once, or bursts in a cycle would build for ever.
        if self._has_had_graph:
            earns = len(misses) == RUNS_TO_EARN_A_PLACE and idle > misses[-1] - misses[0]
        else:
            earns = idle > RUNS_TO_EARN_A_PLACE * (misses[-1] - misses[-2])
        if not earns:
            return False
        del _graphs[oldest]
        return True

    def _build(self, stream: Any, stream_id: int, slots: int) -> _Graph | None:
        self._misses.append(next(_clock))
        self._runs_to_wait -= 1
        if self._runs_to_wait >= 0 or not (table := self._tables.of(stream_id, slots)):
            return None
        if not self._has_place():
            return None
        try:
            return _Graph(self._launches, self._fill.function, table, slots, stream)
        except DriverOutOfMemoryError:
            self._runs_to_wait = RUNS_TO_EARN_A_PLACE
            return None

    def _graph(self, stream: Any, slots: int) -> _Graph | None:
        # Unlike its handle, a stream's id is never used again.
        stream_id = int(check(driver().cuStreamGetId(stream), "looking at the stream"))
        with _graphs_lock:
            graph = _graphs.pop((self, stream_id), None) or self._build(stream, stream_id, slots)
            if graph:
                _graphs[self, stream_id], graph.last_run = graph, next(_clock)
                self._has_had_graph = True
            return graph

    def run_plainly(self, stream: Any, addresses: Sequence[int]) -> None:
        table = _passing_table(program.table_size(len(addresses)), self._index)
        self._fill.launch(1, program.table_arguments(table.data_ptr(), addresses))
        self._launches.launch(table.data_ptr(), stream)

    def run(self, stream: Any, addresses: Sequence[int]) -> None:
        is_captured = check(driver().cuStreamIsCapturing(stream), "looking at the stream")
        if is_captured or (graph := self._graph(stream, len(addresses))) is None:
            self.run_plainly(stream, addresses)
        else:
            graph.run(stream, addresses)


def forget_all() -> None:
    with _graphs_lock:
        _graphs.clear()
