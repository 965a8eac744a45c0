"""Blocked Householder QR, as a sequence of launches.

Panels are grouped into spans. Within a span the work is left-looking: a panel first takes the
earlier panels of its span, and is then factored. In an eager schedule, the rest of the span takes
each panel at once. Between spans it is right-looking: the rest of the matrix takes a whole span in
one pass. Columns are read from the input the first time that they are touched, so nothing is copied
beforehand.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from batchfact._linalg.qr.blocked import (
    corner,
    extract,
    flow,
    gram,
    panel,
    probe,
    span_update,
    tall,
)
from batchfact._linalg.qr.blocked.problem import PANEL, Problem
from batchfact._linalg.qr.blocked.span_update import SpanUpdate
from batchfact._linalg.qr.blocked.update import Source, Update, follows_probe
from batchfact._linalg.qr.job import Job
from batchfact._runtime.layout import Layout
from batchfact._runtime.program import Step
from batchfact._runtime.scalar import SCALARS


def _columns(problem: Problem, first_panel: int, end_panel: int | None = None) -> range:
    return range(problem.n)[first_panel * PANEL : end_panel and end_panel * PANEL]


def _factor_span(problem: Problem, layout: Layout, span: range, source: Source) -> Iterator[Step]:
    schedule = problem.schedule
    for index in span:
        earlier, own = range(span.start, index), _columns(problem, index, index + 1)
        if schedule.is_eager and earlier:
            source = source if len(earlier) == 1 else Source.TARGET
            earlier, own = earlier[-1:], _columns(problem, index, span.stop)
        on_chip, unread = panel.fits(problem, index), source == Source.INPUT
        if earlier or (unread and not on_chip):
            yield from Update(problem, layout, schedule.near, earlier, own, source).steps()
        if corner.fits(problem, index):
            yield corner.factor(problem, index)
        elif on_chip:
            yield panel.factor(problem, index, layout, unread and not earlier)
        else:
            yield from tall.factor(problem, index)


def _update_rest(problem: Problem, layout: Layout, span: range, source: Source) -> Iterator[Step]:
    schedule = problem.schedule
    streams = span.start < span_update.spans(problem) * span_update.PANELS
    by_strips = Update(problem, layout, schedule.far, span, _columns(problem, span.stop), source)
    looks_ahead = schedule.looks_ahead and (streams or by_strips.fits)  # there is one scratch
    edge = span.stop + schedule.span * looks_ahead
    near, far = _columns(problem, span.stop, edge), _columns(problem, edge)
    before = Update(problem, layout, schedule.near, span, near, source).steps()
    beside = replace(by_strips, columns=far).steps()
    if schedule.streaming and streams:
        whole = SpanUpdate(problem, layout, span.start, source == Source.INPUT)
        beside = whole.steps(far)
        if schedule.streaming.takes_near:
            before = chain(whole.prepare(), whole.steps(near))
        elif far and looks_ahead:  # V'V is found while strips update the next span
            gram, *summing = (replace(step, aside=True) for step in whole.prepare())
            yield from (replace(gram, joins=True), *summing, *before)
            before = iter(())
        elif far:
            beside = chain(whole.prepare(), beside)
    if looks_ahead:
        yield from (replace(step, joins=True) for step in before)
        yield from (replace(step, aside=True) for step in beside)
    else:
        yield from (replace(step, joins=schedule.looks_ahead) for step in chain(before, beside))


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


def _factor_in_flow(problem: Problem, layout: Layout) -> Iterator[Step]:
    yield flow.factor(problem, layout)
    for index in range(flow.panels(problem), problem.panels):
        own, rest = range(index, index + 1), _columns(problem, index + 1)
        yield from _factor_span(problem, layout, own, Source.TARGET)
        yield from Update(problem, layout, problem.schedule.near, own, rest, Source.TARGET).steps()


def _form_q(problem: Problem, layout: Layout, cols: int) -> Iterator[Step]:
    shape, panels = problem.schedule.far, range(problem.panels)
    by_strips = Update(problem, layout, shape, panels, range(cols), Source.IDENTITY, cols)
    edge = span_update.spans(problem) * span_update.PANELS
    if not edge or cols > problem.n:  # the workspace of spans grows with the columns
        yield from by_strips.steps()
        return
    identity, rest = replace(by_strips, panels=range(0)), range(edge * PANEL, cols)
    last_panels = replace(by_strips, panels=panels[edge:], columns=rest, source=Source.TARGET)
    yield from chain(identity.steps(), last_panels.steps())
    for first in reversed(range(0, edge, span_update.PANELS)):
        whole = SpanUpdate(problem, layout, first, q_cols=cols)
        yield from chain(whole.prepare(), whole.steps(range(first * PANEL, cols)))


def apply_q(problem: Problem, layout: Layout, panels: range, cols: int) -> Iterator[Step]:
    """Multiplies the columns in Q's place by the product of these panels."""
    shape = problem.schedule.far
    return Update(problem, layout, shape, panels, range(cols), Source.TARGET, cols).steps()


def _steps_after_probe(job: Job, problem: Problem, layout: Layout, inner: int) -> list[Step]:
    if job == "householder_product":
        product = _form_q(problem, layout, inner)
        return [*gram.triangles(problem, range(problem.panels)), *product]
    after: list[Step] = []
    problem = replace(problem, keeps_last_t=job in ("reduced", "complete"))
    if problem.keeps_last_t:
        after += _form_q(problem, layout, inner)
    if job != "geqrf":
        after.append(extract.r_factor(problem, inner))
    if problem.schedule.flow_warps:
        return [*_factor_in_flow(problem, layout), *after]
    factor = _factor_side_by_side if problem.schedule.splits_batch else _factor
    return [*factor(problem, layout), *(replace(step, joins=True) for step in after)]


def steps(job: Job, problem: Problem, layout: Layout, inner: int) -> list[Step]:
    """`inner` is the number of columns of Q and of rows of R."""
    launches = _steps_after_probe(job, problem, layout, inner)
    of_reflectors = job == "householder_product"
    if problem.schedule.flow_warps and not of_reflectors:
        return [probe.mark_graded(problem, layout, False, flow.COUNTERS), *launches]
    has_fp16 = span_update.spans(problem) or any(map(follows_probe, launches))
    if SCALARS[problem.dtype].is_single and has_fp16:
        return [probe.mark_graded(problem, layout, of_reflectors), *launches]
    return launches
