"""Compiles kernels that no call has asked for yet, on the cores that the program leaves free.

It only fills the cache, and each compiler is a process that ends with the program.
"""

import atexit
import contextlib
import logging
import os
import threading
from collections.abc import Iterable

from batchfact._runtime import compiler, nvrtc
from batchfact._runtime.kernel import Kernel

# A few calls have no more kernels than this that are slow to compile.
_MOST_WORKERS = 15
# A worker whose kernel a call is compiling waits for that, and so leaves the call a core. Few of
# a call's kernels take long, so no more workers than this do, and the others go on to the next.
_MOST_THAT_YIELD = 2
# Any workers beyond these start on the slow kernels, however far back in the queue those are.
_WORKERS_IN_ORDER = 8

Wanted = tuple[Kernel, str]  # with its architecture


def most_workers() -> int:
    """The processes of `torchrun` share their host's cores."""
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    return min(_MOST_WORKERS, compiler.cores() // max(1, int(ranks) if ranks.isdigit() else 1) - 1)


class Queue:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: list[Wanted] = []
        self._taken: set[Wanted] = set()
        self._workers = 0
        self._children: set[nvrtc.Child] = set()
        self._yielding = threading.Semaphore(_MOST_THAT_YIELD)
        self._is_closed = False

    def put_first(self, wanted: Iterable[Wanted]) -> None:
        # No thread starts while Python shuts down.
        with self._lock, contextlib.suppress(RuntimeError):
            latest = list(wanted)
            slow = [each for each in latest if each[0].is_slow_to_compile]
            spare = max(0, most_workers() - _WORKERS_IN_ORDER)
            merged = dict.fromkeys([*slow[:spare], *latest, *self._waiting])
            self._waiting = [each for each in merged if each not in self._taken]
            for _ in range(min(len(self._waiting), most_workers() - self._workers)):
                threading.Thread(target=self._work, name="batchfact-compiler", daemon=True).start()
                self._workers += 1

    def close(self) -> None:
        self._is_closed = True
        for child in list(self._children):
            child.kill()

    def _next(self) -> Wanted | None:
        with self._lock:
            if self._is_closed or not self._waiting:
                self._workers -= 1
                return None
            self._taken.add(wanted := self._waiting.pop(0))
            return wanted

    def _compile(self, wanted: Wanted, child: nvrtc.Child) -> None:
        if not (lock := compiler.lock_of(*wanted)).locked():
            compiler.cubin(*wanted, child)
        elif self._yielding.acquire(blocking=False):
            with lock:
                self._yielding.release()

    def _work(self) -> None:
        self._children.add(child := nvrtc.Child())
        while wanted := self._next():
            try:
                self._compile(wanted, child)
            except (OSError, RuntimeError) as error:  # a call that needs the kernel compiles it
                logging.getLogger("batchfact").debug("Compiling ahead failed: %s", error)
        self._children.remove(child)
        child.close()


queue = Queue()
atexit.register(queue.close)
