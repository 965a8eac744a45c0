"""`batchfact bench` and `batchfact doctor`, as a user runs them."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from batchfact.bench import _jobs, _measure, _report, _suites, _timing
from batchfact.bench._subjects import SUBJECTS
from batchfact.cli import _bench, main

RESULTS = Path(__file__).parents[2] / "docs" / "results"
RELEASED = Path(__file__).with_name("bench-198044a.json")
TINY = ["bench", "--shape", "4x5"]


def recorded(tmp_path, *arguments, status=0):
    assert main([*arguments, "--seconds", "0.002", "--json", str(tmp_path / "run.json")]) == status
    return json.loads((tmp_path / "run.json").read_text())


def test_quick_run_is_checked_recorded_and_drawn(tmp_path, capsys):
    record = recorded(tmp_path, "bench", "--quick", "--chart", str(tmp_path / "chart.svg"))
    printed = capsys.readouterr().out
    assert record["version"] == 1
    assert {entry["call"] for entry in record["cases"]} == {"cholesky", "geqrf", "qr", "eigh"}
    for entry in record["cases"]:
        assert (entry["route"] == "torch") == (not torch.cuda.is_available())
        assert entry["measurements"]["batchfact"]["correct"]
        assert all(x["seconds"] > 0 for x in entry["measurements"].values())
    assert "256x32" in (tmp_path / "chart.svg").read_text()
    assert main(["bench", "--load", str(tmp_path / "run.json")]) == 0
    assert capsys.readouterr().out == printed


def test_every_job_is_checked_beside_torch(tmp_path, monkeypatch):
    tiny = [
        replace(job, shapes="2x13 1x3" if " " in job.shapes else "3x13") for job in _jobs.jobs()
    ]
    monkeypatch.setattr(_jobs, "jobs", lambda: dict.fromkeys(tiny))
    entries = recorded(tmp_path, "bench", "--suite", "jobs")["cases"]
    assert len(entries) == 16
    for entry in entries:
        assert len(entry["measurements"]) > 1
        assert all(x["correct"] for x in entry["measurements"].values()), entry

    monkeypatch.setattr("batchfact.symmetric.matrix_power", lambda A, p: A)
    recorded(tmp_path, "bench", "--suite", "jobs", "--call", "eigh", status=1)


def test_quick_jobs_take_turns_and_one_wrong_turn_shows():
    times = {"ours": [4, 1, 1, 2, 3, 2, 9], "wrong once": [1] * 7, "slow": [900]}
    order = []

    def measure(name):
        order.append(name)
        is_wrong = name == "wrong once" and order.count(name) == 5
        return {"seconds": times[name].pop(0) / 1000, "correct": not is_wrong}

    found = _measure._in_turns(measure, times)
    assert order == [*times, *["ours", "wrong once"] * 6]
    assert found["ours"] == {"seconds": 0.002, "correct": True}
    assert not found["wrong once"]["correct"]


def test_a_rare_hard_matrix_is_judged_by_lapacks_error_on_it():
    case = _suites.Case("inv", 1024, 3, 3)
    A = case.generate()
    A[-1] = torch.tensor([[1.3, 1e4 / 3, 0.7], [1.1, 1e-4, 0.3], [0.9, 0.1, 1e3 / 7]])
    limits, (X, info) = _measure._bounds(case, A), case.contract.lapack(A)
    assert not case.contract.judge(A, (X, info), "full", limits).holds
    assert _measure._judge(case, A, (X, info), limits).holds
    X[100] *= 1.0001
    assert not _measure._judge(case, A, (X, info), limits).holds


def test_a_wrong_result_of_ours_fails_the_run(tmp_path, monkeypatch, capsys):
    def nearly(A, precision):
        return (torch.linalg.cholesky(A) * 1.0001,)

    monkeypatch.setitem(SUBJECTS, "cholesky", replace(SUBJECTS["cholesky"], ours=nearly))
    recorded(tmp_path, *TINY, "--call", "cholesky", status=1)
    printed = capsys.readouterr().out
    assert "WRONG at 4x5" in printed
    assert "x the best vendor route" not in printed


@pytest.mark.parametrize(
    ("body", "correct", "failure"),
    [
        ("torch.linalg.eigh(data)[::-1]", True, None),
        ("data * torch.nan, data[..., 0]", False, None),
        ("1 / 0", False, "ZeroDivisionError: division by zero"),
    ],
)
def test_a_peer_is_run_and_checked(body, correct, failure, tmp_path):
    (tmp_path / "entry.py").write_text(
        "import torch\nfrom task import input_t, output_t\n"
        "torch.set_float32_matmul_precision('high')\n"
        "def custom_kernel(data: input_t) -> output_t:\n"
        f"    assert torch.get_float32_matmul_precision() == 'high'\n    return {body}\n"
    )
    peer = ["--call", "eigh", "--precision", "fast", "--peer", str(tmp_path / "entry.py")]
    measurement = recorded(tmp_path, *TINY, *peer)["cases"][0]["measurements"]["entry.py"]
    assert (measurement["correct"], measurement["failure"]) == (correct, failure)
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--shape 0x4", "'0x4'"),
        ("--shape 2x3x4 --call eigh", "square"),
        ("--shape 2x3 --family odd", "no family 'odd'"),
        ("--quick --dtype float64", "go with --shape"),
        ("--quick --seconds 0", "positive"),
        ("--quick --peer entry.py", "exactly one --call"),
        ("--quick --call eigh --peer entry.py", "no such file"),
        ("--quick --chart chart.doc", ".svg"),
        ("--quick --json missing/run.json", "cannot write"),
        ("--suite contest --call qr", "no shapes"),
        ("--suite jobs --precision fast", "full precision"),
        ("--load missing.json", "cannot read"),
    ],
)
def test_bad_usage_is_named(arguments, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["bench", *arguments.split()])
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[]", "not a record"),
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "device": "", "cases": [{}]}', "damaged"),
    ],
)
def test_a_file_that_is_no_record_is_refused(text, words, tmp_path, capsys):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        main(["bench", "--load", str(tmp_path / "run.json")])
    assert words in capsys.readouterr().err


def test_a_route_that_fails_on_a_large_batch_gets_a_part(monkeypatch):
    def limited(A):
        if len(A) > 200:
            raise RuntimeError("too many")

    monkeypatch.setattr(_timing, "wall_seconds", lambda run, A: run(A) or 1e-6)
    contender = _bench._contenders.Contender("torch", limited)
    assert _measure._affordable_batch(contender, torch.empty(5000, 1, 1), 1) == 128


def test_a_loop_that_gives_way_to_a_batched_routine_is_not_scaled_up(monkeypatch):
    monkeypatch.setattr(_timing, "wall_seconds", lambda run, A: 2e-3 if len(A) < 8 else 7e-3)
    contender = _bench._contenders.Contender("torch", lambda A: None)
    assert _measure._affordable_batch(contender, torch.empty(256, 1, 1), 0.02) == 256


@pytest.mark.parametrize(
    ("seconds", "part"),
    [(lambda count: 5e-3 if count < 24 else 6.3e-3, 640), (lambda count: 1.5e-3 * count, 24)],
)
def test_noise_between_two_small_parts_is_not_taken_for_a_loop(seconds, part, monkeypatch):
    monkeypatch.setattr(_timing, "wall_seconds", lambda run, A: seconds(len(A)))
    contender = _bench._contenders.Contender("torch", lambda A: None)
    assert _measure._affordable_batch(contender, torch.empty(640, 1, 1), 0.02) == part


def test_a_slow_first_call_is_not_taken_for_a_loop(monkeypatch):
    seen = set()

    def seconds(run, A):
        is_first = len(A) not in seen
        seen.add(len(A))
        return 0.2 if is_first else 1e-4

    monkeypatch.setattr(_timing, "wall_seconds", seconds)
    contender = _bench._contenders.Contender("torch", lambda A: None)
    assert _measure._affordable_batch(contender, torch.empty(5000, 1, 1), 0.01) == 5000


@pytest.mark.parametrize(
    ("suite", "counts"),
    [
        ("contest", {"cholesky": 15, "geqrf": 12, "eigh": 13}),
        ("small", dict.fromkeys(("cholesky", "geqrf", "qr", "eigh"), 13)),
        ("users", {"cholesky": 15, "geqrf": 19, "qr": 19, "eigh": 15}),
        ("svd", {"svd": 20}),
        ("least-squares", {"lstsq": 5, "pinv": 5, "polar": 1}),
        ("lu", dict.fromkeys(("lu_factor", "solve", "inv", "slogdet"), 16)),
        ("triangular", {"solve_triangular": 26, "cholesky_inverse": 13}),
    ],
)
def test_suites_are_whole(suite, counts):
    cases = {call: set(_suites.SUITES[suite](call, torch.device("cpu"))) for call in SUBJECTS}
    assert {call: len(each) for call, each in cases.items() if each} == counts


def test_the_sweep_straddles_each_boundary(device):
    orders = {case.n for case in _suites.SUITES["sweep"]("cholesky", device)}
    assert {8, 55, 56, 57, 127, 128, 129, 2048} <= orders


def test_doctor_reports_and_advises(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATCHFACT_CACHE_DIR", str(tmp_path / "file"))
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert "ok    NVRTC" in printed
    assert "Set BATCHFACT_CACHE_DIR" in printed
    assert ("trial kernel" if torch.cuda.is_available() else "torch sees none") in printed


def test_doctor_finds_no_fault_with_rocm(monkeypatch, capsys):
    def no_nvrtc():
        raise RuntimeError("no NVRTC")

    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr("batchfact._runtime.compiler.version", no_nvrtc)
    assert main(["doctor"]) == 0
    assert "ROCm 7.0" in capsys.readouterr().out


def test_loading_a_record_needs_no_extras():
    program = (
        f"import sys; sys.path[:0] = {sys.path!r}\n"
        "sys.modules.update(scipy=None, matplotlib=None, tqdm=None, numpy=None)\n"
        f"from batchfact.cli import main; main(['bench', '--load', {str(RELEASED)!r}])"
    )
    assert "vendor" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_a_sweep_reports_each_kind_of_cliff():
    def entry(n, ours, theirs):
        times = {"batchfact": {"seconds": ours, "correct": True}, "torch": {"seconds": theirs}}
        return {"batch": 1, "m": n, "n": n, "label": f"1x{n}", "measurements": times}

    entries = [
        entry(10, 1, 9),
        entry(11, 2.6, 9),
        entry(12, 7, 9),
        entry(13, 5, 9),
        entry(14, 5, 4),
    ]
    assert list(_report._cliffs(entries)) == [
        "  cliff between 1x11 and 1x12",
        "  cliff between 1x12 and 1x13",
        "  cliff at 1x14: 0.80x the best vendor route",
    ]


def test_means_are_given_for_each_dtype_and_over_all_calls():
    def entry(call, dtype, ratio):
        times = {"batchfact": {"seconds": 1, "correct": True}, "torch": {"seconds": ratio}}
        keys = {"call": call, "dtype": dtype, "precision": "full", "route": "thread"}
        return keys | {"measurements": times}

    cases = [entry("inv", "float32", 2), entry("inv", "float64", 3), entry("solve", "float32", 8)]
    record = {"suite": "lu", "device": "", "torch": "", "cases": cases}
    text = " ".join(" ".join(_report.summary(record)).split())
    assert "2 shapes) in float32 2.00x the best" in text
    assert "all calls in float32 4.00x the best vendor route (least 2.00x; 2 of 2" in text
    assert "all calls in float64 3.00x" in text


@pytest.mark.parametrize("path", sorted(RESULTS.glob("*.json")), ids=lambda path: path.name)
def test_the_published_records_open_and_the_manual_owns_up_to_their_cliffs(path, capsys):
    assert main(["bench", "--load", str(path)]) == 0
    printed = capsys.readouterr().out
    assert "x the best vendor route" in printed
    manual = (RESULTS.parent / "performance.md").read_text()
    call = path.stem.removeprefix("sweep-")
    in_manual = re.findall(rf"^\| `{call}` \| ((?:between|at) .*?) \|", manual, re.MULTILINE)
    assert re.findall(r"cliff (.*)", printed) == (in_manual if call != path.stem else [])
