"""`batchfact warm` compiles all that the calls will launch."""

import pytest
import torch
from checks import ON_GPU

import batchfact
from batchfact import _inventory
from batchfact._runtime import compiler
from batchfact._runtime.card import KNOWN_CARDS
from batchfact._runtime.program import FILL_TABLE
from batchfact.cli import main

RUNS = {
    "qr": lambda A: [batchfact.qr(A, mode) for mode in ("reduced", "r")],
    "householder_product": lambda A: batchfact.householder_product(A, A[:, 0]),
    "cholesky": lambda A: batchfact.cholesky_ex(A, precision="fast"),
    "cholesky_jittered": batchfact.cholesky_jittered,
    "eigh": batchfact.eigh_ex,
    "solve_triangular": lambda A: [
        batchfact.solve_triangular(A, B, upper=True) for B in (A, A[..., :1])
    ],
}


@pytest.mark.skipif(ON_GPU, reason="it needs a backend that launches nothing")
@pytest.mark.parametrize("card", ["sm_86", "sm_90"])
@pytest.mark.parametrize("call", RUNS)
def test_the_inventory_has_every_kernel_that_a_call_asks_for(call, card, dtype, emulator):
    asked, emulator.card = set(), KNOWN_CARDS[card]
    emulator.launcher = lambda kernel: asked.add(kernel) or (lambda *_: None)
    emulator.runner = lambda steps: (
        asked.update([FILL_TABLE], (x.kernel for x in steps)) or (lambda _: None)
    )
    emulator.allocator = lambda shape, strides, dtype: (
        lambda: torch.empty_strided(shape, strides, dtype=dtype)
    )
    for batch, n in ((1, 5), (40, 70), (9, 131), (300, 200), (20, 300), (1, 1030)):
        asked.clear()
        RUNS[call](A := torch.ones((), dtype=dtype).expand(batch, n, n))
        is_qr = call in _inventory.RECTANGULAR_CALLS
        to_torch = is_qr and batchfact.explain(call, A).route == "torch"
        assert asked or to_torch or (call, batch) == ("solve_triangular", 1)
        assert asked <= set(_inventory.kernels(call, n, n, dtype, emulator.card))


def test_it_fills_the_cache_with_no_gpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("BATCHFACT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    command = ["warm", "2", "4x2", "--call", "cholesky", "geqrf", "--arch", "sm_80", "sm_90"]
    assert main(command) == 0
    printed = capsys.readouterr()
    assert "Compiled 6 of 6" in printed.out
    assert "#] 6/6" in printed.err
    assert main(command) == 0
    assert "Compiled 0 of 6" in capsys.readouterr().out
    (kernel,) = _inventory.kernels("geqrf", 4, 2, torch.float32, KNOWN_CARDS["sm_90"])
    assert (tmp_path / compiler.cache_key(kernel, "sm_90a")).exists()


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
        ("2 --jobs 0", "at least 1"),
        ("3x2 --call eigh --arch sm_80", "cannot take"),
    ]
    + [("2", "give --arch")] * (not ON_GPU),
)
def test_bad_usage_is_named(arguments, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["warm", *arguments.split()])
    assert words in capsys.readouterr().err
