"""Measures a block of Python, from a thread of the same process."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager, contextmanager

from ..health.problems import Now
from ..runtime.threads import join, start_thread
from ..state.tracker import read_clocks
from .meter import Meter
from .process_tree import mark_descendants
from .result import Ending, Measurement, patience_seconds, unmeasured

log = logging.getLogger(__name__)

OpenMeter = Callable[[], AbstractContextManager[Meter]]


@contextmanager
def measure_block(
    open_meter: OpenMeter, synchronize: Callable[[], object] | None, timeout_seconds: float
) -> Iterator[Measurement]:
    """The measurement is filled in when the block ends, also by an exception."""
    run, ready = Measurement(notes=["The block has not ended."]), threading.Event()
    start: futures.Future[Now] = futures.Future()
    ending: futures.Future[Ending] = futures.Future()
    result: futures.Future[Measurement] = futures.Future()

    def wait(seconds: float) -> Ending | None:
        return ending.result() if futures.wait([ending], seconds).done else None

    def measure() -> None:
        try:
            with open_meter() as meter:
                meter.prepare()
                ready.set()
                result.set_result(meter.follow(start.result(), os.getpid(), wait))
        except Exception as error:
            log.debug("measuring failed", exc_info=True)
            ready.set()
            if not result.done():
                result.set_result(unmeasured(error))

    mark_descendants()
    if synchronize:
        synchronize()
    thread, has_failed = start_thread(measure, "measure"), True
    try:
        try:
            ready.wait(timeout_seconds)
        finally:
            start.set_result(read_clocks())
        yield run
        if synchronize:
            synchronize()
        has_failed = False
    finally:
        ending.set_result(Ending(time.monotonic(), None, has_failed))
        is_done = futures.wait([result], patience_seconds(timeout_seconds)).done
        vars(run).update(vars(result.result() if is_done else unmeasured("the reads did not end in time")))
        run.seconds = round(ending.result().at - start.result().at, 3)
        join(thread if is_done else None)
