"""The CUDA driver, through cuda-bindings."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch


class DriverOutOfMemoryError(torch.OutOfMemoryError):
    """The driver, and not torch's allocator, found no memory."""


@functools.cache
def driver() -> Any:
    try:
        from cuda.bindings import driver as module
    except ImportError as error:
        raise RuntimeError(
            f"batchfact needs the package cuda-bindings to launch its kernels: {error}. "
            "Run `batchfact doctor` for what to install."
        ) from error
    return module


def check(reply: tuple[Any, ...], doing: str) -> Any:
    """The last value of a driver call's reply, unless the call failed."""
    if reply[0]:
        is_memory = reply[0] == driver().CUresult.CUDA_ERROR_OUT_OF_MEMORY
        kind = DriverOutOfMemoryError if is_memory else RuntimeError
        raise kind(f"batchfact: CUDA failed with {reply[0].name} while {doing}")
    return reply[-1]


@functools.lru_cache(256)
def stream_of(handle: int) -> Any:
    return driver().CUstream(handle)


@contextlib.contextmanager
def beside_captures() -> Iterator[None]:
    """For calls that no stream sees. They would otherwise end any graph capture in the process."""
    exchange = driver().cuThreadExchangeStreamCaptureMode
    relaxed = driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = check(exchange(relaxed), "setting the thread's capture mode")
    try:
        yield
    finally:
        exchange(before)


def cluster_attribute(blocks: int) -> Any:
    attribute = driver().CUlaunchAttribute()
    attribute.id = driver().CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    size = attribute.value.clusterDim
    size.x, size.y, size.z = blocks, 1, 1
    return attribute


def launch_config(blocks: int, threads: int, shared_bytes: int, attributes: list[Any]) -> Any:
    config = driver().CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = blocks, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes, config.attrs, config.numAttrs = shared_bytes, attributes, len(attributes)
    return config
