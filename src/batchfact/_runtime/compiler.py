"""CUDA C++ to machine code, by NVRTC. This needs no GPU.

`CONTRIBUTING.md` describes the switches that are read from the environment here.
"""

import functools
import hashlib
import logging
import math
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from batchfact._runtime import cache, nvrtc
from batchfact._runtime.kernel import INCLUDE_ROOT, Kernel

_OPTIONS = ("--std=c++17", "--device-as-default-execution-space", "--ptxas-options=-v")
_INCLUDE = re.compile(rb'^#include "(.+)"', re.MULTILINE)
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_locks: dict[tuple[str, str], threading.Lock] = {}


@dataclass(frozen=True)
class Compiled:
    cubin: bytes  # or PTX again, for a virtual architecture: the driver loads either
    ptx: bytes
    log: str  # has the counts of registers and spills


def version() -> tuple[int, int]:
    _, major, minor = nvrtc.api().nvrtcVersion()
    return major, minor


def capabilities() -> list[tuple[int, int]]:
    return [divmod(number, 10) for number in nvrtc.check(nvrtc.api().nvrtcGetSupportedArchs())]


def cores() -> int:
    """Those that this process may use: a container can see more than its quota."""
    seen = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    try:
        quota, period = map(int, _CPU_QUOTA.read_text().split())
    except (OSError, ValueError):  # it reads "max" if there is none
        return seen
    return min(seen, math.ceil(quota / period))


def _is_on(switch: str) -> bool:
    return os.environ.get(switch, "") not in ("", "0")


def dump_folder() -> str | None:
    return os.environ.get("BATCHFACT_DUMP_DIR")


def _options(kernel: Kernel, architecture: str) -> list[str]:
    lines = ["--generate-line-info"] * _is_on("BATCHFACT_LINE_INFO")
    split = [f"--split-compile={kernel.compiler_threads}"] * (kernel.compiler_threads > 1)
    return [*_OPTIONS, *lines, *split, f"-arch={architecture}"]


@functools.cache
def included(header: str, roots: Sequence[Path] = (INCLUDE_ROOT,)) -> dict[str, bytes]:
    """The text of the header and of all that it includes, each from the first root that has it."""
    path = next((root / header for root in roots if (root / header).exists()), roots[0] / header)
    found = {header: path.read_bytes()}
    for name in _INCLUDE.findall(found[header]):
        found |= included(name.decode(), roots)
    return found


def longest_first(kernels: Iterable[Kernel]) -> list[Kernel]:
    """Those that are known to be slow, and then by the size of their sources."""

    def length(kernel: Kernel) -> tuple[bool, int]:
        return kernel.is_slow_to_compile, sum(map(len, included(kernel.header).values()))

    return sorted(kernels, key=length, reverse=True)


def compile_kernel(kernel: Kernel, architecture: str, child: nvrtc.Child | None = None) -> Compiled:
    options = _options(kernel, architecture)
    # Beside a driver NVRTC has a cache of its own, and what comes from that has no log.
    if (dump_folder() or _is_on("BATCHFACT_LOG_COMPILES")) and version() >= (12, 9):
        options.append("--no-cache")
    build = child.build if child else nvrtc.build
    cubin, ptx, log = build(kernel.source, included(kernel.header), options)
    if not ptx:
        raise RuntimeError(f"batchfact: {kernel.c_type} did not compile for {architecture}:\n{log}")
    return Compiled(ptx if architecture.startswith("compute") else cubin, ptx.rstrip(b"\0"), log)


def cache_key(kernel: Kernel, architecture: str) -> str:
    inputs = (kernel.source, included(kernel.header), _options(kernel, architecture), version())
    return f"{kernel.name}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:32]}"


def _keep(kernel: Kernel, compiled: Compiled, stem: Path) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    files = {".cu": kernel.source.encode(), ".log": compiled.log.encode(), ".ptx": compiled.ptx}
    for suffix, content in (files | {".cubin": compiled.cubin}).items():
        stem.with_suffix(suffix).write_bytes(content)
    if not compiled.cubin.startswith(b"\x7fELF"):
        return
    if nvdisasm := shutil.which("nvdisasm"):
        command = [nvdisasm, "--print-line-info", str(stem.with_suffix(".cubin"))]
        stem.with_suffix(".sass").write_bytes(subprocess.check_output(command))
    else:
        logging.getLogger("batchfact").warning("No SASS for %s: nvdisasm is not on PATH", stem.name)


def cached(kernel: Kernel, architecture: str) -> bytes | None:
    return cache.read(cache_key(kernel, architecture))


def lock_of(kernel: Kernel, architecture: str) -> threading.Lock:
    """A thread holds it while it compiles the kernel."""
    return _locks.setdefault((kernel.source, architecture), threading.Lock())


def cubin(kernel: Kernel, architecture: str, child: nvrtc.Child | None = None) -> bytes:
    """The kernel's machine code, from the cache on disk if it is there, or is on its way."""
    key = cache_key(kernel, architecture)
    with lock_of(kernel, architecture):
        code = None if dump_folder() else cache.read(key)
        return code or _compile_and_store(kernel, architecture, key, child)


def _compile_and_store(
    kernel: Kernel, architecture: str, key: str, child: nvrtc.Child | None
) -> bytes:
    start, folder = time.perf_counter(), dump_folder()
    compiled = compile_kernel(kernel, architecture, child)
    cache.write(key, compiled.cubin)
    if _is_on("BATCHFACT_LOG_COMPILES"):
        usage = "; ".join(re.findall(r"\d+ bytes stack frame.*|Used \d+ registers.*", compiled.log))
        what = f"{kernel.c_type} for {architecture} in {time.perf_counter() - start:.1f} s"
        print(f"batchfact: compiled {what}: {usage}", file=sys.stderr)
    if folder:
        _keep(kernel, compiled, Path(folder).expanduser() / key)
    return compiled.cubin
