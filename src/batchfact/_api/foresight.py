"""After a call misses the kernel cache, finds the kernels that are likely to be needed next.

Other cores compile them. A call always waits for its own kernels, so no result depends on this.
"""

import threading
from collections.abc import Iterator, Sequence

import torch

from batchfact._api import kernels
from batchfact._linalg.registry import CALLS
from batchfact._runtime import ahead, compiler, torch_private, waiting
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.waiting import Context
from batchfact._torch import labels

# Of the order of a matrix that has grown, as a Gaussian process's does with its data.
_GROWTHS = tuple(2 ** (step / 8) for step in range(1, 17))
# A large matrix that comes alone is likely to be one of several sizes, as a model's weights are.
_SMALLEST_WITH_SIBLINGS = 256
_SIBLINGS = (1 / 3, 3 / 2, 2 / 3, 3)
_STACKS = (2, 4, 8)  # or one of a few blocks of the same size

_missed_orders: dict[tuple[str, torch.dtype], int] = {}
_planning = threading.Lock()


def _scaled(m: int, n: int, factor: float) -> tuple[int, int]:
    """The long side changes, or both of a square. Kernels depend on its remainder by four."""
    side = round(factor * max(m, n) / 4) * 4 + max(m, n) % 4
    return (side, side) if m == n else (max(side, n), n) if m > n else (m, max(side, m))


def _likely_shapes(missed: Context) -> Iterator[tuple[int, ...]]:
    batch, (m, n) = missed.shape[:-2], CALLS[missed.name].operation.shapes[0].of(missed.shape)
    yield *batch, m, n
    key = missed.name, missed.dtype
    earlier, _missed_orders[key] = _missed_orders.get(key, n), n
    if not batch and max(m, n) >= _SMALLEST_WITH_SIBLINGS:
        yield from ((count, m, n) for count in _STACKS)
        yield from (_scaled(m, n, factor) for factor in _SIBLINGS)
    elif m == n > earlier:
        yield from ((*batch, *_scaled(m, n, factor)) for factor in _GROWTHS)


def likely_calls(missed: Context) -> Iterator[Context]:
    """The likeliest come first, beginning with the rest of the call itself."""
    own, *others = _likely_shapes(missed)
    likely = [(shape, missed.dtype) for shape in (own, *others)]
    # A program may widen only its most sensitive matrices.
    if missed.dtype == torch.float64 and torch.get_default_dtype() == torch.float32:
        likely.insert(1, (own, torch.float32))
    for (*batch, m, n), dtype in likely:
        # What would follow a stack is a guess upon a guess, and has the slowest kernels of all.
        is_stack = len(batch) > len(own[:-2])
        for name in (missed.name, *(() if is_stack else CALLS[missed.name].operation.leads_to)):
            sides = (m, n) if CALLS[name].operation.shapes[0].admits(m, n) else [min(m, n)] * 2
            yield Context(name, (*batch, *sides), dtype)


def _plan(missed: Context, missing: Sequence[Kernel], card: Card) -> None:
    with _planning, torch_private.as_operator(labels.PLANNING):
        likely = dict.fromkeys(missing)
        for call in likely_calls(missed):
            if not threading.main_thread().is_alive():
                return
            likely |= dict.fromkeys(compiler.longest_first(kernels.in_passing(*call, card)))
            ahead.queue.put_first((kernel, card.architecture) for kernel in likely)


def _start(missed: Context, missing: Sequence[Kernel], card: Card) -> None:
    # The caller may be inside the dispatcher, and a new thread has none of its modes.
    if ahead.most_workers() > 0 and not compiler.dump_folder():
        threading.Thread(
            target=_plan, args=(missed, missing, card), name="batchfact-planner", daemon=False
        ).start()


def enable() -> None:
    waiting.on_miss.append(_start)
