"""A call that waits for the compiler says so once, and other cores compile what comes next."""

import contextlib
import dataclasses
import sys
import threading
import time

import pytest
import torch

import batchfact
from batchfact._api import foresight, kernels
from batchfact._linalg.cholesky import driver
from batchfact._runtime import ahead, compiler, memo, nvrtc, waiting
from batchfact._runtime.card import KNOWN_CARDS
from batchfact._runtime.program import fill_table
from batchfact._torch import accelerate as _accelerate
from batchfact.cli import _report

CARD = KNOWN_CARDS["sm_90"]
LISTENERS = waiting.on_miss  # as the import left them


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """The kernels that reach the compiler, which takes a moment over each."""

    def compile_kernel(kernel, architecture, child):
        found.append(kernel)
        time.sleep(0.005)
        return compiler.Compiled(b"code", b"", "")

    found = []
    monkeypatch.setenv("BATCHFACT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "compile_kernel", compile_kernel)
    monkeypatch.setattr(compiler, "cores", lambda: 4)
    monkeypatch.setattr(ahead, "queue", ahead.Queue())
    monkeypatch.setattr(foresight, "_missed_orders", {})
    monkeypatch.setattr(waiting, "on_miss", LISTENERS)
    monkeypatch.setattr(waiting, "seconds", 0.0)
    monkeypatch.setattr(waiting, "_has_told", False)
    monkeypatch.setattr(waiting.thread, "latest", None)
    kernels._lasting_recorder.cache_clear()
    memo.forget_all()
    yield found
    finish()
    memo.forget_all()


def finish():
    while busy := [x for x in threading.enumerate() if x.name.startswith("batchfact")]:
        busy[0].join()


def of(call, n, dtype=torch.float64):
    return kernels.of_shape(call, (1, n, n), dtype, CARD)


def miss(call, n):
    needed = list(of(call, n))
    waiting.thread.latest = waiting.Context(call, (1, n, n), torch.float64)
    waiting.machine_code(needed, CARD)
    finish()


def test_a_miss_compiles_the_kernels_of_the_gradient_and_a_hit_nothing(compiled):
    miss("cholesky", 20)
    calls, dtypes = ("cholesky", "solve_triangular", "cholesky_solve"), (torch.float64, torch.float)
    assert set(compiled) == {x for call in calls for dtype in dtypes for x in of(call, 20, dtype)}
    compiled.clear()
    miss("solve_triangular", 20)
    assert not compiled


def test_a_gradient_with_launches_of_its_own_finds_them_ready(compiled):
    miss("cholesky", 200)
    assert set(compiled) >= kernels.of_shape("cholesky", (1, 200, 200), torch.float64, CARD, True)


def test_a_matrix_that_grows_finds_its_next_kernels_ready(compiled):
    miss("cholesky", 12)
    assert not of("cholesky", 60) <= set(compiled)
    miss("cholesky", 20)
    assert all(of("cholesky", n) <= set(compiled) for n in range(20, 81))


def miss_only_one(call, shape):
    waiting.thread.latest = waiting.Context(call, shape, torch.float32)
    waiting.machine_code([fill_table(1)], CARD)
    finish()


def recorded(call, shape):
    return set(kernels.in_passing(call, shape, torch.float32, CARD))


def test_a_call_in_stages_compiles_them_all_at_its_first_miss(compiled):
    miss_only_one("svd", (5, 300, 200))
    assert set(compiled) >= kernels.of_shape("svd", (5, 300, 200), torch.float32, CARD)


@pytest.mark.parametrize("batch", [(), (9,)])
def test_a_lone_large_matrix_brings_the_kernels_of_other_sizes(compiled, batch):
    miss_only_one("eigh", (*batch, 2304, 2304))
    others = [recorded(call, (*batch, n, n)) for call in ("eigh", "qr") for n in (768, 3072)]
    assert (set().union(*others) <= set(compiled)) == (not batch)


def test_float32_brings_neither_float64_nor_what_would_follow_a_stack(compiled):
    miss_only_one("eigh", (2304, 2304))
    assert recorded("eigh", (4, 2304, 2304)) <= set(compiled)
    assert not [x for x in compiled if "QrFlow" in x.c_type or "Resident<double" in x.c_type]


def test_stacks_of_a_few_large_svds_need_no_kernel_that_is_slow_to_compile(compiled):
    miss_only_one("svd", (768, 768))
    needed = set().union(*(recorded("svd", (count, 768, 768)) for count in (2, 3, 4, 6, 8)))
    assert needed <= set(compiled)
    assert not [x for x in needed if x.compiler_threads > 1 or "QrFlow" in x.c_type]


def test_lone_matrices_of_an_optimizer_share_one_kernel_for_panels_and_one_for_strips():
    calls = [(call, (n, n)) for call in ("eigh", "qr") for n in (768, 2304, 3072)]
    names = [x.c_type.partition("<")[0] for x in set().union(*(recorded(*x) for x in calls))]
    assert names.count("QrPanel") == names.count("QrUpdate") == 1


def test_the_latest_miss_goes_first_and_nothing_twice(compiled, monkeypatch):
    first, second, third = ((fill_table(slots), "sm_90") for slots in (32, 64, 96))
    for cores, wanted in ((1, [first, second]), (2, [third, second])):
        monkeypatch.setattr(compiler, "cores", lambda cores=cores: cores)
        ahead.queue.put_first(wanted)
        finish()
    assert compiled == [third[0], second[0], first[0]]


@pytest.mark.parametrize(("cores", "jumps"), [(4, False), (16, True)])
def test_slow_kernels_start_first_where_cores_are_many(compiled, monkeypatch, cores, jumps):
    monkeypatch.setattr(compiler, "cores", lambda: cores)
    quick = [fill_table(32 * size) for size in range(1, 101)]
    slow = dataclasses.replace(fill_table(32 * 101), is_slow_to_compile=True)
    ahead.queue.put_first((kernel, "sm_90") for kernel in [*quick, slow])
    finish()
    assert (compiled.index(slow) < 50) == jumps
    assert compiler.longest_first([*quick, slow])[0] == slow


@pytest.mark.parametrize(("cores", "goes_on"), [(2, False), (16, True)])
def test_only_a_few_workers_leave_their_cores_to_a_call(compiled, monkeypatch, cores, goes_on):
    monkeypatch.setattr(compiler, "cores", lambda: cores)
    *of_call, ahead_of_it = ((fill_table(32 * size), "sm_90") for size in range(1, 21))
    with contextlib.ExitStack() as locks:
        for wanted in of_call:
            locks.enter_context(compiler.lock_of(*wanted))
        ahead.queue.put_first([*of_call, ahead_of_it])
        deadline = time.monotonic() + (30 if goes_on else 0.1)
        while not compiled and time.monotonic() < deadline:
            time.sleep(0.01)
        assert bool(compiled) == goes_on
    finish()


def test_workers_keep_to_the_share_of_the_cores(tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(compiler, "_CPU_QUOTA", quota := tmp_path / "cpu.max")
    for text, ranks, workers in (("max 1000", "", 15), ("2500 1000", "", 2), ("max 1000", "8", 7)):
        quota.write_text(text)
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        assert ahead.most_workers() == workers


def test_a_child_gives_the_same_code_and_can_be_ended():
    child, wanted = nvrtc.Child(), (fill_table(1), "sm_90a")
    assert compiler.compile_kernel(*wanted, child).cubin == compiler.compile_kernel(*wanted).cubin
    child.kill()
    with pytest.raises(OSError, match=r"has ended|Broken pipe"):
        compiler.compile_kernel(*wanted, child)
    child.close()


def test_with_no_python_to_start_a_call_compiles_for_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHFACT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "executable", str(tmp_path / "application"))
    monkeypatch.setattr(compiler, "cores", lambda: 2)
    ahead.Queue().put_first([(fill_table(1), CARD.architecture)])
    finish()
    assert not compiler.cached(fill_table(1), CARD.architecture)
    assert waiting.machine_code([fill_table(1)], CARD)


def test_the_report_has_none_of_the_calls_that_were_only_planned(compiled, capsys):
    with _report.at_the_end():
        waiting.thread.latest = waiting.Context("cholesky", (20, 20), torch.float64)
        waiting.machine_code([fill_table(1)], CARD)
        finish()
    assert len(compiled) > 1
    printed = capsys.readouterr().err
    assert "no linear algebra" in printed


def test_two_threads_that_want_one_kernel_compile_it_once(compiled):
    other = threading.Thread(target=compiler.cubin, args=(fill_table(1), "sm_90"))
    other.start()
    assert compiler.cubin(fill_table(1), "sm_90") == b"code"
    other.join()
    assert len(compiled) == 1


def test_looking_ahead_leaves_other_calls_prepared_and_meta_tensors_with_torch(device):
    batchfact.cholesky(torch.eye(3, device=device))
    before = driver.prepare.cache_info().currsize
    assert kernels.in_passing("cholesky", (1, 20, 20), torch.float32, CARD)
    assert driver.prepare.cache_info().currsize > before > 0
    assert batchfact.explain("cholesky", torch.eye(20, device="meta")).route == "torch"


def test_calls_leave_word_of_themselves(device, monkeypatch):
    monkeypatch.setattr(_accelerate, "_DISPATCH_KEY", device.type.upper())
    A = torch.eye(3, device=device)
    batchfact.cholesky(A), batchfact.det(A)  # so that no miss takes the word away
    batchfact.cholesky(A.clone().requires_grad_())
    assert waiting.thread.latest == ("cholesky", (3, 3), torch.float32)
    with batchfact.accelerate():
        torch.linalg.det(A.expand(7, 3, 3))
    assert waiting.thread.latest == ("det", (7, 3, 3), torch.float32)


def test_waits_that_add_up_are_told_once_and_while_they_last(compiled, caplog, monkeypatch):
    with waiting.for_compiler([], CARD):
        pass
    assert not caplog.records
    monkeypatch.setattr(waiting, "seconds", waiting._NOTICEABLE_SECONDS)
    for _ in range(2):
        with waiting.for_compiler([], CARD):
            for timer in (x for x in threading.enumerate() if isinstance(x, threading.Timer)):
                timer.join(5)
            assert ["batchfact warm" in x.message for x in caplog.records] == [True]
