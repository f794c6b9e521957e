"""Sets real use beside each allocation, and works out what is free and what is idle."""

from __future__ import annotations

import re
from collections import Counter

from ..model import Owner, sum_if_known
from .fleet import (
    EXCLUSIVE_PROCESS,
    MIB,
    NO_EXPORTER,
    PROHIBITED,
    UNREACHABLE,
    WHOLE_GPU,
    Allocation,
    Card,
    Fleet,
    Holder,
    Node,
    is_idle,
    mean,
)

_OVERHEAD_BYTES = 512 * MIB
"""Used memory that no process accounts for, on a GPU whose processes are all known."""
_DIGITS = re.compile(r"[0-9]+")


def join(measured: list[Node] | None, cluster: Fleet | None) -> Fleet:
    """Takes over its arguments. Either is None if no such source was asked."""
    fleet = cluster or Fleet()
    fleet.has_use = measured is not None
    if measured is not None:
        fleet.nodes = _pair(measured, fleet.nodes)
    names = Counter(node.name for node in fleet.nodes)
    for node in fleet.nodes:
        if names[node.name] > 1 and not node.allocation:
            node.name = f"{node.name}@{node.endpoint}"
        _settle(node)
    fleet.nodes.sort(key=lambda node: _DIGITS.sub(lambda digits: digits[0].zfill(12), node.name))  # gpu-9, gpu-10
    fleet.unscheduled.sort(key=lambda pod: (pod.namespace, pod.name))
    return fleet


def _pair(measured: list[Node], listed: list[Node]) -> list[Node]:
    """By name. A container may know only its own name, and a dead exporter none: those go by UUID or address."""
    waiting = {node.name: node for node in listed}
    aliases = {card.uuid: node.name for node in listed for card in node.cards if card.uuid}
    aliases |= {node.allocation.address: node.name for node in listed if node.allocation and node.allocation.address}
    hosts = Counter(name.partition(".")[0] for name in waiting)
    aliases |= {host: name for name in waiting if hosts[host := name.partition(".")[0]] == 1}
    measured = sorted(measured, key=lambda node: (node.fault == UNREACHABLE, node.name not in waiting))
    for node in measured:
        host = node.endpoint.rpartition(":")[0].strip("[]")
        own = node.name.lower()  # as the kubelet writes a host's name
        names = (own, host, *map(aliases.get, (*(card.uuid for card in node.cards), host, own)))
        if name := next((name for name in names if name in waiting), None):
            _merge(node, waiting.pop(name))
    for node in waiting.values():
        node.fault, node.cause = NO_EXPORTER, "nothing reports this node's use"
    return [*measured, *waiting.values()]


def _merge(node: Node, listed: Node) -> None:
    node.name, node.allocation = listed.name, listed.allocation
    # HAMi names a GPU by UUID, and gpushare by minor number, which need not be NVML's index.
    cards: dict[object, Card] = {}
    for card in sorted(node.cards, key=lambda card: card.up):
        cards[card.uuid] = cards[card.minor_number] = card
    for shared in listed.cards:
        if twin := cards.get(shared.uuid or shared.minor_number):
            twin.share = shared.share
        else:
            node.cards.append(shared)


def _settle(node: Node) -> None:
    node.cards.sort(key=lambda card: (not card.measured, card.index or 0, card.minor_number or 0))
    allocation = node.allocation
    if allocation:
        _mark_allocations(node, allocation)
        _correct_kind(node, allocation)
    takes_turns = bool(allocation and any(each.kind == "shared" for each in allocation.resources.values()))
    for card in node.cards:
        card.holders = dict(sorted(card.holders.items(), key=lambda item: _rank(item[1])))
        _fill_in_use(card)
        _size_allocations(card, takes_turns)
        _find_room(card, allocation, takes_turns)
        card.idle = bool(card.holders) and is_idle(card.utilization_ratio)
    if allocation:
        _sum_pods(node, allocation)


def _rank(holder: Holder) -> tuple[object, ...]:
    return holder.gpu_instance or 0, -(holder.memory_used_bytes or 0), holder.namespace, holder.pod, holder.owners


def _mark_allocations(node: Node, allocation: Allocation) -> None:
    allocation.pods.sort(key=lambda pod: (pod.namespace, pod.name))
    pods = {(pod.namespace, pod.name): pod for pod in allocation.pods}
    for card in node.cards:
        if card.share:  # the scheduler chose the GPU; the ids that the kubelet handed out may name another
            card.holders = {key: holder for key, holder in card.holders.items() if holder.owners}
            present = {(holder.namespace, holder.pod) for holder in card.holders.values()}
            for pod in allocation.pods:
                if card.share.index in pod.shares and (pod.namespace, pod.name) not in present:
                    card.holder(Owner(namespace=pod.namespace, pod=pod.name), None)
        promised = set()
        for key, holder in list(card.holders.items()):
            name = holder.namespace, holder.pod
            if not (owner := pods.get(name)):
                if holder.is_pod and not holder.owners and name not in allocation.unfinished:  # the kubelet lags
                    del card.holders[key]
                holder.allocated &= not card.share
                continue
            owner.places.append((card, holder))
            holder.allocated = card.share.index in owner.shares if card.share else bool(owner.counts)
            if card.share and holder.allocated and name not in promised:
                holder.allocated_bytes = owner.shares[card.share.index]
                promised.add(name)


