"""Say what batchfact finds on this machine, and what to do about what is missing."""

import argparse
import importlib.metadata
import platform
import tempfile
from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch

import batchfact
from batchfact._runtime import cache, compiler
from batchfact.cli._bench import missing_packages


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAULT"]
    subject: str
    found: str
    advice: str = ""


def _torch() -> Finding:
    if torch.version.cuda:
        return Finding("ok", "torch", f"{torch.__version__}, built for CUDA {torch.version.cuda}")
    if torch.version.hip:
        found = f"{torch.__version__}, built for ROCm {torch.version.hip}"
        return Finding("note", "torch", found, "Every call goes to torch: the kernels need CUDA.")
    advice = "Every call goes to torch. For the kernels, install a CUDA build: see pytorch.org."
    return Finding("note", "torch", f"{torch.__version__}, built without CUDA", advice)


def _compiler() -> Iterator[Finding]:
    has_nvidia_gpu = torch.version.cuda and torch.cuda.is_available()
    level: Literal["note", "FAULT"] = "FAULT" if has_nvidia_gpu else "note"
    major = (torch.version.cuda or "13").split(".")[0]
    try:
        yield Finding("ok", "cuda-bindings", importlib.metadata.version("cuda-bindings"))
        yield Finding("ok", "NVRTC", "{}.{}".format(*compiler.version()))
    except importlib.metadata.PackageNotFoundError:
        yield Finding(level, "cuda-bindings", "missing", f"pip install 'cuda-bindings=={major}.*'")
    except RuntimeError as error:
        package = "nvidia-cuda-nvrtc-cu12" if major == "12" else "nvidia-cuda-nvrtc"
        advice = f"pip install 'cuda-bindings=={major}.*' '{package}=={major}.*'"
        yield Finding(level, "NVRTC", f"not loaded: {error.__cause__}".splitlines()[0], advice)


def _cache() -> Finding:
    try:
        folder = cache.directory()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except (OSError, RuntimeError) as error:
        advice = "Each process will compile anew. Set BATCHFACT_CACHE_DIR to a writable folder."
        return Finding("note", "kernel cache", f"not writable: {error}", advice)
    return Finding("ok", "kernel cache", f"{folder}, {len(list(folder.iterdir()))} entries")


def _gpu(index: int) -> Finding:
    subject, name = f"GPU {index}", torch.cuda.get_device_name(index)
    try:
        A = torch.tensor([[4.0, 2.0], [2.0, 10.0]], device=f"cuda:{index}")
        explanation = batchfact.explain("cholesky", A)
        if explanation.route == "torch":
            advice = f"Every call goes to torch: {explanation.reason}."
            return Finding("note", subject, name, advice)
        factor = batchfact.cholesky(A).tolist()
    except RuntimeError as error:
        advice = "Fix any fault above. Otherwise check that the driver supports torch's CUDA."
        return Finding("FAULT", subject, f"{name}: {error}", advice)
    if factor != [[2, 0], [1, 3]]:
        return Finding("FAULT", subject, f"{name}: a trial kernel gave {factor}", "Report this.")
    return Finding("ok", subject, f"{name}; a trial kernel gave the right result")


def _findings() -> Iterator[Finding]:
    yield Finding(
        "ok", "batchfact", f"{batchfact.__version__} on Python {platform.python_version()}"
    )
    yield _torch()
    yield from _compiler()
    yield _cache()
    if torch.cuda.is_available():
        yield from map(_gpu, range(torch.cuda.device_count()))
    else:
        advice = "If there is one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
        yield Finding("note", "GPU", "torch sees none, so every call goes to torch", advice)
    if missing := missing_packages():
        advice = f"pip install {' '.join(missing)}"
        yield Finding("note", "benchmark", "lacks packages", advice)
    else:
        yield Finding("ok", "benchmark", "has its packages")


def run(options: argparse.Namespace) -> int:
    """Returns 1 if there is a GPU that the kernels should run on and do not."""
    faults = 0
    for finding in _findings():
        print(f"{finding.level:6}{finding.subject:15}{finding.found}")
        if finding.advice:
            print(f"{'':21}{finding.advice}")
        faults += finding.level == "FAULT"
    return 1 if faults else 0
