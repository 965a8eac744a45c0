"""How long each program waits for kernels with an empty cache, in a process of its own.

For a smaller host, confine it: taskset -c 0,1 python tools/first_run.py
"""

import contextlib
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from multiprocessing.connection import Connection

import torch

import batchfact
from batchfact._runtime import ahead, waiting
from batchfact.bench._programs import PROGRAMS
from batchfact.bench._programs.program import Run, size

GROWING = "bayesian-optimization"


def bayesian_optimization(device: torch.device) -> Run:
    """Its data set grows through several sizes of kernel."""
    from botorch.acquisition import qLogExpectedImprovement
    from botorch.fit import fit_gpytorch_mll
    from botorch.models import SingleTaskGP
    from botorch.optim import optimize_acqf
    from botorch.test_functions import Hartmann
    from gpytorch.mlls import ExactMarginalLogLikelihood

    objective = Hartmann(negate=True).to(device, torch.float64)

    def run() -> torch.Tensor:
        X = torch.rand(10, 6, dtype=torch.float64, device=device)
        for _ in range(size(device, 15, 1)):
            model = SingleTaskGP(X, y := objective(X)[:, None])
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            gain = qLogExpectedImprovement(model, y.max())
            chosen, _ = optimize_acqf(gain, objective.bounds, 4, 8, 128, {"maxiter": 20})
            X = torch.cat([X, chosen])
        return objective(X).max()

    return run


def _when_told(name: str, cache: str, parent: Connection) -> None:
    # Beside a driver, NVRTC has a cache of its own.
    os.environ.update(BATCHFACT_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    run = (bayesian_optimization if name == GROWING else PROGRAMS[name].make)(device)
    gc.collect()  # in a fork, the first one copies most of the heap, and stalls every thread
    parent.send("ready")
    parent.recv()
    with batchfact.accelerate():
        start = time.perf_counter()
        run().cpu()
    seconds = time.perf_counter() - start
    print(f"{name:22} waited {waiting.seconds:5.1f} s of {seconds:5.1f}", flush=True)
    ahead.queue.close()  # as at an ordinary exit, which a forked process does not make


class Child:
    """It makes its program's data at once, and then waits. Forks share the import of torch."""

    def __init__(self, name: str) -> None:
        self._cache = tempfile.TemporaryDirectory()
        self._pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=_when_told, args=(name, self._cache.name, theirs), daemon=True
        )
        self.process.start()

    def wait_until_ready(self) -> None:
        with contextlib.suppress(EOFError):  # it has printed its error
            self._pipe.recv()

    def release(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._pipe.send("go")


if __name__ == "__main__":
    children = [Child(name) for name in sys.argv[1:] or [*PROGRAMS, GROWING]]
    for child in children:
        child.wait_until_ready()
    for child in children:
        child.release()
        child.process.join()
    sys.exit(any(child.process.exitcode for child in children))
