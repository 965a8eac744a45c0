"""The examples run, and other people's code gives the same results under `accelerate`."""

import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from checks import ON_GPU

from batchfact._torch import accelerate as _accelerate

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_photograph_is_factored_by_the_kernels(device, capsys):
    runpy.run_path(EXAMPLES / "photograph.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert len(re.findall("takes the route '(thread|warp|block)'", printed)) == 3
    errors = [float(error) for error in re.findall(r"relative error (\S+)", printed)]
    assert len(errors) == 3
    assert all(error < 2e-6 for error in errors)


@pytest.mark.parametrize(
    ("needs", "name", "run", "taken", "tolerance"),
    [
        (
            "torch",
            "multivariate_normal",
            lambda x: x.fit(5, 13, 4),
            "cholesky solve_triangular",
            1e-5,
        ),
        (
            "gpytorch",
            "gaussian_process",
            lambda x: x.fit(3, 32, 4),
            "cholesky solve_triangular",
            1e-5,
        ),
        # SOAP's steps depend on the bases of null spaces, which any solver is free to choose.
        ("pytorch_optimizer", "soap", lambda x: x.train(16, 1, 12, 2), "eigh qr", 1e-2),
    ],
)
def test_unchanged_code_under_accelerate(
    needs, name, run, taken, tolerance, device, monkeypatch, capsys
):
    if needs == "gpytorch" and not hasattr(torch.jit, "script"):
        pytest.skip("GPyTorch needs TorchScript, which this torch lacks")
    pytest.importorskip(needs)
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(_accelerate, "_DISPATCH_KEY", device.type.upper())
    example = importlib.import_module(name)
    example.timing.compare(lambda: run(example), rounds=1)
    printed = capsys.readouterr().out
    theirs, ours = map(float, re.findall(r"result (\S+)", printed))
    assert ours == pytest.approx(theirs, rel=tolerance)
    assert set(re.findall(r"took +\d+ x (\w+)", printed)) >= set(taken.split())


def test_the_torchrun_example():
    ranks = 1 if ON_GPU else 2
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--rdzv-backend=c10d"]
    torchrun += [
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
    ]
    done = subprocess.run(
        [*torchrun, EXAMPLES / "many_gpus.py"], capture_output=True, text=True, timeout=300
    )
    reports = re.findall(r"roots within (\S+); factored (\d+) of", done.stdout)
    assert [int(count) for _, count in reports] == [10 // ranks] * ranks, done.stderr
    assert all(float(error) < 1e-4 for error, _ in reports)
