"""`Monitor`: this machine's GPUs as snapshots, as a Prometheus collector and as an ASGI app."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import TYPE_CHECKING

from .model import NodeHistory, Snapshot, SnapshotSource
from .model.public_view import PublicView
from .model.redaction import redact, redact_history
from .runtime.errors import ClosedError
from .runtime.threads import WorkerThread, all_or_nothing, running_future
from .settings.base import load_keywords
from .settings.monitor import MonitorSettings, SamplerSettings
from .settings.publish import PublishSettings
from .wiring.sampler import open_sampler
from .wiring.workloads import hides_names_from_strangers

if TYPE_CHECKING:
    from prometheus_client.registry import Collector

    from .measuring.result import Measurement
    from .metrics import Scheme
    from .web.asgi import AsgiApp, Handler


class Monitor:
    """Reads this machine's GPUs on request, through a child process. Any thread may use it.

    A setting is named like its variable, in lower case and without `NVGPU_`: `Monitor(demo=True, read_timeout=2)`.
    A bad one raises `UserError`. Close the monitor, or use it in a `with` block, to end its threads and its child.
    """

    def __init__(self, **settings: object) -> None:
        all_or_nothing(partial(self._open, load_keywords(MonitorSettings, settings), ()), self.close)

    @classmethod
    def from_settings(cls, settings: SamplerSettings, collectors: Sequence[Collector] = ()) -> Monitor:
        """For our commands, which load their own settings. `app` serves the given collectors too."""
        monitor = cls.__new__(cls)
        monitor._open(settings, collectors)
        return monitor

    def _open(self, settings: SamplerSettings, collectors: Sequence[Collector]) -> None:
        self._settings, self._other_collectors = settings, collectors
        self._lock = threading.RLock()
        self._collector: Collector | None = None
        self._app: AsgiApp | None = None
        self._extra_schemes: list[Scheme] = []
        self._closed, self._pid = False, os.getpid()
        with ExitStack() as stack:
            self._sampler = stack.enter_context(open_sampler(settings))
            self._source = self._redacted(settings.workloads_labels, settings.collector_processes)
            view = PublicView(settings.workloads_labels, settings.collector_processes)
            self._for_strangers = _RedactedSource(self._sampler, view, self._require_open)
            self._labels_for_strangers = view.labels
            if isinstance(settings, PublishSettings) and settings.publishes:
                from .wiring.publishers import build_publishers

                # etcd's `proc` key is a list of pids and user names, so whoever turns etcd on has asked for those.
                for_etcd = self._redacted(("user",), with_pids=True)
                publishers = build_publishers(
                    settings, self._source, for_etcd, settings.node_name, settings.path_procfs
                )
                stack.enter_context(publishers)
                self._extra_schemes.append(lambda _: publishers.collect())
            self._stack = stack.pop_all()

    def _redacted(self, labels: Collection[str], with_pids: bool) -> SnapshotSource:
        """Every output reads from one of these. None is given the sampler itself."""
        return _RedactedSource(self._sampler, partial(redact, labels=labels, with_pids=with_pids), self._require_open)

    def snapshot(self, max_age_seconds: float = 0.0) -> Snapshot:
        """Read the GPUs, or reuse a snapshot that is at most this old. Returns within the read timeout."""
        return self._source.snapshot(max_age_seconds)

    def request(self, max_age_seconds: float = 0.0) -> Future[Snapshot]:
        """Like `snapshot`, without waiting. In asyncio: `await asyncio.wrap_future(monitor.request())`."""
        return self._source.request(max_age_seconds)

    def measure(self, synchronize: Callable[[], object] | None = None) -> AbstractContextManager[Measurement]:
        """`with monitor.measure() as run:` measures what this process and its descendants do on the GPUs in the block.

        `synchronize` waits for queued GPU work, as `torch.cuda.synchronize` does. It is called at both ends.
        """
        from .measuring.block import measure_block
        from .wiring.measuring import open_meter

        self._require_open()
        return measure_block(partial(open_meter, self._settings, os.getpid()), synchronize, self._settings.read_timeout)

    def history(self) -> NodeHistory:
        """The events, and what is remembered of each GPU. It reads neither the GPUs nor the disk."""
        return self._history(self._settings.workloads_labels)

    def _history(self, labels: Collection[str]) -> NodeHistory:
        return redact_history(self._sampler.history(), labels, self._settings.collector_processes)

    @property
    def collector(self) -> Collector:
        """For a prometheus-client registry. Each collection reads the GPUs. After `close`, it gives no metrics.

        It cannot know who scrapes, so it shows the names of users and programs only if `workloads_labels` was given.
        """
        from .metrics import GpuCollector

        with self._lock:
            if self._collector is None:
                source = self._for_strangers if hides_names_from_strangers(self._settings) else self._source
                self._collector = GpuCollector(source.snapshot, self._schemes())
            return self._collector

    @property
    def app(self) -> AsgiApp:
        """An ASGI app with the exporter's routes and status page. After `close`, it answers 503."""
        from .web.asgi import App, by_trust

        with self._lock:
            if self._app is None:
                self._require_open()
                settings, thread = self._settings, self._stack.enter_context(WorkerThread("render"))
                schemes = self._schemes()
                routes = self._routes(self._source, settings.workloads_labels, schemes, thread)
                if hides_names_from_strangers(settings):
                    for_strangers = self._routes(self._for_strangers, self._labels_for_strangers, schemes, thread)
                    routes = by_trust(routes, for_strangers)
                self._app = App(routes)
            return self._app

    def _routes(
        self, source: SnapshotSource, labels: Collection[str], schemes: Sequence[Scheme], thread: WorkerThread
    ) -> Handler:
        """For the clients that may see these owner labels."""
        from .metrics import Exposition
        from .web.books import ask_books
        from .web.routes import Routes

        exposition = Exposition(schemes, self._other_collectors)
        books = partial(ask_books, self._sampler.books, labels)
        return Routes(source, exposition.render, thread, partial(self._history, labels), books)

    def release_driver(self, seconds: float) -> None:
        """Close NVML for this long, so that the GPUs can be reset or the driver unloaded. 0 opens it again now."""
        self._require_open()
        self._sampler.release_driver(seconds)

    def driver_down_seconds(self) -> float:
        """How long the driver has been down; 0 while it is up or released."""
        return self._sampler.driver_down_seconds()

    def close(self) -> None:
        """Shut NVML down, and end the child process and all threads. A second call does nothing."""
        if os.getpid() != self._pid:  # the worker process belongs to the parent
            return
        with self._lock:
            self._closed = True
            self._stack.close()

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if self._closed:
            raise ClosedError("the monitor is closed")
        if os.getpid() != self._pid:  # a fork copies no threads, so a read would wait for ever
            raise ClosedError("a monitor cannot be used in a forked process; create one after the fork")

    def _schemes(self) -> list[Scheme]:
        from .wiring.schemes import build_schemes

        return [*build_schemes(self._settings), *self._extra_schemes]


