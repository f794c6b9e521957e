"""Made-up readings of one node, as `top` gets them."""

from dataclasses import replace

from nvgpu_exporter.commands.top.filters import Filters
from nvgpu_exporter.commands.top.fleet import GIB
from nvgpu_exporter.commands.top.snapshots import node_of
from nvgpu_exporter.health.availability import availability, node_obstacle
from nvgpu_exporter.model import (
    Allocation,
    Driver,
    DriverState,
    Gpu,
    Health,
    Owner,
    Snapshot,
    Verdict,
    Workload,
)


def memory(used_gib, total_gib=80):
    sizes = {"used": used_gib, "free": total_gib - used_gib, "total": total_gib}
    return {f"memory_{kind}_bytes": gib * GIB for kind, gib in sizes.items()}


def runs(name, gib, ratio=0.5, user="root", **owner):
    owner = Owner(user, "python", namespace="default" if name else "", pod=name, **owner)
    return Workload(owner, None, 1, gib * GIB, ratio, working=None if ratio is None else ratio > 0)


def gpu(index, *workloads, used_gib=None, given=(), health=Health.OK, **more):
    if used_gib is None:
        used_gib = sum(each.memory_used_bytes or 0 for each in workloads) / GIB
    readings = memory(used_gib) | {"utilization_ratio": sum(each.utilization_ratio or 0 for each in workloads)}
    more.setdefault("allocations", tuple(Allocation("default", name, "main") for name in given))
    return Gpu(f"GPU-{index}", index, index, readings=readings, verdict=Verdict(health), workloads=workloads, **more)


def machine(*gpus, name="a", endpoint="10.9.9.9:9445", **more):
    obstacle = node_obstacle(more.get("verdict"), [each.verdict for each in gpus])
    gpus = tuple(replace(each, availability=availability(each, each.verdict, obstacle)) for each in gpus)
    return node_of(Snapshot(name, "nvml", 0, 0, Driver(DriverState.UP), gpus, **more), endpoint)


def matching(fleet, **filters):
    Filters(**filters).apply(fleet)
    return [one.index for each in fleet.nodes for one in each.gpus if one.matches]
