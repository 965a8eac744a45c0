"""Times and checks each contender on one case."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from batchfact._verify.contract import Bounds, Verdict
from batchfact.bench import _timing
from batchfact.bench._contenders import OURS, VENDORS, Contender, ours
from batchfact.bench._jobs import Job, Run
from batchfact.bench._subjects import SUBJECTS
from batchfact.bench._suites import Case, route_of

_MOST_INPUTS, _BYTES_OF_INPUTS = 16, 2**28
_LARGEST_ORDER_FOR_LAPACK = 1024
_SAMPLE = 16  # of the matrices, for LAPACK
_FEWEST_WITH_A_TAIL, _MOST_ENTRIES_WITH_A_TAIL = 1024, 16**2
# A vendor route is tried on more and more of the batch. torch has chosen between its loop and its
# batched routines by 16 matrices, so only two parts from there on can show a loop.
_PARTS = (4, 16, 24, *(128 * 8**step for step in range(9)))
_SLOW_SECONDS, _SECONDS_TO_TRUST_A_SHORT_STEP = 0.1, 0.02
_MOST_JOBS_A_ROUND = 8
# A busy spell of the host can cover all the rounds of a quick job, so such ones take turns.
_QUICK_JOB_SECONDS, _TURNS = 0.005, 7


@dataclass(frozen=True)
class Measurement:
    seconds: float | None = None
    host_seconds: float | None = None
    error_eps: float | None = None  # None for an error that is not finite
    share_of_bound: float | None = None
    correct: bool = False
    peak_bytes: int | None = None
    timed_batch: int | None = None  # if smaller than the batch, the times were scaled up
    failure: str | None = None


def _inputs(case: Case, device: torch.device) -> list[Tensor]:
    size = case.batch * case.m * case.n * case.dtype.itemsize
    count = max(1, min(_MOST_INPUTS, _BYTES_OF_INPUTS // size))
    return [case.generate(device, seed) for seed in range(count)]


@functools.cache
def _bounds_of_largest(call: str, family: str, dtype: torch.dtype) -> Bounds:
    """LAPACK's error grows with n, so its error on a smaller matrix is a stricter bound."""
    case = Case(call, 1, _LARGEST_ORDER_FOR_LAPACK, _LARGEST_ORDER_FOR_LAPACK, dtype, family)
    return case.contract.bounds(case.generate(), "full")


