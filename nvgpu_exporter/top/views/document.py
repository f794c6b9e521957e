"""The fleet as JSON, for scripts. Fields are only ever added, and what is not known is null."""

from __future__ import annotations

from typing import Any

from ..fleet import READINGS, Allocation, Card, Fleet, Holder, Node, Pod, is_idle

Json = dict[str, Any]
_CARD_FIELDS = ("index", "minor_number", "uuid", "name", "health", *READINGS, "allocated_bytes", "room_bytes", "idle")


def _fields(record: object, *names: str) -> Json:
    """Sizes are whole numbers whichever source gave them: a typed reader refuses `1024.0`."""
    fields = {}
    for name in names:
        value = getattr(record, name)
        if value == "":
            value = None
        elif type(value) is float and name.endswith("_bytes"):
            value = round(value)
        fields[name] = value
    return fields


def document(fleet: Fleet) -> Json:
    return {
        "nodes": [_node(node) for node in fleet.nodes],
        "unscheduled_pods": [
            _fields(pod, "namespace", "name") | {"resources": pod.counts} for pod in fleet.unscheduled
        ],
        "warnings": fleet.warnings,
    }


def _node(node: Node) -> Json:
    return {
        **_fields(node, "name", "endpoint", "source", "fault", "cause"),
        "gpus": [_card(card) for card in node.cards if card.matches],
        "kubernetes": node.allocation and _allocation(node.allocation),
    }


def _card(card: Card) -> Json:
    return _fields(card, *_CARD_FIELDS) | {
        "free": card.vacant,
        "problems": [{"reason": reason, "action": action} for reason, action in card.problems],
        "share": card.share and _fields(card.share, "index", "allocated_bytes", "total_bytes", "healthy"),
        "holders": [_holder(holder) for holder in card.holders.values()],
    }


def _holder(holder: Holder) -> Json:
    return {
        **_fields(holder, "namespace", "pod", "gpu_instance"),
        **{f"{label}s": holder.names(label) for label in ("user", "command", "container", "slurm_job")},
        **_fields(holder, "allocated", "allocated_bytes", "memory_used_bytes", "utilization_ratio"),
        "idle": is_idle(holder.utilization_ratio),
    }


def _allocation(allocation: Allocation) -> Json:
    sharing = allocation.sharing
    return {
        **_fields(allocation, "address", "unschedulable"),
        "sharing": sharing and sharing._asdict() | _fields(allocation, "allocated_bytes", "pending_bytes"),
        "resources": {name: _fields(each, "kind", "allocated", "total") for name, each in allocation.resources.items()},
        "pods": [_pod(pod) for pod in allocation.pods],
    }


def _pod(pod: Pod) -> Json:
    return {
        **_fields(pod, "namespace", "name", "pending", "pending_bytes", "memory_used_bytes", "utilization_ratio"),
        "shares": [{"index": index, "allocated_bytes": size} for index, size in sorted(pod.shares.items())],
        "resources": pod.counts,
    }