class _RedactedSource:
    """A `SnapshotSource` whose snapshots have only what `hide` leaves in them."""

    def __init__(
        self, source: SnapshotSource, hide: Callable[[Snapshot], Snapshot], require_open: Callable[[], None]
    ) -> None:
        self._source, self._hide, self._require_open = source, hide, require_open
        self._one_at_a_time = threading.Lock()
        self._latest: tuple[Future[Snapshot], Future[Snapshot]] | None = None

    def request(self, max_age_seconds: float = 0.0) -> Future[Snapshot]:
        self._require_open()
        read, latest = self._source.request(max_age_seconds), self._latest
        if latest and latest[0] is read:  # callers that share a read get the same object, and so share its rendering
            return latest[1]
        redacted: Future[Snapshot] = running_future()
        self._latest = (read, redacted)
        read.add_done_callback(lambda _: self._finish(read, redacted))
        return redacted

    def snapshot(self, max_age_seconds: float = 0.0) -> Snapshot:
        return self.request(max_age_seconds).result()

    def _finish(self, read: Future[Snapshot], redacted: Future[Snapshot]) -> None:
        try:
            with self._one_at_a_time:
                snapshot = self._hide(read.result())
            redacted.set_result(snapshot)
        except Exception as error:
            redacted.set_exception(error)
