"""Sends torch's own factorizations to batchfact, by replacing their kernels in the dispatcher.

Autograd, `torch.func` and `torch.compile` all work above those kernels, so they stay torch's.
"""

import collections
import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.autograd import forward_ad

from batchfact import _arguments, _out, _takeovers
from batchfact._arguments import Precision
from batchfact._runtime.call import remembered
from batchfact._runtime.route import to_torch

_DISPATCH_KEY = "CUDA" if torch.version.cuda else None


class Call(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    why: str  # the name of our route, or the reason for passing the call on


# What is recorded, and how to run the call unless it goes to torch.
_Decision = tuple[Call, _takeovers.Run | None]


class Acceleration:
    """What `accelerate` returns. It prints as a table of the calls that it has seen."""

    def __init__(self, precision: Precision) -> None:
        self._precision = precision
        self.taken: collections.Counter[Call] = collections.Counter()
        self.passed: collections.Counter[Call] = collections.Counter()

    def undo(self) -> None:
        """Ends this acceleration. torch has its own kernels back once all have ended."""
        with _lock:
            if self in _active:
                _active.remove(self)
            while _libraries and not _active:
                _libraries.pop()._destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __str__(self) -> str:
        with _lock:
            rows = [("took", *each) for each in self.taken.items()]
            rows += [("passed", *each) for each in self.passed.items()]
        lines = [
            f"{verb:7}{count:7} x {call.name} {call.shape} {call.dtype}: {call.why}"
            for verb, call, count in rows
        ]
        return "\n".join(lines) or "no calls"


_lock = threading.Lock()
_active: list[Acceleration] = []
_libraries: list[torch.library.Library] = []  # dropping one would silently end its overrides


def _record(call: Call, is_taken: bool) -> Precision:
    """Returns the precision of the latest acceleration."""
    with _lock:
        for handle in _active:
            (handle.taken if is_taken else handle.passed)[call] += 1
        return _active[-1]._precision if _active else "full"


def _decide(
    takeover: _takeovers.Takeover,
    outputs: Sequence[str],
    args: Sequence[Any],
    options: dict[str, Any],
) -> _Decision:
    out = [options[name] for name in outputs]
    inputs = {name: value for name, value in options.items() if name not in outputs}
    name, route, run = takeover(*args, **inputs)
    if any(x.is_neg() or x.device != args[0].device for x in (*args, *out) if torch.is_tensor(x)):
        route = to_torch("a tensor is lazily negated or on another device")
    elif any(options[x].dtype != (torch.int32 if x == "info" else args[0].dtype) for x in outputs):
        route = to_torch("out has another dtype")
    why = route.reason if route.is_torch else route.name
    return Call(name, tuple(args[0].shape), args[0].dtype, why), None if route.is_torch else run


@remembered
def _decisions(
    takeover: _takeovers.Takeover, names: tuple[str, ...], *kinds: Any
) -> list[_Decision]:
    """A place for the decision on such arguments: making one takes longer than torch's own call."""
    return []


def _kernel(
    takeover: _takeovers.Takeover,
    outputs: list[str],
    original: Any,
    keys: Any,
    *args: Any,
    **options: Any,
) -> Any:
    kinds = [
        (x.shape, x.dtype, x.device, x.is_neg()) if isinstance(x, Tensor) else x
        for x in (*args, *options.values())
    ]
    if not (place := _decisions(takeover, tuple(options), *kinds)):
        try:
            place.append(_decide(takeover, outputs, args, options))
        except RuntimeError:
            return original.call_boxed(keys, *args, **options)  # which raises torch's own error
    call, run = place[0]
    precision = _record(call, run is not None)
    if run is None:
        return original.call_boxed(keys, *args, **options)
    results = run(precision == "fast", *args)
    if outputs:
        with torch.no_grad(), forward_ad._set_fwd_grad_enabled(False):  # torch differentiates
            results = _out.deliver(call.name, results, [options[name] for name in outputs])
    return tuple(results) if len(results) > 1 else results[0]


def _override(key: str) -> None:
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    for name, takeover in _takeovers.OF_OPERATOR.items():
        packet = getattr(torch.ops.aten, name)
        for overload in (getattr(packet, each) for each in packet.overloads()):
            outputs = [argument.name for argument in overload._schema.arguments if argument.is_out]
            original = torch.library.get_kernel(overload, key)
            kernel: Callable[..., Any] = functools.partial(_kernel, takeover, outputs, original)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                library.impl(overload, kernel, key, with_keyset=True, allow_override=True)


def accelerate(precision: Precision = "full") -> Acceleration:
    """Sends torch's factorizations and triangular solves of CUDA tensors to batchfact's kernels.

    This holds for the whole process, until the handle's `undo()` or the end of its `with` block.
    What the kernels do not cover goes to torch's own. When accelerations nest, the latest one's
    precision applies. The handle counts the calls in `taken` and `passed`.

    >>> with batchfact.accelerate() as handle:
    ...     L = torch.linalg.cholesky(torch.eye(3))
    """
    _arguments.check_precision("accelerate", precision)
    handle = Acceleration(precision)
    with _lock:
        if _DISPATCH_KEY and not _libraries:
            _override(_DISPATCH_KEY)
        _active.append(handle)
    return handle
