"""The steps of a program, made ready for the driver: to launch in order, or to build a graph."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from batchfact._runtime.driver_api import check, cluster_attribute, driver, launch_config
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.program import Step


@contextlib.contextmanager
def _owned(handle: Any, destroy: Callable[[Any], Any]) -> Iterator[Any]:
    try:
        yield handle
    finally:
        destroy(handle)


def _new_stream(priority: int) -> contextlib.AbstractContextManager[Any]:
    flags = driver().CUstream_flags.CU_STREAM_NON_BLOCKING
    stream = check(driver().cuStreamCreateWithPriority(flags, priority), "making a stream")
    return _owned(stream, driver().cuStreamDestroy)


def _make_wait(waiting: Any, awaited: Any) -> None:
    flags, doing = driver().CUevent_flags.CU_EVENT_DISABLE_TIMING, "ordering two streams"
    with _owned(check(driver().cuEventCreate(flags), doing), driver().cuEventDestroy) as event:
        check(driver().cuEventRecord(event, awaited), doing)
        check(driver().cuStreamWaitEvent(waiting, event, 0), doing)


class _Launch:
    def __init__(self, step: Step, function: Any, starts_early: bool) -> None:
        api, names = driver(), driver().CUlaunchAttributeID
        attributes = [cluster_attribute(step.cluster)] if step.cluster > 1 else []
        if step.cooperative:  # it may need the whole card, and so never starts early
            attributes.append(attribute := api.CUlaunchAttribute())
            attribute.id = names.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            attribute.value.cooperative = 1
        elif starts_early:
            attributes.append(attribute := api.CUlaunchAttribute())
            attribute.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
        self._config = launch_config(step.blocks, step.threads, step.shared_bytes, attributes)
        self._function, self._kernel, self._launch = function, step.kernel, api.cuLaunchKernelEx
        self._arguments = ctypes.create_string_buffer(bytes(step.arguments))
        self._table = ctypes.c_int64.from_buffer(self._arguments)
        self._parameters = ctypes.c_void_p(ctypes.addressof(self._arguments))  # an array of one

    def __call__(self, table: int, stream: Any) -> None:
        self._table.value, self._config.hStream = table, stream
        reply = self._launch(self._config, self._function, ctypes.addressof(self._parameters), 0)
        if reply[0]:
            check(reply, f"launching {self._kernel.c_type}")


class Launches:
    def __init__(
        self, steps: Sequence[Step], functions: Mapping[Kernel, Any], can_start_early: bool
    ) -> None:
        self._steps, self._functions, self._can_start_early = steps, functions, can_start_early
        self._in_order = [self._ready(step, True) for step in steps]
        self._lock = threading.Lock()  # a launch writes to its own arguments

    def _ready(self, step: Step, starts_early: bool) -> _Launch:
        # The first must find the table filled.
        starts_early = starts_early and self._can_start_early and step is not self._steps[0]
        return _Launch(step, self._functions[step.kernel], starts_early)

    def launch(self, table: int, stream: Any) -> None:
        with self._lock:
            for launch in self._in_order:
                launch(table, stream)

    def _launch_overlapped(self, table: int, main: Any, side: Any) -> None:
        side_is_busy = was_aside = False
        for step in self._steps:
            if forked := step.aside and not was_aside:
                _make_wait(side, main)
            if joined := step.joins and side_is_busy:
                _make_wait(main, side)
                side_is_busy = False
            self._ready(step, not (forked or joined))(table, side if step.aside else main)
            side_is_busy, was_aside = side_is_busy or step.aside, step.aside
        if side_is_busy:
            _make_wait(main, side)

    def capture(self, table: int, fill: Callable[[Any], None]) -> Any:
        """A graph, for the caller to destroy. Its root is what `fill` launches on a stream."""
        api, doing = driver(), "building a graph"
        # Most steps aside are off the critical path, so the others go first when both are ready.
        priority = 0 if any(step.keeps_pace for step in self._steps) else -1
        with _new_stream(priority) as main, _new_stream(0) as side:
            mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
            check(api.cuStreamBeginCapture(main, mode), doing)
            try:
                fill(main)
                self._launch_overlapped(table, main, side)
            finally:
                captured = api.cuStreamEndCapture(main)
        return check(captured, doing)
