"""Runs a program with and without `batchfact.accelerate`, for the examples beside this file."""

import contextlib
import statistics
import time
from collections.abc import Callable

import torch

import batchfact

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def compare(program: Callable[[], float], rounds: int = 9) -> None:
    """`program` is ordinary torch code, and returns the figure by which its result is judged."""
    modes = {"torch": contextlib.nullcontext, "batchfact": batchfact.accelerate}
    times: dict[str, list[float]] = {name: [] for name in modes}
    results = {}
    for _ in range(1 + rounds):  # in turns, so that a busy spell of the host hits both
        for name, mode in modes.items():
            torch.manual_seed(0)
            with mode() as handle:
                start, results[name], end = now(), program(), now()
            times[name].append(end - start)
    for name, (_, *warm) in times.items():  # the first run compiles
        print(f"{name:10} {statistics.median(warm):8.4f} s, result {results[name]:.7g}")
    print(handle)
