"""One GPU whose reads a test makes up, with the real accounting on it."""

from dataclasses import replace

from nvgpu_exporter.billing.accounting import AccountingState, account
from nvgpu_exporter.billing.totals import AccountingLimits
from nvgpu_exporter.model import Allocation, Gpu, Health, MigInstance, Owner, Process, Verdict
from nvgpu_exporter.model.owner_facts import OwnerFacts

WATTS = 100
GIB = 2**30
SLICES = (MigInstance(1, "4g.40gb", 4, {}), MigInstance(2, "3g.40gb", 3, {}))
POD_A, POD_B = Allocation("ml", "a", "main"), Allocation("ml", "b", "main")
FAILED = Verdict(Health.FAILED, ())
SPINNING = {
    "utilization_ratio": 1.0, "memory_utilization_ratio": 0.0, "power_watts": 153, "power_default_limit_watts": 700,
}  # fmt: skip
JOB = Allocation(user="alice", slurm_job="7")


def run(utilization=None, memory=GIB, kinds=("compute",), instance=None, video=None, **labels):
    return Owner(**labels), {
        "kinds": kinds, "memory_used_bytes": memory, "utilization_ratio": utilization, "gpu_instance": instance,
        "video_ratio": video,
    }  # fmt: skip


def in_pod(name, utilization=None, command="python", **more):
    return run(utilization, user="root", command=command, namespace="ml", pod=name, container="main", **more)


XORG = run(0.0, 4 * 2**20, ("graphics",), user="root", command="Xorg")


class Node:
    """One GPU that draws 100 W."""

    def __init__(self, labels=Owner._fields, max_owners=64, mig=(), has_kubelet=False):
        self.limits = AccountingLimits(labels, max_owners, max_gap_seconds=180, linger_seconds=3000)
        self.state, self.mig, self.has_kubelet = AccountingState(), mig, has_kubelet

    def read(self, seconds, *running, given=(), readings=(), facts=(), released=False, **fields):
        listed = tuple(Process(pid, **process) for pid, (_, process) in enumerate(running))
        values = {
            "energy_joules_total": 9e8 + WATTS * seconds,
            "mig_slots": 7,
            "memory_total_bytes": 80 * GIB,
            **dict(readings),
        }
        known = {key: value for key, value in values.items() if value is not None}
        gpu = replace(Gpu("GPU-a", 0, readings=known, processes=listed, mig_instances=self.mig), **fields)
        if not gpu.up:
            gpu = Gpu("GPU-a", 0, status=gpu.status, verdict=gpu.verdict)
        allocations = {"GPU-a": given} if given or self.has_kubelet else {}
        owners = OwnerFacts({pid: owner for pid, (owner, _) in enumerate(running)}, allocations, **dict(facts))
        self.state, (self.gpu,) = account(self.state, [gpu], owners, seconds, self.limits, released)
        return self

    def minute(self, *running, **options):
        return self.read(0, *running, **options).read(60, *running, **options)

    def bill(self, label):
        """Seconds held, busy and wasted, and joules, summed as the docs' queries do."""
        sums = {}
        rows = [(w.owner, w.held_seconds, w.busy_seconds, w.idle_seconds, w.energy_joules) for w in self.gpu.workloads]
        rows += [
            (each.owner, each.unused_seconds, 0, each.unused_seconds, each.unused_energy_joules)
            for each in self.gpu.allocation_totals
        ]
        for owner, *totals in rows:
            before = sums.get(getattr(owner, label), (0, 0, 0, 0))
            sums[getattr(owner, label)] = tuple(round(a + (b or 0), 6) for a, b in zip(before, totals, strict=True))
        return sums

    def allocated(self, label):
        return {getattr(each.owner, label): round(each.allocated_seconds, 6) for each in self.gpu.allocation_totals}

    def workload(self, **labels):
        (found,) = (each for each in self.gpu.workloads if labels.items() <= each.owner._asdict().items())
        return found
