"""Asks the driver how much of a GPU the work on a stream can have.

A green context gives a stream some of the multiprocessors. MIG and MPS do so for a whole process.
"""

from typing import Any

from batchfact._runtime.card import PORTABLE_CLUSTER
from batchfact._runtime.driver_api import check, cluster_attribute, driver, launch_config


def green_context(stream: Any) -> Any:
    """The stream's, or None. The null stream's is the thread's own, on whichever GPU that is."""
    failed, _, green = driver().cuStreamGetCtx_v2(stream)
    return None if failed or not int(green) else green  # it fails in a thread with no context


def multiprocessors(device: Any, green: Any) -> int:
    api, doing = driver(), "counting multiprocessors"
    name = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    count: int = check(api.cuDeviceGetAttribute(name, device), doing)
    if green is None:
        return count
    kind = api.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
    return min(count, int(check(api.cuGreenCtxGetDevResource(green, kind), doing).sm.smCount))


def largest_cluster(function: Any, shared_bytes: int, stream: Any, most: int) -> int:
    """Of blocks with so much shared memory that each takes a multiprocessor, as ours may."""
    size = PORTABLE_CLUSTER
    while size > 1:
        config = launch_config(size, 32, shared_bytes, [cluster_attribute(size)])
        config.hStream = stream
        failed, clusters = driver().cuOccupancyMaxActiveClusters(function, config)
        if size <= most and not failed and clusters:
            break
        size //= 2
    return size
