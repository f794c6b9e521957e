"""Narrows a fleet to what was asked for. A node's own totals stay whole."""

from __future__ import annotations

from dataclasses import dataclass
from fnmatch import fnmatchcase

from ...model import Owner
from .fleet import ASLEEP, Fleet, FleetGpu, Node, NodeAllocation, Pod, Tenant


@dataclass(frozen=True)
class Filters:
    """The filter flags of `top`. They combine."""

    nodes: tuple[str, ...] = ()
    """Shell patterns."""
    namespaces: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    free_bytes: float | None = None
    """0 asks for GPUs that nobody holds."""
    idle: bool = False
    jobs: tuple[str, ...] = ()
    pods: tuple[str, ...] = ()
    """Shell patterns for NAME or NAMESPACE/NAME."""
    sick: bool = False

    def apply(self, fleet: Fleet) -> None:
        if self == Filters():
            return
        named = [node for node in fleet.nodes if any(fnmatchcase(node.name, each) for each in self.nodes or ("*",))]
        for node in named:
            self._narrow(node)
        kept = [node for node in named if self._keeps(node, fleet.warnings)]
        hid_some = len(kept) < len(named or fleet.nodes)
        fleet.nothing_matches = hid_some and all(node.is_unread and not node.allocation for node in kept)
        fleet.nodes = kept
        on_a_node = self.nodes or self.free_bytes is not None or self.sick
        fleet.unscheduled = [pod for pod in fleet.unscheduled if not on_a_node and self._picks_pod(pod)]

    @property
    def _by_tenant(self) -> bool:
        return bool(self.namespaces or self.users or self.idle or self.jobs or self.pods)

    def _narrow(self, node: Node) -> None:
        """Drops the tenants and pods that were not asked for, and marks the GPUs that were."""
        for gpu in node.gpus:
            gpu.tenants = {key: tenant for key, tenant in gpu.tenants.items() if self._picks_tenant(tenant)}
            gpu.matches = self._has_owner(gpu) and self._has_room(gpu) and (gpu.is_sick or not self.sick)
        if node.allocation:
            node.allocation.pods = [pod for pod in node.allocation.pods if self._picks_pod(pod)]

    def _keeps(self, node: Node, warnings: list[str]) -> bool:
        """Whether a narrowed node is shown. One that could not be read may hold what is looked for."""
        may_have_room = node.fault == ASLEEP and self.free_bytes is not None
        if node.is_unread or may_have_room or any(gpu.matches for gpu in node.gpus):
            return True
        if self.sick:
            has_owner = not self._by_tenant or any(gpu.tenants for gpu in node.gpus)
            return node.fault not in ("", ASLEEP) or (node.is_sick and has_owner)
        has_pod = not self._by_tenant or bool(node.allocation and node.allocation.pods)
        if self.free_bytes is None:
            return has_pod
        if node.obstacle:
            warnings.append(f"node {node.name}: {node.obstacle}, so none of its GPUs is free")
            return False
        if node.gpus or not node.allocation:
            return False
        return has_pod and self._counts_room(node.name, node.allocation, warnings)

    def _has_owner(self, gpu: FleetGpu) -> bool:
        """A lost GPU lists no tenants, so it also matches by its victims."""
        return not self._by_tenant or bool(gpu.tenants) or any(self._picks([owner], False) for owner in gpu.victims)

    def _picks(self, owners: list[Owner], is_idle: bool) -> bool:
        return (
            (not self.namespaces or any(owner.namespace in self.namespaces for owner in owners))
            and (not self.users or any(owner.user in self.users for owner in owners))
            and (not self.jobs or any(owner.slurm_job in self.jobs for owner in owners))
            and (not self.pods or any(_is_named(owner, pattern) for owner in owners for pattern in self.pods))
            and (not self.idle or is_idle)
        )

    def _picks_tenant(self, tenant: Tenant) -> bool:
        owners = [Owner(namespace=tenant.namespace, pod=tenant.pod), tenant.allocated_to, *tenant.owners]
        return self._picks(owners, tenant.is_idle)

    def _picks_pod(self, pod: Pod) -> bool:
        if pod.places:
            return any(self._picks_tenant(tenant) for _, tenant in pod.places)
        return self._picks([Owner(namespace=pod.namespace, pod=pod.name)], pod.is_idle)

    def _has_room(self, gpu: FleetGpu) -> bool:
        if self.free_bytes is None:
            return True
        return (gpu.room_bytes or 0) >= self.free_bytes if self.free_bytes else bool(gpu.free or gpu.free_slices)

    def _counts_room(self, name: str, allocation: NodeAllocation, warnings: list[str]) -> bool:
        """For a node known only by Kubernetes' counts. A share of a time-sliced GPU promises no memory."""
        spare = [each for each in allocation.resources.values() if each.allocated < each.total]
        spare = [each for each in spare if each.kind != "shared" or not each.allocated]
        if allocation.unschedulable or not spare:
            return False
        if any((each.memory_bytes or 0) >= (self.free_bytes or 0) for each in spare):
            return True
        if any(each.memory_bytes is None for each in spare):
            warnings.append(f"node {name}: it has a free GPU of unknown size; add --prometheus or --exporter")
        return False


def _is_named(owner: Owner, pattern: str) -> bool:
    return bool(owner.pod) and fnmatchcase(f"{owner.namespace}/{owner.pod}" if "/" in pattern else owner.pod, pattern)
