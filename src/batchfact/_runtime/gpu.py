"""Loads kernels onto a GPU and launches them on torch's current stream."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import addressof, c_char_p
from typing import Any

import torch

from batchfact._runtime import compiler, replay, torch_private
from batchfact._runtime.card import Card
from batchfact._runtime.driver_api import check, driver, stream_of
from batchfact._runtime.kernel import Kernel, Launcher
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


class Gpu:
    def __init__(self, index: int) -> None:
        properties: Any = torch.cuda.get_device_properties(index)
        self.card = Card(
            properties.name,
            (properties.major, properties.minor),
            properties.multi_processor_count,
            properties.shared_memory_per_block_optin,
            properties.total_memory,
        )
        self._index = index
        self._functions: dict[Kernel, Any] = {}
        self._loading = threading.Lock()

    @functools.cached_property
    def _context(self) -> Any:
        device = check(driver().cuDeviceGet(self._index), "finding the GPU")
        return check(driver().cuDevicePrimaryCtxRetain(device), "opening the GPU")

    def _in_context(self, function: Any, *arguments: Any) -> Any:
        check(driver().cuCtxPushCurrent(self._context), "selecting the GPU")
        try:
            return function(*arguments)
        finally:
            driver().cuCtxPopCurrent()

    def _load(self, kernel: Kernel, cubin: bytes) -> Any:
        api, doing = driver(), f"loading {kernel.c_type}"
        module = check(api.cuModuleLoadData(cubin), doing)
        function = check(api.cuModuleGetFunction(module, kernel.name.encode()), doing)
        limit = api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        check(api.cuFuncSetAttribute(function, limit, kernel.dynamic_shared_bytes), doing)
        return function

    def _ensure_loaded(self, kernels: Iterable[Kernel]) -> None:
        with self._loading, ThreadPoolExecutor() as pool:
            missing = list(set(kernels) - self._functions.keys())
            cubins = pool.map(compiler.cubin, missing, [self.card.architecture] * len(missing))
            for kernel, cubin in zip(missing, cubins, strict=True):
                self._functions[kernel] = self._in_context(self._load, kernel, cubin)

    def allocator(self, shape: Sizes, strides: Sizes, dtype: torch.dtype) -> Allocator:
        index, current_device = self._index, torch_private.current_device
        empty_on_current_device = torch_private.empty_on_current_device

        def allocate() -> torch.Tensor:
            if current_device() == index:
                return empty_on_current_device(shape, strides, dtype)
            return torch.empty_strided(shape, strides, dtype=dtype, device=index)

        return (lambda: poisoned(allocate())) if POISONS else allocate

    def launcher(self, kernel: Kernel) -> Launcher:
        self._ensure_loaded([kernel])
        # Every call pays for `launch`, so all that it needs is looked up here.
        function, index = self._functions[kernel], self._index
        launch_kernel, current_stream = driver().cuLaunchKernel, torch_private.current_raw_stream
        current_device = torch_private.current_device
        threads, shared = kernel.threads, kernel.dynamic_shared_bytes

        def launch(blocks: int, arguments: bytes) -> None:
            pointer = c_char_p(arguments)  # its address is an array of one parameter
            stream, address = stream_of(current_stream(index)), addressof(pointer)
            call = (function, blocks, 1, 1, threads, 1, 1, shared, stream, address, 0)
            # A thread that has not used CUDA yet has no context, and its launch is refused.
            if current_device() != index or launch_kernel(*call)[0]:
                check(self._in_context(launch_kernel, *call), f"launching {kernel.c_type}")

        return launch

    def runner(self, steps: Sequence[Step], slots: int) -> Runner:
        self._ensure_loaded([fill_table(slots), *(step.kernel for step in steps)])
        starts_early = self.card.capability >= (9, 0)
        fill = self.launcher(fill_table(slots))
        program = replay.Program(steps, self._functions, fill, self._index, starts_early)
        return functools.partial(self._in_context, program.run)
