"""The kernels that a call can launch on a card, found from the plans with no GPU."""

from collections.abc import Callable, Iterable

import torch

from batchfact._blas import mirror, solve, substitute
from batchfact._cholesky import jittered, tiles
from batchfact._cholesky import plan as cholesky_plan
from batchfact._eigh import plan as eigh_plan
from batchfact._eigh.large import pipeline
from batchfact._qr import blocked
from batchfact._qr import plan as qr_plan
from batchfact._qr.job import Job
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.layout import Layout, dense_strides
from batchfact._runtime.program import FILL_TABLE, Step
from batchfact._runtime.route import Route

RECTANGULAR_CALLS = ("geqrf", "householder_product", "qr")
CALLS = (
    "cholesky",
    "cholesky_jittered",
    "eigh",
    "eigvalsh",
    "solve_triangular",
    *RECTANGULAR_CALLS,
)

# Between them these reach every choice that a plan makes by the size of the batch.
_BATCHES = (1, 2**16)
_QR_JOBS: dict[str, tuple[Job, ...]] = {
    "geqrf": ("geqrf",),
    "householder_product": ("householder_product",),
    "qr": ("reduced", "r", "complete"),
}


def _launched(route: Route, get_steps: Callable[[], Iterable[Step]]) -> list[Kernel]:
    if route.is_torch:
        return []
    return [route.kernel] if route.kernel else [FILL_TABLE, *(step.kernel for step in get_steps())]


def _of_cholesky(layout: Layout, dtype: torch.dtype, card: Card, jitters: bool) -> list[Kernel]:
    def steps() -> Iterable[Step]:
        return tiles.steps(cholesky_plan.problem(layout, dtype, False, True, card))

    route = cholesky_plan.plan(layout.rows, dtype)
    with_jitter = _launched(jittered.route(route), steps) if jitters else []
    for_gradients = [mirror.kernel(dtype)] * (layout.rows >= mirror.SMALLEST_ORDER)
    return _launched(route, steps) + with_jitter + for_gradients


def _of_qr(layout: Layout, dtype: torch.dtype, card: Card, job: Job) -> list[Kernel]:
    m, n = layout.rows, layout.cols

    def steps() -> Iterable[Step]:
        # A larger batch, or a complete Q, would take the same kernels in far more launches.
        batch = min(layout.count, max(2**28 // (m * n), 2**15 // m) + 1)
        return blocked.steps(
            job, qr_plan.problem(batch, m, n, min(m, n), dtype, card), layout, min(m, n)
        )

    return _launched(qr_plan.plan(job, m, n, dtype), steps)


def _of_eigh(layout: Layout, dtype: torch.dtype, card: Card, vectors: bool) -> list[Kernel]:
    route = eigh_plan.plan(layout.rows, dtype, vectors, card)
    return _launched(route, lambda: pipeline.steps(eigh_plan.problem(layout, dtype, vectors, card)))


def _of_solve(layout: Layout, dtype: torch.dtype) -> list[Kernel]:
    n, leaf = layout.rows, substitute.LARGEST_ORDER[dtype]
    orders = (
        [] if solve.plan(layout.count, n, n, dtype).is_torch else [min(n, leaf), n % leaf or leaf]
    )
    return [substitute.plan(order, sides, dtype)[1] for order in orders for sides in (1, 8)]


def kernels(call: str, m: int, n: int, dtype: torch.dtype, card: Card) -> list[Kernel]:
    """For m x n matrices, in a batch of any size and at either precision."""
    found = []
    for shape in ((batch, m, n) for batch in _BATCHES):
        layout = Layout.of(shape, dense_strides(shape))
        if call in _QR_JOBS:
            for job in _QR_JOBS[call]:
                found += _of_qr(layout, dtype, card, job)
        elif call.startswith("cholesky"):
            found += _of_cholesky(layout, dtype, card, jitters=call == "cholesky_jittered")
        elif call.startswith("eig"):
            found += _of_eigh(layout, dtype, card, vectors=call == "eigh")
        else:
            found += _of_solve(layout, dtype)
    return list(dict.fromkeys(found))