def _bounds(case: Case, A: Tensor) -> Bounds:
    needs_lapack = not case.contract.is_gated(case.precision, case.dtype)
    if needs_lapack and min(case.m, case.n) > _LARGEST_ORDER_FOR_LAPACK:
        return _bounds_of_largest(case.call, case.family, case.dtype)
    few = max(1, min(_SAMPLE, 2**20 // (case.m * case.n)))
    return case.contract.bounds(A[:few], case.precision)


def _judge(case: Case, A: Tensor, results: Sequence[Tensor], limits: Bounds) -> Verdict:
    """The contract's bound is from LAPACK's worst in the batch. A few matrices give a stricter one,
    but miss the rare hard matrix of a million. So a breach adds those that were hardest here."""
    contract, precision = case.contract, case.precision
    verdict = contract.judge(A, results, precision, limits)
    if verdict.holds or len(A) < _FEWEST_WITH_A_TAIL or case.m * case.n > _MOST_ENTRIES_WITH_A_TAIL:
        return verdict
    found = contract.bounds(contract.hardest(A, results, _SAMPLE), precision)
    return contract.judge(A, results, precision, {x: max(limits[x], found[x]) for x in limits})


def _affordable_batch(contender: Contender, A: Tensor, budget: float) -> int:
    """The whole batch, unless the route fails on it, or is slow and only a loop over matrices."""

    def seconds_for(part: int) -> float:
        """A first call may load a library, and would then pass for a slow loop."""
        runs = 1 if part == len(A) else 2  # the whole batch has only to work
        return min(_timing.wall_seconds(contender.run, A[:part]) for _ in range(runs))

    part = min(len(A), _PARTS[0])
    seconds = seconds_for(part)
    for larger in (min(len(A), size) for size in _PARTS[1:]):
        if larger == part:
            break
        try:
            larger_seconds = seconds_for(larger)
        except RuntimeError:
            break
        is_linear = part > _PARTS[0] and larger_seconds > 0.8 * seconds * larger / part
        # Over a short step, noise can pass for growth. A part that is quick lets the next decide.
        is_linear &= larger >= 4 * part or larger_seconds > _SECONDS_TO_TRUST_A_SHORT_STEP
        part, seconds = larger, larger_seconds
        if is_linear and seconds * len(A) / part > max(budget, _SLOW_SECONDS) and seconds > 1e-3:
            break
    return part


def _summed_up(
    timing: _timing.Timing,
    verdicts: Sequence[Verdict],
    peak: int | None,
    part: int,
    batch: int,
) -> Measurement:
    error, share = max(v.error for v in verdicts), max(v.share for v in verdicts)
    finite, scale = error < torch.inf, batch / part
    return Measurement(
        seconds=timing.seconds * scale,
        host_seconds=timing.host_seconds * scale,
        error_eps=error if finite else None,
        share_of_bound=share if finite else None,
        correct=share <= 1,
        peak_bytes=peak,
        timed_batch=part,
    )


def _time(
    run: Run, inputs: Sequence[Tensor], budget: float, is_warm: bool
) -> tuple[_timing.Timing, int | None]:
    """With the peak of memory."""
    for _ in range(0 if is_warm else 2):  # a second call may still set things up, as a graph
        run(inputs[0])
    seconds, peak = _timing.seconds_and_peak(run, inputs[0])
    return _timing.time_calls(run, inputs[: max(1, int(budget / 8 / seconds))], budget), peak


def _measure(
    limits: Mapping[Case, Bounds],
    contender: Contender,
    inputs: Sequence[Tensor],
    budget: float,
) -> list[Measurement]:
    """One timing, judged for each of these cases."""
    batch = part = len(inputs[0])
    if contender.name in VENDORS:
        part = _affordable_batch(contender, inputs[0], budget)
    elif contender.name != OURS:
        inputs = [A.clone() for A in inputs]  # an entry might write to its input
    inputs = [A[:part] for A in inputs]
    timing, peak = _time(contender.run, inputs, budget, contender.name in VENDORS)

    def verdicts(case: Case) -> list[Verdict]:
        judged = inputs[:1] if SUBJECTS[case.call].is_slow_to_judge else inputs
        return [
            _judge(case, A, contender.results(returned), limits[case])
            for A, returned in zip(judged, timing.returned, strict=False)
        ]

    return [_summed_up(timing, verdicts(case), peak, part, batch) for case in limits]


def _or_failure(measure: Callable[[], list[Measurement]], count: int = 1) -> list[dict[str, Any]]:
    try:
        return list(map(asdict, measure()))
    except Exception as error:  # one contender's failure is a result, and the rest go on
        return [asdict(Measurement(failure=f"{type(error).__name__}: {error}"[:200]))] * count


def _entry(case: Case, device: torch.device, measurements: dict[str, Any]) -> dict[str, Any]:
    return {
        **asdict(case),
        "dtype": str(case.dtype).removeprefix("torch."),
        "label": case.label,
        "route": route_of(case, device),
        "measurements": measurements,
    }


def measure_cases(
    cases: Sequence[Case], others: Iterable[Contender], device: torch.device, budget: float
) -> list[dict[str, Any]]:
    """Entries of the JSON's `cases`, for one shape at each precision.

    Each contender is timed for about `budget` seconds. The others have one precision, and run once.
    """
    inputs = _inputs(cases[0], device)
    limits = {case: _bounds(case, inputs[0]) for case in cases}
    measurements: dict[Case, dict[str, Any]] = {case: {} for case in cases}
    turns = [(ours(case), {case: limits[case]}) for case in cases] + [(x, limits) for x in others]
    for contender, judged in turns:
        with contender.settings():
            measure = functools.partial(_measure, judged, contender, inputs, budget)
            for case, found in zip(judged, _or_failure(measure, len(judged)), strict=True):
                measurements[case][contender.name] = found
    return [_entry(case, device, measurements[case]) for case in cases]


def _in_turns(measure: Callable[[str], dict[str, Any]], names: Iterable[str]) -> dict[str, Any]:
    """Each one's median turn, unless a turn went wrong."""
    turns = {name: [measure(name)] for name in names}
    quick = [x for x, (first,) in turns.items() if 0 < (first["seconds"] or 0) < _QUICK_JOB_SECONDS]
    for name in quick * (_TURNS - 1) if len(quick) > 1 else ():
        turns[name].append(measure(name))

    def chosen(found: list[dict[str, Any]]) -> dict[str, Any]:
        if wrong := [x for x in found if not x["correct"]]:
            return wrong[0]
        return sorted(found, key=lambda x: x["seconds"])[len(found) // 2]

    return {name: chosen(found) for name, found in turns.items()}


def measure_job(job: Job, device: torch.device, budget: float) -> dict[str, Any]:
    """The same for a job, whose shape and route are those of its first factorization."""
    task, case = job.make(job, device), Case(job.call, *job.shape)

    def measure(name: str) -> list[Measurement]:
        run = task.runs[name]
        is_warm = name != OURS and _timing.wall_seconds(run, task.input) > _SLOW_SECONDS
        timing, peak = _time(run, [task.input] * _MOST_JOBS_A_ROUND, budget, is_warm)
        return [_summed_up(timing, [task.judge(timing.returned[0])], peak, case.batch, case.batch)]

    measurements = _in_turns(lambda x: _or_failure(functools.partial(measure, x))[0], task.runs)
    return _entry(case, device, measurements) | {"call": job.name, "label": job.label}
