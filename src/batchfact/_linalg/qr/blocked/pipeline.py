"""Blocked Householder QR, as a sequence of launches.

Panels are grouped into spans. Within a span the work is left-looking: a panel first takes the
earlier panels of its span, and is then factored. Between spans it is right-looking: the rest of
the matrix takes a whole span in one pass. Columns are read from the input the first time that they
are touched, so nothing is copied beforehand.
"""

from collections.abc import Iterator
from dataclasses import replace

from batchfact._linalg.qr.blocked import extract, gram, panel, probe, tall
from batchfact._linalg.qr.blocked.problem import PANEL, Problem
from batchfact._linalg.qr.blocked.update import Source, Update, follows_probe
from batchfact._linalg.qr.job import Job
from batchfact._runtime.layout import Layout
from batchfact._runtime.program import Step
from batchfact._runtime.scalar import SCALARS


def _columns(problem: Problem, first_panel: int, end_panel: int | None = None) -> range:
    return range(problem.n)[first_panel * PANEL : end_panel and end_panel * PANEL]


def _factor_span(problem: Problem, layout: Layout, span: range, source: Source) -> Iterator[Step]:
    for index in span:
        earlier, own = range(span.start, index), _columns(problem, index, index + 1)
        on_chip, unread = panel.fits(problem, index), source == Source.INPUT
        if earlier or (unread and not on_chip):
            yield from Update(problem, layout, problem.schedule.near, earlier, own, source).steps()
        if on_chip:
            yield panel.factor(problem, index, layout, unread and not earlier)
        else:
            yield from tall.factor(problem, index)


def _update_rest(problem: Problem, layout: Layout, span: range, source: Source) -> Iterator[Step]:
    schedule = problem.schedule
    rest = Update(problem, layout, schedule.far, span, _columns(problem, span.stop), source)
    if not schedule.looks_ahead:
        yield from rest.steps()
        return
    next_span = _columns(problem, span.stop, span.stop + schedule.span)
    for step in replace(rest, shape=schedule.near, columns=next_span).steps():
        yield replace(step, joins=True)
    for step in replace(rest, columns=_columns(problem, span.stop + schedule.span)).steps():
        yield replace(step, aside=True)


def _factor(problem: Problem, layout: Layout) -> Iterator[Step]:
    for start in range(0, problem.panels, problem.schedule.span):
        span = range(start, min(start + problem.schedule.span, problem.panels))
        source = Source.INPUT if start == 0 else Source.TARGET
        yield from _factor_span(problem, layout, span, source)
        yield from _update_rest(problem, layout, span, source)


def _factor_side_by_side(problem: Problem, layout: Layout) -> Iterator[Step]:
    # There is one side stream, and the kernels for tall panels take whole batches.
    assert not problem.schedule.looks_ahead
    assert panel.fits(problem, 0)
    half = problem.batch // 2
    first = replace(problem, batch=half)
    second = replace(problem, batch=problem.batch - half, first_matrix=half)
    yield from (replace(step, aside=True, keeps_pace=True) for step in _factor(second, layout))
    yield from _factor(first, layout)


def _form_q(problem: Problem, layout: Layout, cols: int) -> Update:
    shape, panels = problem.schedule.far, range(problem.panels)
    return Update(problem, layout, shape, panels, range(cols), Source.IDENTITY, cols)


def apply_q(problem: Problem, layout: Layout, panels: range, cols: int) -> Iterator[Step]:
    """Multiplies the columns in Q's place by the product of these panels."""
    shape = problem.schedule.far
    return Update(problem, layout, shape, panels, range(cols), Source.TARGET, cols).steps()


def _steps_after_probe(job: Job, problem: Problem, layout: Layout, inner: int) -> list[Step]:
    if job == "householder_product":
        product = _form_q(problem, layout, inner)
        return [*gram.triangles(problem, range(problem.panels)), *product.steps()]
    after: list[Step] = []
    if job in ("reduced", "complete"):
        after += _form_q(problem, layout, inner).steps()
    if job != "geqrf":
        after.append(extract.r_factor(problem, inner))
    factor = _factor_side_by_side if problem.schedule.splits_batch else _factor
    return [*factor(problem, layout), *(replace(step, joins=True) for step in after)]


def steps(job: Job, problem: Problem, layout: Layout, inner: int) -> list[Step]:
    """`inner` is the number of columns of Q and of rows of R."""
    launches = _steps_after_probe(job, problem, layout, inner)
    if SCALARS[problem.dtype].is_single and any(map(follows_probe, launches)):
        return [probe.mark_graded(problem, layout, job == "householder_product"), *launches]
    return launches