def _correct_kind(node: Node, allocation: Allocation) -> None:
    """The labels that tell whole GPUs from parts of one are optional. Twice as many as there are cards are parts."""
    resource = allocation.resources.get(WHOLE_GPU)
    if resource and resource.kind == "whole" and 0 < 2 * len(node.cards) <= resource.total:
        resource.kind = "mig" if resource.total <= sum(len(card.slices) for card in node.cards) else "shared"


def _all_use_is_named(card: Card) -> bool:
    """Only then does a pod's absence from the workloads show that it uses nothing."""
    running = [holder for holder in card.holders.values() if holder.owners]
    named_bytes = sum_if_known([holder.memory_used_bytes for holder in running])
    if card.memory_used_bytes is None or named_bytes is None:
        return False
    return all(holder.is_pod for holder in running) and card.memory_used_bytes - named_bytes < _OVERHEAD_BYTES


def _fill_in_use(card: Card) -> None:
    for holder in card.holders.values():
        if not holder.owners and _all_use_is_named(card):
            holder.memory_used_bytes = holder.utilization_ratio = 0.0
        elif holder.utilization_ratio is None and card.utilization_ratio == 0:
            holder.utilization_ratio = 0.0


def _size_allocations(card: Card, takes_turns: bool) -> None:
    """Whoever alone was given a GPU or a MIG instance was given all its memory."""
    if card.share:
        card.allocated_bytes = card.share.allocated_bytes
        return
    given = [holder for holder in card.holders.values() if holder.allocated]
    crowds = Counter(holder.gpu_instance for holder in given)
    for holder in given:
        device = card if holder.gpu_instance is None else card.slices.get(holder.gpu_instance)
        if device and crowds[holder.gpu_instance] == 1 and not takes_turns:
            holder.allocated_bytes = device.memory_total_bytes
    card.allocated_bytes = sum_if_known([holder.allocated_bytes for holder in given]) if given else None


def _find_room(card: Card, allocation: Allocation | None, takes_turns: bool) -> None:
    if card.measured and not card.up and card.health != "failed":
        return
    share, holders = card.share, card.holders.values()
    is_barred = card.health == "failed" or card.compute_mode == PROHIBITED or (share and not share.healthy)
    if is_barred or (allocation and _is_closed(allocation)):
        card.room_bytes = 0.0
    elif share and allocation and allocation.sharing:
        sharing = allocation.sharing
        unpromised_bytes = sharing.total_bytes - sharing.unhealthy_bytes - allocation.allocated_bytes
        rooms = (share.total_bytes - share.allocated_bytes, unpromised_bytes, card.memory_free_bytes)
        card.room_bytes = max(min(room for room in rooms if room is not None), 0)
        card.vacant = not holders and card.room_bytes > 0 and _looks_unused(card)
    elif card.slices or not card.mig_mode_enabled:  # else there are no instances, or the exporter cannot see them
        is_exclusive = card.compute_mode == EXCLUSIVE_PROCESS
        taken = {holder.gpu_instance for holder in holders if (holder.allocated or is_exclusive) and not takes_turns}
        devices: dict[int | None, float | None] = {
            number: part.memory_free_bytes for number, part in card.slices.items()
        }
        free = devices or {None: card.memory_free_bytes}
        rooms_bytes = [room for number, room in free.items() if number not in taken]
        card.room_bytes = None if None in rooms_bytes else max(filter(None, rooms_bytes), default=0.0)
        held = {holder.gpu_instance for holder in holders}
        # A holder on no known instance may be on any.
        card.vacant = held < free.keys() and _looks_unused(card)


def _looks_unused(card: Card) -> bool:
    """An exporter that may not list processes shows no holder on a GPU that is in full use."""
    named_bytes = sum(holder.memory_used_bytes or 0 for holder in card.holders.values())
    return (card.memory_used_bytes or 0) - named_bytes < _OVERHEAD_BYTES


def _is_closed(allocation: Allocation) -> bool:
    """The scheduler would put no further GPU pod there."""
    all_given = all(each.allocated >= each.total for each in allocation.resources.values())
    return bool(allocation.unschedulable) or (all_given and not allocation.sharing)


def _sum_pods(node: Node, allocation: Allocation) -> None:
    all_named = bool(node.cards) and all(map(_all_use_is_named, node.cards))
    for pod in allocation.pods:
        if pod.places:
            pod.memory_used_bytes = sum_if_known([holder.memory_used_bytes for _, holder in pod.places])
            pod.utilization_ratio = mean([holder.utilization_ratio for _, holder in pod.places])
        elif all_named and not pod.pending:
            pod.memory_used_bytes = pod.utilization_ratio = 0.0
