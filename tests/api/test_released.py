"""Programs and files of every release keep working."""

import io
import json
import subprocess
import sys

import pytest
import torch
from api import surface

RELEASES = sorted(path.stem for path in surface.FOLDER.glob("*.json"))
POSITIONAL = "POSITIONAL_OR_KEYWORD"
REQUIRED = "<class 'inspect._empty'>"


@pytest.fixture(params=RELEASES)
def released(request):
    return json.loads((surface.FOLDER / f"{request.param}.json").read_text())


def test_functions_only_gain_optional_arguments(released):
    today = surface.describe()["functions"]
    for name, before in released["functions"].items():
        positional = [x for x in before if x[1] == POSITIONAL]
        assert today[name][: len(positional)] == positional, name
        assert all(x in today[name] for x in before), name
        assert all(x in before or x[2] != REQUIRED for x in today[name]), name


def test_operators_keep_their_schemas(released):
    assert set(released["operators"]) <= set(surface.describe()["operators"])


def test_commands_keep_their_flags_and_choices(released):
    today = surface.describe()["commands"]
    for command, flags in released["commands"].items():
        for flag, choices in flags.items():
            allowed = today[command][flag]
            assert allowed is None or (choices and set(choices) <= set(allowed)), (command, flag)


def assert_whole(loaded):
    expected = surface.results()
    assert [type(x) for x in loaded.values()] == [type(x) for x in expected.values()]
    assert loaded["explain"].route == "torch"
    assert loaded["eigh_ex"].eigenvalues.tolist() == [4, 9]
    assert loaded["cholesky_jittered"].L.tolist() == [[2, 0], [0, 3]]


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("release", RELEASES)
def test_saved_results_load(release, weights_only):
    assert_whole(torch.load(surface.FOLDER / f"{release}.pt", weights_only=weights_only))


def test_todays_results_load():
    torch.save(surface.results(), file := io.BytesIO())
    assert_whole(torch.load(io.BytesIO(file.getvalue())))


def test_they_load_in_a_program_that_has_not_imported_batchfact():
    program = "import sys, torch; print(*torch.load(sys.argv[1], weights_only=False))"
    command = [sys.executable, "-c", program, surface.FOLDER / "198044a.pt"]
    printed = subprocess.check_output(command, cwd=surface.FOLDER.parents[2] / "src", text=True)
    assert printed == "eigh_ex cholesky_jittered explain\n"
