"""Wires the attribution of GPUs to their owners."""

import os
from contextlib import ExitStack, closing

from ..billing.totals import AccountingLimits
from ..host.owners import HostOwners
from ..model.owner_facts import OwnerSource
from ..settings.monitor import SamplerSettings
from ..settings.workloads import USUAL_SLURM_FOLDER, WorkloadSettings


def accounting_limits(settings: WorkloadSettings) -> AccountingLimits:
    return AccountingLimits(
        labels=settings.workloads_labels,
        max_owners=settings.workloads_max_owners,
        max_gap_seconds=settings.workloads_max_gap,
        linger_seconds=settings.workloads_linger,
    )


def build_host_owners(settings: WorkloadSettings) -> HostOwners:
    return HostOwners(settings.path_procfs, settings.path_rootfs, settings.kubelet_socket)


def with_slurm(owners: OwnerSource, settings: SamplerSettings, stack: ExitStack) -> OwnerSource:
    """The source with Slurm's allocations added, if there is a mapping folder."""
    folder = settings.slurm_mapping_dir
    if not folder and settings.source == "nvml" and os.path.isdir(settings.path_rootfs / USUAL_SLURM_FOLDER):  # noqa: PTH112
        folder = settings.path_rootfs / USUAL_SLURM_FOLDER
    if not folder:
        return owners
    from ..host.slurm import SlurmAllocations

    source = SlurmAllocations(owners, folder, settings.path_procfs, settings.path_rootfs, settings.slurm_max_age)
    return stack.enter_context(closing(source))


def hides_names_from_strangers(settings: SamplerSettings) -> bool:
    return not settings.demo and "workloads_labels" not in settings.model_fields_set


def describe_redaction(settings: SamplerSettings) -> str:
    if hides_names_from_strangers(settings):
        return (
            "the names of users and programs are shown only to clients that are on this machine or logged in; "
            f"to show them to all, pass --workloads.labels {','.join(settings.workloads_labels)}"
        )
    labels = ", ".join(settings.workloads_labels) or "none"
    pids = "shown" if settings.collector_processes else "hidden"
    return f"owner labels shown over HTTP: {labels} (--workloads.labels); pids are {pids} (--collector.processes)"
