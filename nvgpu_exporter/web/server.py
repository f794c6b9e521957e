"""Accepts connections and hands them to uvicorn's HTTP protocol. It sleeps until a client or `stop` wakes it."""

from __future__ import annotations

import asyncio
import errno
import logging
import socket
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, suppress
from email.utils import formatdate
from typing import TYPE_CHECKING, Any

from .address import ListenAddress
from .asgi import AsgiApp, Message, Receive, Scope, Send, with_headers
from .connections import Connection, ConnectionLimits, Connections
from .internals import HttpProtocols, TlsLayer

if TYPE_CHECKING:
    from .security.config_file import ConfigFile

log = logging.getLogger(__name__)

_TLS_FIRST_BYTE = b"\x16"
"""No HTTP request starts with it."""
_ACCEPT_PAUSE_SECONDS = 0.1
_ACCEPTS_PER_ITERATION = 64
"""In a flood each iteration of the event loop is slow. One accept in each would leave a scrape waiting for long."""


class WebServer:
    """An HTTP server for one ASGI app, with limits on clients, and TLS and auth if it has a web config."""

    def __init__(
        self,
        address: ListenAddress,
        config_file: ConfigFile | None = None,
        limits: ConnectionLimits | None = None,
    ) -> None:
        self._config_file = config_file
        self._app: AsgiApp
        self._limits = limits or ConnectionLimits()
        self._connections = Connections(self._limits)
        self._http = HttpProtocols(self._answer, self._limits)
        self._stopped: Future[None] = Future()
        self._listeners = address.listen()
        self.address = address._replace(port=self._listeners[0].getsockname()[1])

    def run(self, app: AsgiApp) -> None:
        """Serve until `stop`. Installs no signal handlers."""
        self._app = app
        if self._config_file:
            from .security.auth import AuthMiddleware

            self._app = AuthMiddleware(self._config_file, app)
        try:
            asyncio.run(self._serve())
        finally:
            for listener in self._listeners:
                listener.close()

    def stop(self) -> None:
        """From any thread, even before `run`. Requests in progress are dropped."""
        with suppress(InvalidStateError):
            self._stopped.set_result(None)

    async def _serve(self) -> None:
        accepting = [asyncio.create_task(self._accept(listener)) for listener in self._listeners]
        log.info("listening on %s", self.address)
        await asyncio.wrap_future(self._stopped)
        for task in accepting:
            task.cancel()
        self._connections.drop_all()
        await asyncio.wait([*accepting, *self._http.tasks], timeout=0.2)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Runs the app for one request. No client deadline runs until the app starts to send."""
        connection: Connection = scope["state"]["connection"]
        # The task is cancelled when the client goes away, which uvicorn would log as an error of the app.
        with suppress(asyncio.CancelledError), ExitStack() as answering:
            answering.enter_context(connection.answering())

            async def send_dated(message: Message) -> None:
                answering.close()
                await send(with_headers(message, ("date", formatdate(usegmt=True))))

            await self._app(scope, receive, send_dated)
        if connection.unsent_bytes:
            self._connections.limit_unsent_bytes()

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            await _readable(listener)
            try:
                for _ in range(_ACCEPTS_PER_ITERATION):
                    await self._connections.wait_for_room()
                    client, address = listener.accept()
                    self._admit(client, address[0])
            except (BlockingIOError, ConnectionError):
                continue
            except OSError as error:
                log.warning("cannot accept a connection: %s", error.strerror)
                if error.errno in (errno.EMFILE, errno.ENFILE):
                    self._connections.drop_one()
                await asyncio.sleep(_ACCEPT_PAUSE_SECONDS)

    def _admit(self, client: socket.socket, peer: str) -> None:
        state: dict[str, Any] = {}
        connection = state["connection"] = Connection(peer, self._limits, self._http.create(state))

        def forget(_: object) -> None:
            self._connections.drop(connection)
            client.close()
            state.clear()

        task = asyncio.create_task(self._serve_client(client, connection))
        task.add_done_callback(forget)
        connection.set_task(task)
        self._connections.admit(connection)

    async def _serve_client(self, client: socket.socket, connection: Connection) -> None:
        """Runs until the connection is dropped."""
        loop = asyncio.get_running_loop()
        try:
            client.setblocking(False)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            protocol = await self._outer_protocol(client, connection)
            connection.tcp_transport, _ = await loop.connect_accepted_socket(lambda: protocol, client)
            await loop.create_future()
        except OSError as error:
            log.debug("connection from %s failed: %s", connection.peer, error)
        finally:
            if connection.tcp_transport and client.fileno() >= 0:
                connection.tcp_transport.abort()

    async def _outer_protocol(self, client: socket.socket, connection: Connection) -> asyncio.BaseProtocol:
        """A TLS port takes plain HTTP too, so that a probe needs no certificate. The middleware limits its paths."""
        if self._config_file:
            await _readable(client)
            if client.recv(1, socket.MSG_PEEK) == _TLS_FIRST_BYTE and (
                context := await self._config_file.tls_context()
            ):
                return TlsLayer(connection, context)
        return connection


async def _readable(sock: socket.socket) -> None:
    loop, ready, descriptor = asyncio.get_running_loop(), asyncio.Event(), sock.fileno()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
