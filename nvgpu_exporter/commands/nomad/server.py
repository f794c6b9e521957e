"""HashiCorp's go-plugin protocol: gRPC on a private Unix socket, announced by one line on stdout."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc

from ...runtime.errors import UserError
from .messages import messages
from .plugin import Plugin

_THREADS = 16  # each open stream holds one
_MAX_TEMPORARY_FOLDER_BYTES = 70  # a socket's whole path has at most 107
_REPLY_SECONDS = 0.2


@contextmanager
def serve(plugin: Plugin, on_shutdown: Callable[[], None]) -> Iterator[str]:
    """Gives the handshake line. At the end the streams are aborted, not finished, so that Nomad restarts the plugin."""

    def shut_down(_: Any) -> Any:
        on_shutdown()
        return messages.Empty()

    services = {
        "hashicorp.nomad.plugins.base.proto.BasePlugin": {
            "PluginInfo": _call(plugin.info),
            "ConfigSchema": _call(plugin.config_schema),
            "SetConfig": _call(plugin.set_config, messages.ConfigRequest),
        },
        "hashicorp.nomad.plugins.device.DevicePlugin": {
            "Fingerprint": _stream(plugin.fingerprints, plugin.devices.wake),
            "Stats": _stream(plugin.stats, plugin.devices.wake, messages.StatsRequest),
            "Reserve": _call(plugin.reserve, messages.ReserveRequest),
        },
        "plugin.GRPCController": {"Shutdown": _call(shut_down)},
    }
    handlers = [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]
    server = grpc.server(ThreadPoolExecutor(_THREADS, "nomad"), handlers)
    with _private_folder() as folder:
        socket = Path(folder, "socket")
        server.add_insecure_port(f"unix:{quote(bytes(socket))}")
        server.start()
        try:
            yield f"1|2|unix|{socket}|grpc"
        finally:
            server.stop(_REPLY_SECONDS).wait(2 * _REPLY_SECONDS)


def _private_folder() -> tempfile.TemporaryDirectory[str]:
    """Nothing on the socket is authenticated, so only this user may reach it."""
    try:
        usual = Path(tempfile.gettempdir())
        fits = len(bytes(usual)) <= _MAX_TEMPORARY_FOLDER_BYTES and "|" not in str(usual)
        return tempfile.TemporaryDirectory(prefix="nvgpu-nomad-", dir=usual if fits else "/tmp")
    except OSError as error:
        raise UserError(f"cannot make a folder for the plugin's socket: {error}; set TMPDIR") from None


def _call(method: Callable[[Any], Any], request_type: Any = messages.Empty) -> Any:
    def answer(request: Any, context: Any) -> Any:
        try:
            return method(request).SerializeToString()
        except UserError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))

    return grpc.unary_unary_rpc_method_handler(answer, request_type.FromString)


def _stream(
    method: Callable[[Any, Callable[[], bool]], Iterator[Any]],
    wake: Callable[[], None],
    request_type: Any = messages.Empty,
) -> Any:
    def answer(request: Any, context: Any) -> Iterator[bytes]:
        context.add_callback(wake)
        for message in method(request, lambda: not context.is_active()):
            yield message.SerializeToString()

    return grpc.unary_stream_rpc_method_handler(answer, request_type.FromString)
