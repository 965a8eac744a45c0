"""Launches `resident.cuh`."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from batchfact._linalg.eigh.blocked import half
from batchfact._linalg.eigh.blocked.problem import Frame, PackedProblem, Problem, kernel
from batchfact._runtime.layout import PackedLayout, ceil_div
from batchfact._runtime.packing import Struct
from batchfact._runtime.program import Step

_THREADS = 256


class _Arguments(Struct):
    problem: PackedProblem
    order: int
    mail_offset: int
    is_redo: int
    layout: PackedLayout


def shared_bytes(frame: Frame, dtype: torch.dtype) -> int:
    """The dynamic shared memory of `ColumnsTile` or of `TriangleTile`."""
    order, size = frame.order, dtype.itemsize
    if frame.uses_mail:
        return frame.shared_cols * order * size
    down = 2 if frame.parts >= 4 else 1
    across = frame.parts // down
    rows, cols = order // down, order // across
    entries = sum(32 * (rows - 16 * c * across // down) for c in range(0, frame.shared_cols, 2))
    sums = (down + across + 1) * order
    relays = frame.parts * order * size >= 16384
    inbox = sums // frame.parts + 2 * order if relays else sums + 4
    inboxes = 2 * inbox if frame.parts > 1 else 0
    return (entries + 4 * order + 5 * rows + 2 * cols + inboxes) * size


def _mail_bytes(problem: Problem, frame: Frame) -> int:
    return frame.uses_mail * problem.batch * 4 * frame.order * problem.dtype.itemsize


def mail_bytes(problem: Problem) -> int:
    return sum(_mail_bytes(problem, frame) for frame in problem.schedule.frames)


def workspace_bytes(problem: Problem) -> dict[str, int]:
    vectors = problem.batch * 3 * problem.n * problem.dtype.itemsize
    return {"vectors": vectors + half.attempt_bytes(problem)}


def _step(problem: Problem, frame: Frame, arguments: _Arguments) -> Step:
    matrices, scalar = problem.batch, problem.c_type
    if frame.uses_mail:  # only as many as are resident together, in even waves
        matrices = ceil_div(matrices, frame.waves(matrices, problem.card))
    sizes = f"{scalar}, {frame.order}, {frame.parts}, {frame.shared_cols}"
    tile = f"{'ColumnsTile' if frame.uses_mail else 'TriangleTile'}<{sizes}>"
    c_type = f"ReduceResident<{scalar}, {tile}, {frame.next_order}>"
    shared = shared_bytes(frame, problem.dtype)
    reducing = kernel("resident", c_type, _Arguments, _THREADS, shared, frame.resident_blocks)
    is_slow = not frame.uses_mail or frame.shared_cols > 0
    return Step(
        replace(reducing, is_slow_to_compile=is_slow),
        matrices * frame.parts,
        _THREADS,
        arguments,
        cluster=1 if frame.uses_mail else frame.parts,
        cooperative=frame.uses_mail,
        shared_bytes=shared,
    )


def steps(problem: Problem) -> Iterator[Step]:
    yield from half.steps(problem)
    order, mail_offset = problem.n, 0
    for frame in problem.schedule.frames:
        arguments = _Arguments(
            problem=problem.packed,
            order=order,
            mail_offset=mail_offset,
            is_redo=bool(problem.schedule.half_frames),
            layout=problem.layout.packed,
        )
        yield _step(problem, frame, arguments)
        order, mail_offset = frame.next_order, mail_offset + _mail_bytes(problem, frame)
