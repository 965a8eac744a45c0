"""Launches `panel.cuh`."""

from dataclasses import replace

import torch

from batchfact._linalg.qr.blocked.problem import PANEL, PackedProblem, Problem, kernel
from batchfact._runtime.layout import Layout, PackedLayout
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

_FEWEST_WARPS_FOR_GRAM = 5
_FEWEST_GROUPS_WITH_GRAM = 2  # so that one long compile serves every height
_TOP_ROWS_BYTES = 40_800  # without the top rows themselves


class _Arguments(Struct):
    problem: PackedProblem
    first_matrix: int
    panel: int
    parts: int
    from_input: bool
    tries_gram: bool
    layout: PackedLayout


def fits(problem: Problem, panel: int) -> bool:
    schedule = problem.schedule
    return problem.rows_from(panel) <= schedule.panel.most_rows(schedule.most_blocks)


def _gram_bytes(warps: int, dtype: torch.dtype) -> int:
    """Each warp's share of the Gram matrix, whose place `TopRows::Shared` then takes."""
    of_top_rows = _TOP_ROWS_BYTES + PANEL * (PANEL + 1) * dtype.itemsize
    return max(warps * 8 * PANEL * PANEL * 3 // 4, of_top_rows)


def _tries_gram(problem: Problem, panel: int) -> bool:
    return (
        problem.schedule.by_gram
        and problem.schedule.panel.most_warps >= _FEWEST_WARPS_FOR_GRAM
        and (panel + 1) * PANEL <= problem.reflectors
        and problem.rows_from(panel) >= problem.schedule.fewest_gram_rows
    )


def factor(problem: Problem, panel: int, layout: Layout, from_input: bool) -> Step:
    shape, by_gram = problem.schedule.panel, _tries_gram(problem, 0)
    # Only Householder's steps depend on the groups, and few panels are left to those.
    groups = max(shape.groups, _FEWEST_GROUPS_WITH_GRAM * by_gram)
    options = f"{groups}, {shape.most_warps}, {problem.aligned}, {str(by_gram).lower()}"
    parts, warps = shape.spread(problem.rows_from(panel), problem.schedule.most_blocks)
    tries_gram = _tries_gram(problem, panel)
    warps = max(warps, _FEWEST_WARPS_FOR_GRAM * tries_gram)
    arguments = _Arguments(
        problem=problem.packed,
        first_matrix=problem.first_matrix,
        panel=panel,
        parts=parts,
        from_input=from_input,
        tries_gram=tries_gram,
        layout=layout.packed,
    )
    factoring = kernel(
        "panel",
        f"QrPanel<{problem.c_type}, {options}>",
        _Arguments,
        32 * shape.most_warps,
        _gram_bytes(shape.most_warps, problem.dtype) * by_gram,
    )
    return Step(
        replace(factoring, is_slow_to_compile=by_gram),
        problem.batch * parts,
        32 * warps,
        arguments,
        cluster=parts,
        shared_bytes=_gram_bytes(warps, problem.dtype) * tries_gram,
    )
