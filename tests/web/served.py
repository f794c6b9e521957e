"""The real web server in this process, over a snapshot that the test sets."""

import asyncio
import socket
import threading
import time
from concurrent.futures import Future
from dataclasses import replace

from nvgpu_exporter.model import Driver, DriverState, Gpu, NodeHistory, Snapshot
from nvgpu_exporter.runtime.threads import WorkerThread
from nvgpu_exporter.settings.web import WebSettings
from nvgpu_exporter.web.asgi import App
from nvgpu_exporter.web.routes import Routes
from nvgpu_exporter.wiring.web import build_web_server
from tests.support.exporter import get

NODE = Snapshot(
    "node-1", "nvml", 1.0, 0.01, Driver(DriverState.UP, 1, "580.65.06", "13.0"),
    (Gpu("GPU-0", 0, 0, "NVIDIA H100", readings={"power_watts": 250.0}),),
)  # fmt: skip


class Source:
    """A source of snapshots. It answers at once, but between `hang` and `resume` all requests wait for one read."""

    def __init__(self, snapshot):
        self.current = snapshot
        self.max_ages = []
        self.loop = None
        self._read = None

    def hang(self):
        self._read = Future()
        self._read.set_running_or_notify_cancel()

    def resume(self):
        read, self._read = self._read, None
        self.loop.call_soon_threadsafe(read.set_result, self.snapshot())

    def snapshot(self, max_age_seconds=0.0):
        return replace(self.current, timestamp_seconds=time.time())

    def request(self, max_age_seconds=0.0):
        self.loop = asyncio.get_running_loop()
        if not (read := self._read):
            read = Future()
            read.set_result(self.snapshot())
        self.max_ages.append(max_age_seconds)
        return read


class Served:
    """The real web server and routes, over a snapshot that the test sets."""

    def __init__(self, snapshot=NODE, config_file=None, limits=None, padding_bytes=0, events=(), books=None):
        self.source = Source(snapshot)
        self.renderings = []
        self.may_render = threading.Event()
        self.may_render.set()
        self._padding = b"#" * padding_bytes + b"\n" * bool(padding_bytes)
        settings = WebSettings(web_listen_address="127.0.0.1:0", web_config_file=config_file)
        self.server = build_web_server(settings, limits)
        self._render_thread = WorkerThread("render")
        app = App(
            Routes(self.source, self.render, self._render_thread, lambda: NodeHistory("node-a", (), events), books)
        )
        self.port = self.server.address.port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.thread = threading.Thread(target=self.server.run, args=(app,), daemon=True)

    def render(self, snapshot, accept):
        self.renderings.append((accept, threading.current_thread()))
        self.may_render.wait(60)
        watts = snapshot.gpus[0].readings["power_watts"]
        return f"nvidia_gpu_power_watts {watts}\n".encode() + self._padding, "text/plain; version=0.0.4"

    def get(self, path, headers=None, tls=None):
        return get(f"{'https' if tls else 'http'}://{self.address}{path}", headers, tls)

    def connect(self, sends=b"", source="127.0.0.1"):
        client = socket.create_connection(("127.0.0.1", self.port), timeout=60, source_address=(source, 0))
        client.sendall(sends)
        return client

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.server.stop()
        self.thread.join(60)
        self._render_thread.close()
        assert not self.thread.is_alive()


def request(path="/metrics", *headers, method="GET"):
    return "\r\n".join([f"{method} {path} HTTP/1.1", "host: test", *headers, "", ""]).encode()


def until_closed(client):
    """All that the server sends before it ends the connection."""
    received = bytearray()
    with client:
        try:
            while data := client.recv(1 << 16):
                received += data
        except ConnectionResetError:
            pass
    return bytes(received)
