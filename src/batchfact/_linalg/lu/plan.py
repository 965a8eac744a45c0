"""Chooses the route of LU, or of a job that is made of it."""

import math
from collections.abc import Sequence

import torch

from batchfact._linalg.lu.blocked import schedule
from batchfact._linalg.lu.job import Job, Task
from batchfact._linalg.lu.on_chip import thread
from batchfact._linalg.lu.on_chip.problem import Shares
from batchfact._linalg.lu.on_chip.shared import Bucket
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import Team
from batchfact._runtime.route import Route, card_or_torch, to_torch

LARGEST_FOR_A_THREAD = {torch.float32: 8, torch.float64: 8, torch.complex64: 8, torch.complex128: 5}
MOST_SIDES_FOR_A_THREAD = 32
# A larger matrix takes a whole multiprocessor, which pays only if none has to wait for one.
LARGEST_IN_ANY_BATCH = 128

BUCKETS = [
    Bucket(8, torch.float32, Team(4, 1, 64), 8),
    Bucket(16, torch.float32, Team(8, 1, 64), 8),
    Bucket(32, torch.float32, Team(16, 1, 64), 8),
    Bucket(64, torch.float32, Team(32, 1), 12),
    Bucket(96, torch.float32, Team(32, 2), 6),
    Bucket(128, torch.float32, Team(32, 4), 3),
    Bucket(192, torch.float32, Team(32, 8), 1),
    Bucket(8, torch.float64, Team(4, 1, 64), 8),
    Bucket(16, torch.float64, Team(8, 1, 64), 6),
    Bucket(32, torch.float64, Team(32, 1, 64), 8),
    Bucket(64, torch.float64, Team(32, 2), 6),
    Bucket(96, torch.float64, Team(32, 4), 3),
    Bucket(128, torch.float64, Team(32, 8), 1),
    Bucket(8, torch.complex64, Team(4, 1, 64), 6),
    Bucket(16, torch.complex64, Team(8, 1, 64), 8),
    Bucket(32, torch.complex64, Team(32, 1, 64), 8),
    Bucket(64, torch.complex64, Team(32, 4), 4),
    Bucket(8, torch.complex128, Team(8, 1, 64), 6),
    Bucket(16, torch.complex128, Team(16, 1, 64), 4),
    Bucket(32, torch.complex128, Team(32, 1, 64), 4),
    Bucket(64, torch.complex128, Team(32, 2), 4),
]


def _bucket(m: int, n: int, dtype: torch.dtype) -> Bucket | None:
    return next((x for x in BUCKETS if x.dtype == dtype and max(m, n) <= x.order), None)


def _on_chip(
    task: Task, m: int, n: int, sides: int, dtype: torch.dtype, card: Card
) -> Route | None:
    """The route of one launch, with its kernel, if the job fits on chip."""
    if m == n <= LARGEST_FOR_A_THREAD[dtype] and sides <= MOST_SIDES_FOR_A_THREAD:
        return thread.route(task, n, dtype)
    bucket = _bucket(m, n, dtype)
    found = bucket and bucket.shares(task, m, n, sides, card)
    return bucket.route(found, card) if bucket and found else None


def shares(job: Job, route: Route, card: Card) -> Shares:
    """How an on-chip route divides its shared memory and the sides."""
    if route.name == "thread":
        return Shares()
    *batch, m, n = job.shape
    bucket = _bucket(m, n, job.dtype)
    assert bucket is not None
    found = bucket.shares(job.task, m, n, job.sides, card)
    assert found is not None
    return bucket.spread(found, math.prod(batch), card)


def blocked(task: Task, shape: Sequence[int], dtype: torch.dtype, card: Card) -> Route:
    if dtype.is_complex:
        return to_torch("the blocked kernels of LU are real")
    if task == "solve_factored":
        return Route("blocked", "the factors go to the blocked triangular solves")
    if schedule.shape_of(1, shape[-2], dtype, card) is None:
        return to_torch(f"no block or cluster of this card holds a strip of {shape[-2]} rows")
    return Route("blocked", "the matrix is factored in strips of 32 columns")


def route(
    task: Task, shape: Sequence[int], sides: int, dtype: torch.dtype, device: torch.device
) -> Route:
    """`sides` counts the columns of B, for the two tasks that have one."""
    card, (m, n) = card_or_torch(shape, dtype, device), shape[-2:]
    if isinstance(card, Route):
        return card
    if task in ("solve", "solve_factored") and not sides:
        return to_torch("there is no right-hand side")
    if max(m, n) > LARGEST_IN_ANY_BATCH and math.prod(shape[:-2]) > card.multiprocessors:
        return blocked(task, shape, dtype, card)
    return _on_chip(task, m, n, sides, dtype, card) or blocked(task, shape, dtype, card)
