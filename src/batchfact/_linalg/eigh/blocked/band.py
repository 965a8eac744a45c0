"""Launches `band.cuh` and `trailing.cuh`, with QR's kernels for the panels."""

from collections.abc import Iterator

import torch

from batchfact._linalg.eigh.blocked.problem import PackedProblem, Problem, kernel
from batchfact._linalg.qr.blocked import panel, tall
from batchfact._runtime.layout import ceil_div
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

_HEADERS = {"PackPanel": "band", "MultiplyTrailing": "trailing", "CutPanel": "band"}
_WARPS = 8
_RESIDENT_BLOCKS = {torch.float32: 2, torch.float64: 1}
_FRAGMENTS_IN_A_PANEL_ROW, _FRAGMENTS_IN_A_PARTIAL = 10, 4


class _Arguments(Struct):
    problem: PackedProblem
    panel: int
    tall: int


def _rows(problem: Problem, index: int) -> int:
    """Of fragments, in the trailing matrix."""
    return 2 * (problem.panels - index)


def _tall(problem: Problem, index: int) -> int:
    """A taller share of a pass reads the panels less often, and a flatter one makes more blocks."""
    rows = _rows(problem, index)
    wanted = problem.card.multiprocessors * _RESIDENT_BLOCKS[problem.dtype] // 2
    return next((x for x in (8, 4, 2) if x <= rows and problem.batch * rows >= x * wanted), 1)


def _shares(problem: Problem, index: int) -> int:
    return problem.batch * ceil_div(_rows(problem, index), _tall(problem, index))


def workspace_bytes(problem: Problem) -> dict[str, int]:
    rows, size = problem.batch * _rows(problem, 0), problem.form.fragment_bytes
    shares = max(_shares(problem, index) for index in range(1, problem.panels))
    return {
        "panel_rows": rows * _FRAGMENTS_IN_A_PANEL_ROW * size,
        "partials": shares * _FRAGMENTS_IN_A_PARTIAL * size,
    }


def _step(problem: Problem, name: str, index: int, blocks: int | None = None) -> Step:
    resident = _RESIDENT_BLOCKS[problem.dtype]
    return Step(
        kernel(
            _HEADERS[name],
            f"{name}<{problem.form.c_type}>",
            _Arguments,
            32 * _WARPS,
            resident_blocks=resident,
        ),
        blocks or problem.batch * ceil_div(_rows(problem, index), _WARPS),
        32 * _WARPS,
        _Arguments(problem=problem.packed, panel=index, tall=_tall(problem, index)),
    )


def steps(problem: Problem) -> Iterator[Step]:
    yield _step(problem, "CutPanel", 0)
    for index in range(1, problem.panels):
        if panel.fits(problem.qr, index):
            yield panel.factor(problem.qr, index, problem.layout, from_input=False)
        else:
            yield from tall.factor(problem.qr, index)
        yield _step(problem, "PackPanel", index)
        yield _step(problem, "MultiplyTrailing", index, _shares(problem, index))
        yield _step(problem, "CutPanel", index)
