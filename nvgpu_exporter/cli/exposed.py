"""A view of the sampler that shows only what may leave the machine."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future

from ..model import Snapshot, SnapshotSource


class Exposed:
    def __init__(self, source: SnapshotSource, expose: Callable[[Snapshot], Snapshot]) -> None:
        self._source, self._expose = source, expose
        self._last: tuple[Future[Snapshot], Future[Snapshot]] | None = None

    def request(self, max_age_seconds: float = 0.0) -> Future[Snapshot]:
        whole, last = self._source.request(max_age_seconds), self._last
        if last and last[0] is whole:  # readers that share a read share its rendering too
            return last[1]
        exposed: Future[Snapshot] = Future()
        exposed.set_running_or_notify_cancel()
        self._last = (whole, exposed)
        whole.add_done_callback(lambda done: self._finish(done, exposed))
        return exposed

    def _finish(self, whole: Future[Snapshot], exposed: Future[Snapshot]) -> None:
        try:
            exposed.set_result(self._expose(whole.result()))
        except Exception as error:
            exposed.set_exception(error)

    def snapshot(self, max_age_seconds: float = 0.0) -> Snapshot:
        return self.request(max_age_seconds).result()
