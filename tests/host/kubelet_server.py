"""A real gRPC server with the kubelet's method. It encodes by hand, so that it shares no table with the client."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc


def field(number, *parts):
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    head, size = [number << 3 | 2], len(body)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + body


def devices(*ids, resource="nvidia.com/gpu"):
    return field(2, field(1, resource), *(field(2, device_id) for device_id in ids))


def claim(device, driver="gpu.nvidia.com", share=""):
    return field(5, field(2, "claim"), field(4, field(2, driver), field(3, "node"), field(4, device), field(5, share)))


def pod(name, *resources):
    return field(1, field(1, name), field(2, "ml"), field(3, field(1, "main"), *resources))


class KubeletServer:
    def __init__(self, socket):
        self.socket = socket
        self.reply = b""
        self.offered = None
        self.refusal = None
        self.calls = 0
        self.answers = threading.Event()
        self.answers.set()

    def start(self):
        self.socket.parent.mkdir(parents=True, exist_ok=True)
        methods = {"List": grpc.unary_unary_rpc_method_handler(self._list)}
        methods["GetAllocatableResources"] = grpc.unary_unary_rpc_method_handler(self._offer)
        handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [handler])
        self._server.add_insecure_port(f"unix:{self.socket}")
        self._server.start()

    def stop(self):
        self.answers.set()
        self._server.stop(None).wait()

    def _offer(self, request, context):
        if self.offered is None:
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "unknown method")
        return field(1, field(1, "nvidia.com/gpu"), *(field(2, device_id) for device_id in self.offered))

    def _list(self, request, context):
        self.calls += 1
        self.answers.wait()
        if self.refusal:
            context.abort(*self.refusal)
        return self.reply


@contextmanager
def serve_kubelet():
    """Its `root` is a `--path.rootfs`, short enough for a socket's path."""
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        server = KubeletServer(Path(root, "var/lib/kubelet/pod-resources/kubelet.sock"))
        server.root = Path(root)
        server.start()
        try:
            yield server
        finally:
            server.stop()
