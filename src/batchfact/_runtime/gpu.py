"""Loads kernels onto a GPU and launches them on torch's current stream."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from ctypes import addressof, c_char_p
from dataclasses import replace
from typing import Any

import torch

from batchfact._runtime import compiler, replay, share, torch_private, waiting
from batchfact._runtime.card import OLDEST_CAPABILITY, Card
from batchfact._runtime.driver_api import (
    DriverOutOfMemoryError,
    beside_captures,
    check,
    driver,
    stream_of,
)
from batchfact._runtime.kernel import Kernel, Launcher
from batchfact._runtime.launches import Launches
from batchfact._runtime.program import Runner, Step, fill_table

Allocator = Callable[[], torch.Tensor]
Sizes = tuple[int, ...]

# `batchfact check` and the tests turn this on, for the calls that are prepared from then on.
POISONS = False


def poisoned(tensor: torch.Tensor) -> torch.Tensor:
    """So that an entry which a kernel fails to write, or reads too early, shows."""
    storage: Any = tensor.untyped_storage()
    storage.fill_(0xFF)  # NaN in every float type
    return tensor


def _card_of(index: int) -> Card:
    found: Any = torch.cuda.get_device_properties(index)
    sizes = (found.multi_processor_count, found.shared_memory_per_block_optin, found.total_memory)
    card = Card(found.name, (found.major, found.minor), *sizes)
    if card.capability < OLDEST_CAPABILITY:
        return card
    try:
        card = card.as_nearest_of(compiler.capabilities())
    except RuntimeError:  # there is no NVRTC, which the first kernel will say
        return card
    if card.refusal:
        warnings.warn(f"batchfact sends every call to torch: {card.refusal}", stacklevel=2)
    return card


class Gpu:
    def __init__(self, index: int) -> None:
        self.card = _card_of(index)
        self._index = index
        self._is_alone = torch.cuda.device_count() == 1  # so no call need ask which is current
        self._functions: dict[Kernel, Any] = {}
        self._loading = threading.Lock()
        self._shares: dict[tuple[Card, int, int], Card] = {}

    @functools.cached_property
    def _device(self) -> Any:
        return check(driver().cuDeviceGet(self._index), "finding the GPU")

    @functools.cached_property
    def _primary(self) -> Any:
        return check(driver().cuDevicePrimaryCtxRetain(self._device), "opening the GPU")

    def _in_context(self, green: Any, function: Any, *arguments: Any) -> Any:
        """The green one, or else the primary."""
        api, doing = driver(), "selecting the GPU"
        context = self._primary if green is None else check(api.cuCtxFromGreenCtx(green), doing)
        check(api.cuCtxPushCurrent(context), doing)
        try:
            return function(*arguments)
        finally:
            api.cuCtxPopCurrent()

    def _stream(self) -> tuple[Any, Any]:
        """torch's current one, and its green context if it has one."""
        handle = torch_private.current_raw_stream(self._index)
        is_of_this_gpu = handle or torch_private.current_device() == self._index
        stream = stream_of(handle)
        return stream, share.green_context(stream) if is_of_this_gpu else None

    def _with_memory(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """For what takes memory from the driver, all of which torch's cache may be holding."""

        def attempt() -> Any:
            with beside_captures():
                return function(*arguments)

        try:
            return self._in_context(None, attempt)
        except DriverOutOfMemoryError:
            torch.cuda.empty_cache()
            return self._in_context(None, attempt)

    def _load(self, kernel: Kernel, code: bytes) -> Any:
        api, doing = driver(), f"loading {kernel.c_type}"
        module = check(api.cuModuleLoadData(code), doing)
        function = check(api.cuModuleGetFunction(module, kernel.name.encode()), doing)
        self._allow_shared(function, kernel.dynamic_shared_bytes)
        return function

    def _allow_shared(self, function: Any, shared_bytes: int) -> None:
        limit = driver().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        check(driver().cuFuncSetAttribute(function, limit, shared_bytes), "sizing shared memory")

    def _ensure_loaded(self, kernels: Iterable[Kernel]) -> None:
        with self._loading:
            if missing := list(set(kernels) - self._functions.keys()):
                for kernel, code in waiting.machine_code(missing, self.card).items():
                    self._functions[kernel] = self._with_memory(self._load, kernel, code)

    def _largest_cluster(self, stream: Any, green: Any, multiprocessors: int) -> int:
        if self.card.largest_cluster == 1:
            return 1
        self._ensure_loaded([probe := fill_table(1)])
        function, shared = self._functions[probe], self.card.shared_bytes
        self._in_context(None, self._allow_shared, function, shared)
        most = min(multiprocessors, self.card.largest_cluster)
        size: int = self._in_context(green, share.largest_cluster, function, shared, stream, most)
        return size

    def share(self) -> Card:
        stream, green = self._stream()
        # A later green context can have the handle of one that is gone, so they are counted anew.
        count = 0 if green is None else share.multiprocessors(self._device, green)
        key = (self.card, int(green or 0), count)
        if (found := self._shares.get(key)) is None:
            count = min(self.card.multiprocessors, share.multiprocessors(self._device, green))
            cluster = self._largest_cluster(stream, green, count)
            found = replace(self.card, multiprocessors=count)
            if cluster < found.largest_cluster:
                found = replace(found, cluster_limit=cluster)
            self._shares[key] = found
        return found

    def is_confined(self) -> bool:
        return self._stream()[1] is not None

    def allocator(self, shape: Sizes, strides: Sizes, dtype: torch.dtype) -> Allocator:
        index, current_device = self._index, torch_private.current_device
        empty_on_current_device = torch_private.empty_on_current_device

        def allocate() -> torch.Tensor:
            if current_device() == index:
                return empty_on_current_device(shape, strides, dtype)
            return torch.empty_strided(shape, strides, dtype=dtype, device=index)

        if POISONS:
            return lambda: poisoned(allocate())
        return (
            functools.partial(empty_on_current_device, shape, strides, dtype)
            if self._is_alone
            else allocate
        )

    def launcher(self, kernel: Kernel, shared_bytes: int | None = None) -> Launcher:
        self._ensure_loaded([kernel])
        # Every call pays for `launch`, so all that it needs is looked up here.
        function, index = self._functions[kernel], self._index
        launch_kernel, current_stream = driver().cuLaunchKernel, torch_private.current_raw_stream
        current_device = torch_private.current_device
        threads, is_alone = kernel.threads, self._is_alone
        shared = kernel.dynamic_shared_bytes if shared_bytes is None else shared_bytes

        def launch(blocks: int, arguments: bytes) -> None:
            pointer = c_char_p(arguments)  # its address is an array of one parameter
            stream, address = stream_of(current_stream(index)), addressof(pointer)
            call = (function, blocks, 1, 1, threads, 1, 1, shared, stream, address, 0)
            # A thread that has not used CUDA yet has no context, and its launch is refused.
            if not (is_alone or current_device() == index) or launch_kernel(*call)[0]:
                reply = self._in_context(self._stream()[1], launch_kernel, *call)
                check(reply, f"launching {kernel.c_type}")

        return launch

    @functools.cached_property
    def _tables(self) -> replay.Tables:
        tables: replay.Tables = self._with_memory(replay.Tables)
        return tables

    def runner(self, steps: Sequence[Step], slots: int) -> Runner:
        self._ensure_loaded([fill_table(slots), *(step.kernel for step in steps)])
        launches = Launches(steps, self._functions, can_start_early=self.card.capability >= (9, 0))
        fill = replay.Fill(self._functions[fill_table(slots)], self.launcher(fill_table(slots)))
        program = replay.Program(launches, fill, self._tables, self._index)

        def run(addresses: Sequence[int]) -> None:
            stream, green = self._stream()
            # A graph would belong to the green context, which its owner may end at any time.
            way = program.run if green is None else program.run_plainly
            self._in_context(green, way, stream, addresses)

        return run
