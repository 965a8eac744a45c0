"""Sends torch's own factorizations to batchfact, by replacing their kernels in the dispatcher.

Autograd, `torch.func` and `torch.compile` all work above those kernels, so they stay torch's.
`shortcuts.py` has the exceptions.
"""

import collections
import contextlib
import copy
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeVar, cast

import torch
from torch import Tensor

from batchfact._runtime import alarm, torch_private, waiting
from batchfact._runtime.memo import remembered
from batchfact._runtime.route import Route, to_torch
from batchfact._torch import arguments, labels, overrides
from batchfact._torch.arguments import Precision
from batchfact._torch.out import deliver
from batchfact._torch.shortcuts import SHORTCUTS, Shortcut

_DISPATCH_KEY = "CUDA" if torch.version.cuda else None
_INTEGER_RESULTS = {"info": torch.int32, "pivots": torch.int32}
_REAL_RESULTS = ("eigenvalues", "S", "logabsdet")

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Call(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    why: str  # the name of our route, or the reason for passing the call on


class _Settings(NamedTuple):
    is_fast: bool = False
    skipped: frozenset[str] = frozenset()


class _Current(NamedTuple):
    """What a call needs of the active accelerations."""

    settings: _Settings = _Settings()
    taken: tuple[collections.Counter[Call], ...] = ()
    passed: tuple[collections.Counter[Call], ...] = ()


class _Decision(NamedTuple):
    call: Call
    route: Route
    prepared: Callable[[], overrides.Run] | None  # unless it goes to torch


class Acceleration:
    """What `accelerate` returns. It prints as a table of the calls that it has seen."""

    def __init__(self, settings: _Settings) -> None:
        self._settings = settings
        self.taken: collections.Counter[Call] = collections.Counter()
        self.passed: collections.Counter[Call] = collections.Counter()

    def _begin(self) -> None:
        with _lock:
            _follow([*_active, self])

    def undo(self) -> None:
        """Ends this acceleration. torch has its own kernels back once all have ended."""
        with _lock:
            _follow([handle for handle in _active if handle is not self])

    @contextlib.contextmanager
    def _again(self) -> Iterator[None]:
        # Calls of a decorated function can overlap, so each has a handle, with the same counts.
        with copy.copy(self) as one_call:
            one_call._begin()
            yield

    def __call__(self, function: _Function) -> _Function:
        """As a decorator, it ends now, and then holds during each call of the function."""
        self.undo()
        if not inspect.isroutine(function):
            raise arguments.wrong_type("accelerate", "what it decorates", "a function", function)

        def plain(*args: Any, **options: Any) -> Any:
            with self._again():
                return function(*args, **options)

        def generator(*args: Any, **options: Any) -> Any:
            with self._again():
                return (yield from function(*args, **options))

        async def coroutine(*args: Any, **options: Any) -> Any:
            with self._again():
                return await function(*args, **options)

        wrapper = generator if inspect.isgeneratorfunction(function) else plain
        wrapper = coroutine if inspect.iscoroutinefunction(function) else wrapper
        return cast(_Function, functools.wraps(function)(wrapper))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        with _lock:
            state = "on" if self in _active else "ended"
            counts = f"took {self.taken.total()} calls, passed {self.passed.total()}"
        precision = "fast" if self._settings.is_fast else "full"
        skip = f", skip={sorted(self._settings.skipped)}" if self._settings.skipped else ""
        return f"<batchfact.Acceleration precision={precision!r}{skip}: {state}, {counts}>"

    def __str__(self) -> str:
        with _lock:
            rows = [("took", *each) for each in self.taken.items()]
            rows += [("passed", *each) for each in self.passed.items()]
        lines = [
            f"{verb:7}{count:7} x {call.name} {call.shape} {call.dtype}: {call.why}"
            for verb, call, count in rows
        ]
        return "\n".join(lines) or "no calls"


class _Thread(threading.local):
    # One of our kernels is running, or torch's in its place. The calls that it makes are torch's.
    is_inside = False


_thread = _Thread()
_lock = threading.Lock()
_active: list[Acceleration] = []
# None has the overrides. Dropping a library would silently end what it replaces.
_libraries: dict[Shortcut | None, torch.library.Library] = {}
_current = _Current()


def _dtype_of(result: str, of_input: torch.dtype) -> torch.dtype:
    return of_input.to_real() if result in _REAL_RESULTS else _INTEGER_RESULTS.get(result, of_input)


def _decide(
    override: overrides.Override,
    settings: _Settings,
    outputs: Sequence[str],
    args: Sequence[Any],
    options: dict[str, Any],
) -> _Decision:
    out = [options[name] for name in outputs]
    inputs = {name: value for name, value in options.items() if name not in outputs}
    name, route, prepare = override(*args, **inputs)
    if name in settings.skipped:
        route = to_torch("skip names it")
    elif any(x.is_neg() or x.device != args[0].device for x in (*args, *out) if torch.is_tensor(x)):
        route = to_torch("a tensor is lazily negated or on another device")
    elif any(options[x].dtype != _dtype_of(x, args[0].dtype) for x in outputs):
        route = to_torch("out has another dtype")
    call = Call(name, tuple(args[0].shape), args[0].dtype, route.why)
    if route.is_torch:
        return _Decision(call, route, None)

    @functools.cache
    def prepared() -> overrides.Run:
        waiting.thread.latest = waiting.Context(name, call.shape, call.dtype)
        run = prepare(settings.is_fast)
        return (
            functools.partial(torch_private.with_lazy_signs, run) if call.dtype.is_complex else run
        )

    return _Decision(call, route, prepared)


@remembered
def _decisions(*key: Any) -> list[_Decision]:
    """A place for the decision on such arguments: making one takes longer than torch's own call."""
    return []


def _deliver(name: str, results: Any, out: list[Tensor]) -> Any:
    with torch.no_grad(), torch_private.forward_mode(False):  # torch differentiates
        delivered = deliver(name, results if len(out) > 1 else (results,), out)
    return tuple(delivered) if len(out) > 1 else delivered[0]


def _decision(
    override: overrides.Override, outputs: list[str], args: Any, options: dict[str, Any]
) -> _Decision | None:
    """None for wrong arguments, whose error is torch's to raise."""
    settings = _current.settings
    key: list[Any] = [override, settings, *options]
    for x in (*args, *options.values()):
        if isinstance(x, Tensor):
            key += x.shape, x.stride(), x.dtype, x.get_device(), x.is_neg()
        else:
            key.append(x)
    if not (place := _decisions(*key)):
        try:
            place.append(_decide(override, settings, outputs, args, options))
        except RuntimeError:
            return None
    return place[0]


def _run(decision: _Decision, original: overrides.Run, args: Any, options: dict[str, Any]) -> Any:
    call, route, prepared = decision
    with _lock:
        for counter in _current.taken if prepared else _current.passed:
            counter[call] += 1
    _thread.is_inside = True
    try:
        if not labels.are_on:
            return prepared()(*args) if prepared else original(*args, **options)
        with labels.around(call.name, args[0], route, (call.name,)):
            return prepared()(*args) if prepared else original(*args, **options)
    finally:
        _thread.is_inside = False


def _kernel(override: overrides.Override, outputs: list[str], original: overrides.Run) -> Any:
    def kernel(*args: Any, **options: Any) -> Any:
        if _thread.is_inside or not (decision := _decision(override, outputs, args, options)):
            return original(*args, **options)
        results = _run(decision, original, args, options)
        if outputs and decision.prepared:
            return _deliver(decision.call.name, results, [options[name] for name in outputs])
        return results

    return kernel


def _shortcut_kernel(shortcut: Shortcut, original: overrides.Run) -> overrides.Run:
    def kernel(keys: torch.DispatchKeySet, *args: Any, **options: Any) -> Any:
        if not _thread.is_inside and shortcut.applies(*args):
            decision = _decision(shortcut.override, [], args, options)
            if decision and decision.prepared:
                return _run(decision, original, args, options)
        return original(keys, *args, **options)

    return kernel


def _checker(original: overrides.Run) -> overrides.Run:
    """torch's own test of `info` takes longer than ours, so it is left only the raising."""

    def check(info: Tensor, *args: Any, **options: Any) -> None:
        if alarm.any_nonzero(info):
            original(info, *args, **options)

    return check


def _overloads(name: str) -> list[Any]:
    if (packet := getattr(torch.ops.aten, name, None)) is None:
        warnings.warn(f"batchfact.accelerate: this torch has no {name}", stacklevel=2)
        return []
    return [getattr(packet, each) for each in packet.overloads()]


def _replace_kernels(library: torch.library.Library, key: str) -> None:
    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
    for name, override in (*overrides.OF_OPERATOR.items(), (torch_private.ATEN_CHECK, None)):
        for overload in _overloads(name):
            outputs = torch_private.out_names(overload)
            original = functools.partial(torch.library.get_kernel(overload, key).call_boxed, keys)
            kernel = _kernel(override, outputs, original) if override else _checker(original)
            library.impl(overload, kernel, key, allow_override=True)


def _add_shortcut(library: torch.library.Library, key: str, shortcut: Shortcut) -> None:
    overload = getattr(torch.ops.aten, shortcut.operator).default
    kernel = _shortcut_kernel(shortcut, torch.library.get_kernel(overload, key).call_boxed)
    library.impl(overload, kernel, key, with_keyset=True, allow_override=True)


def _register(part: Shortcut | None, key: str) -> None:
    library = _libraries[part] = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        if part:
            _add_shortcut(library, f"Autograd{key}", part)
        else:
            _replace_kernels(library, key)


def _follow(handles: list[Acceleration]) -> None:
    """Makes these the active ones, and the dispatcher what the latest asks for."""
    global _current
    settings = handles[-1]._settings if handles else _Settings()
    wanted = [None, *(x for x in SHORTCUTS if not x.calls & settings.skipped)] if handles else []
    for part in _libraries.keys() - wanted:
        torch_private.end_library(_libraries.pop(part))
    for part in wanted:
        if _DISPATCH_KEY and part not in _libraries:
            _register(part, _DISPATCH_KEY)
    # The handles of one decorated function share their counters.
    apart = {id(handle.taken): handle for handle in handles}.values()
    _current = _Current(settings, tuple(x.taken for x in apart), tuple(x.passed for x in apart))
    _active[:] = handles


def _checked_names(skip: str | Iterable[str]) -> frozenset[str]:
    if not isinstance(skip, Iterable):
        raise arguments.wrong_type("accelerate", "skip", "a name or several", skip)
    names = [skip] if isinstance(skip, str) else list(skip)
    if unknown := [name for name in names if name not in overrides.NAMES]:
        raise ValueError(
            f"batchfact.accelerate: skip takes {', '.join(overrides.NAMES)}; not {unknown[0]!r}. "
            "torch's other calls are made of these."
        )
    return frozenset(names)


def accelerate(precision: Precision = "full", *, skip: str | Iterable[str] = ()) -> Acceleration:
    """Sends torch's factorizations, solves and determinants of CUDA tensors to our kernels.

    This holds for the whole process, until the handle's `undo()` or the end of its `with` block.
    As a decorator it holds during each call. What the kernels do not cover goes to torch's own.

    Args:
        precision: "full" or "fast". When accelerations nest, the latest one's applies.
        skip: Calls to leave to torch, by their names in the handle's table, as "svd" or "solve".

    Returns:
        A handle, which counts the calls in `taken` and `passed` and prints as a table of them.

    >>> with batchfact.accelerate() as handle:
    ...     L = torch.linalg.cholesky(torch.eye(3))
    """
    arguments.check_precision("accelerate", precision)
    handle = Acceleration(_Settings(precision == "fast", _checked_names(skip)))
    handle._begin()
    return handle
