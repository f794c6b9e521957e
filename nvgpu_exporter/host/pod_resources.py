"""The kubelet's pod-resources API. Importing this loads gRPC."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import grpc
from google.protobuf.message import DecodeError

from ..clients.protobuf import declare
from ..model import Allocation

_TIMEOUT_SECONDS = 5.0
_MAX_REPLY_BYTES = 64 * 2**20  # a busy node's passes gRPC's default of 4 MiB
_DRA_DRIVER = "gpu.nvidia.com"
_OPTIONS = (
    ("grpc.max_receive_message_length", _MAX_REPLY_BYTES),
    ("grpc.default_authority", "localhost"),  # else the socket's path, which some servers refuse
    ("grpc.use_local_subchannel_pool", 1),  # else a new channel inherits the last one's back-off
)
_MESSAGES = declare(
    {
        "Pods": {1: "repeated Pod pods"},
        "Pod": {1: "string name", 2: "string namespace", 3: "repeated Container containers"},
        "Container": {1: "string name", 2: "repeated Devices devices", 5: "repeated Claim claims"},
        "Devices": {2: "repeated string ids"},
        "Claim": {4: "repeated Claimed devices"},
        "Claimed": {2: "string driver", 4: "string name", 5: "string share_id"},
        "Offer": {1: "repeated Devices devices"},
    }
)


def list_devices(socket: Path) -> list[tuple[str, Allocation]]:
    """Each device id, of any vendor, with the container that has it. Raises ConnectionError."""
    held = []
    for pod in _call(socket, "List", "Pods", "a list of pods").pods:
        for container in pod.containers:
            whole = Allocation(pod.namespace, pod.name, container.name)
            held += [(device_id, whole) for devices in container.devices for device_id in devices.ids]
            held += [
                (each.name, replace(whole, share_ratio=None) if each.share_id else whole)
                for claim in container.claims
                for each in claim.devices
                if each.driver == _DRA_DRIVER
            ]
    return held


def list_offered_devices(socket: Path) -> list[str]:
    """The id of each healthy device that a plugin offers, whether or not it is taken. Raises ConnectionError."""
    offer = _call(socket, "GetAllocatableResources", "Offer", "a list of devices")
    return [device_id for devices in offer.devices for device_id in devices.ids]


def _call(socket: Path, method: str, reply: str, reply_in_words: str) -> Any:
    # A channel per call leaves nothing ticking between reads, and finds a restarted kubelet at once.
    with grpc.insecure_channel(f"unix:{quote(bytes(socket.absolute()))}", _OPTIONS) as channel:
        call = channel.unary_unary(f"/v1.PodResourcesLister/{method}")
        try:
            return _MESSAGES[reply].FromString(call(b"", timeout=_TIMEOUT_SECONDS))
        except grpc.RpcError as error:
            raise ConnectionError(f"{error.code().name}: {error.details()}") from None
        except DecodeError:
            raise ConnectionError(f"its reply is not {reply_in_words}") from None
