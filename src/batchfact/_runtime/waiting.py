"""What happens when a call has to wait for the compiler: work ahead on other cores, and say so."""

import contextlib
import functools
import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import torch

from batchfact._runtime import compiler
from batchfact._runtime.card import Card
from batchfact._runtime.kernel import Kernel

_NOTICEABLE_SECONDS = 1.0
# Compilers in one process hold each other up, so a call that has help takes only its longest.
_THREADS_WITH_HELP = 3


class Context(NamedTuple):
    """A public call, and its first matrix."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype


class _Thread(threading.local):
    latest: Context | None = None


thread = _Thread()
# Each is told of the call that missed the cache, and of those kernels. It must return at once.
on_miss: list[Callable[[Context, Sequence[Kernel], Card], None]] = []
seconds = 0.0  # that calls of this process have waited
_has_told = False


def _tell() -> None:
    global _has_told
    if not _has_told:
        _has_told = True
        logging.getLogger("batchfact").warning(
            "batchfact is compiling kernels, which later runs will find on disk. "
            "`batchfact warm` compiles them ahead of time."
        )


@contextlib.contextmanager
def for_compiler(missing: Sequence[Kernel], card: Card) -> Iterator[bool]:
    """Yields whether other processes have been asked to help."""
    global seconds
    context, thread.latest = thread.latest, None
    # It speaks during the wait, once this and the earlier ones add up to enough.
    timer = threading.Timer(max(0.0, _NOTICEABLE_SECONDS - seconds), _tell)
    with contextlib.suppress(RuntimeError):  # no thread starts while Python shuts down
        timer.start()
        if context:
            for listener in on_miss:
                listener(context, missing, card)
    start = time.perf_counter()
    try:
        yield bool(context and on_miss)
    finally:
        timer.cancel()
        seconds += time.perf_counter() - start


def _compiled(kernels: Sequence[Kernel], architecture: str, has_help: bool) -> list[bytes]:
    """Side by side, unless the main thread has ended: Python then starts no more work in a pool."""
    code, futures = functools.partial(compiler.cubin, architecture=architecture), {}
    with ThreadPoolExecutor(_THREADS_WITH_HELP if has_help else None) as pool:
        with contextlib.suppress(RuntimeError):
            for kernel in kernels if len(kernels) > 1 else ():
                futures[kernel] = pool.submit(code, kernel)
        return [futures[x].result() if x in futures else code(x) for x in kernels]


def machine_code(kernels: Sequence[Kernel], card: Card) -> dict[Kernel, bytes]:
    found = () if compiler.dump_folder() else kernels
    codes = {x: code for x in found if (code := compiler.cached(x, card.architecture))}
    if missing := compiler.longest_first(x for x in kernels if x not in codes):
        with for_compiler(missing, card) as has_help:
            compiled = _compiled(missing, card.architecture, has_help)
        codes.update(zip(missing, compiled, strict=True))
    return codes
