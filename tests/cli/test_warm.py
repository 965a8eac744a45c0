"""`batchfact warm` compiles all that the calls will launch."""

import re

import pytest
import torch
from checks import ON_GPU

from batchfact._api import kernels
from batchfact._linalg.registry import CALLS
from batchfact._runtime import compiler
from batchfact._runtime.card import KNOWN_CARDS
from batchfact.cli import main

BATCHES = [*range(1, 18), 23, 33, 47, 66, 100, 133, 200, 264, 300, 1000]


@pytest.mark.parametrize("card", ["sm_80", "sm_86", "sm_90"])
@pytest.mark.parametrize("call", ["cholesky", "geqrf", "eigh", "cholesky_solve"])
def test_no_batch_asks_for_a_kernel_that_was_not_found(call, card, dtype):
    for n in (5, 131, 388, 1030) + (2048,) * (call == "geqrf"):
        found = kernels.of_size(call, n, n, dtype, KNOWN_CARDS[card])
        for batch in BATCHES[:12] if n > 1024 else BATCHES:
            assert kernels.of_shape(call, (batch, n, n), dtype, KNOWN_CARDS[card]) <= found


@pytest.mark.parametrize("call", ["cholesky", "qr", "eigvalsh", "cholesky_inverse"])
def test_a_range_has_the_kernels_of_each_of_its_orders(call):
    orders, rest = range(2, 281), (torch.float32, KNOWN_CARDS["sm_90"])
    each = [kernels.of_size(call, n, n, *rest) for n in orders]
    assert kernels.of_orders(call, orders, *rest) == frozenset().union(*each)


@pytest.mark.skipif(ON_GPU, reason="it watches the emulator")
@pytest.mark.parametrize("name", CALLS)
def test_what_is_recorded_is_what_a_call_and_its_gradient_launch(name, emulator):
    launched, launch = set(), emulator._launch
    emulator._launch = lambda step, *rest: launched.add(step.kernel) or launch(step, *rest)
    for use in CALLS[name].call.uses(torch.eye(16)[None]):
        kernels._make(kernels.FUNCTIONS[name], use, gradients=True)
    assert launched
    kind = (torch.float32, emulator.card, True)
    assert launched == kernels.of_shape(name, (1, 16, 16), *kind)
    assert launched <= kernels.of_size(name, 16, 16, *kind)


def test_it_fills_the_cache_with_no_gpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BATCHFACT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    command = [
        "warm",
        "1-2",
        "4x2",
        "--call",
        "leaderboard.qr",
        "geqrf",
        "--arch",
        "sm_80",
        "sm_90",
    ]
    assert main(command) == 0
    printed = capsys.readouterr()
    assert "Compiled 6 of 6" in printed.out
    assert "#] 6/6" in printed.err
    assert main(command) == 0
    assert "Compiled 0 of 6" in capsys.readouterr().out
    (kernel,) = kernels.of_size("geqrf", 4, 2, torch.float32, KNOWN_CARDS["sm_90"])
    assert (tmp_path / compiler.cache_key(kernel, "sm_90a")).exists()


def test_it_takes_every_architecture_that_nvrtc_does(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BATCHFACT_CACHE_DIR", str(tmp_path))
    names = ["sm_{}{}".format(*x) for x in compiler.capabilities() if x >= (8, 0)]
    assert main(["warm", "1", "--call", "geqrf", "--arch", "sm_90a", "compute_80", *names]) == 0
    assert f"Compiled {len(names)} of {len(names)}" in capsys.readouterr().out
    monkeypatch.setattr(compiler, "capabilities", lambda: [(8, 0)])
    with pytest.raises(SystemExit, match="2"):
        main(["warm", "1", "--arch", "sm_120"])


def test_a_cache_that_keeps_nothing_fails_the_command(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATCHFACT_CACHE_DIR", str(tmp_path / "file"))
    assert main(["warm", "2", "--call", "cholesky", "--arch", "sm_80"]) == 1
    assert "not writable" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("0 --arch sm_80", "'0'"),
        ("2x3x4 --arch sm_80", "'2x3x4'"),
        ("9-8 --arch sm_80", "'9-8'"),
        ("2 --arch sm_75", "one of sm_80, .*not 'sm_75'"),
        ("2 --arch hopper", "not 'hopper'"),
        ("2 --jobs 0", "at least 1"),
        ("3x2 --call eigh --arch sm_80", "cannot take"),
    ]
    + [("2", "give --arch")] * (not ON_GPU),
)
def test_bad_usage_is_named(arguments, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["warm", *arguments.split()])
    assert re.search(words, capsys.readouterr().err)
