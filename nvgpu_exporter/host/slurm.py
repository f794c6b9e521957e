"""Which jobs Slurm has given each GPU. A file that an epilog failed to remove must not bill for ever."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..model import Allocation
from ..model.owner_facts import OwnerFacts, OwnerSource
from ..model.raw import RawGpu
from ..runtime.errors import UserError
from . import timeouts
from .cache import RefreshingCache
from .devices import GpuPart, KnownGpus, devices_by_slurm_id
from .slurm_files import MappingEntry, read_mapping, running_jobs
from .users import find_users

log = logging.getLogger(__name__)

STEP_SCAN_SECONDS = 10.0
"""How often all of /proc is searched for Slurm's step daemons."""
START_SECONDS = 60.0
"""How long after its prolog a job may share a GPU with the last processes of the job before it."""

_AMBIGUOUS = (
    "files in %s name GPUs by index, and this node's minor numbers are in another order; if the prolog wrote "
    "Slurm's index, jobs are billed for the wrong GPUs: use deploy/slurm/gpu-mapping.sh, which writes UUIDs"
)


@dataclass(slots=True)
class _JobEvidence:
    """What has been seen of the job of one entry."""

    running_seconds: float
    """The last Unix time at which it is known to have run."""
    has_whole_job_step: bool = False
    stale_because: str = ""


class SlurmAllocations:
    """An `OwnerSource` that adds the allocations in a mapping folder to the facts of another."""

    def __init__(self, source: OwnerSource, folder: Path, procfs: Path, rootfs: Path, max_age_seconds: float) -> None:
        self._source, self._folder, self._procfs, self._max_age_seconds = source, folder, procfs, max_age_seconds
        self._background = timeouts.background_call("the Slurm mapping folder")
        self._users = RefreshingCache("the user directory", partial(find_users, rootfs))
        self._gpus = KnownGpus()
        self._entries: list[MappingEntry] | None = None
        self._steps: Mapping[str, bool] = {}
        self._steps_seconds = -math.inf
        self._evidence: dict[MappingEntry, _JobEvidence] = {}

    def lookup(
        self, gpus: Sequence[RawGpu], read_began_seconds: float, deadline_seconds: float, driver_version: str = ""
    ) -> OwnerFacts:
        known = self._gpus.update(gpus)
        by_id = devices_by_slurm_id(known)
        self._background.start(partial(self._read, by_id))
        facts = self._source.lookup(gpus, read_began_seconds, deadline_seconds, driver_version)
        if not (answered := self._background.wait(deadline_seconds)):
            log.warning("%s did not answer in time; Slurm's allocations are left out", self._folder)
        if not answered or self._entries is None:
            return facts._replace(sources={**facts.sources, "slurm": False})

        facts = _with_job_numbers(facts, self._entries)
        parts = {entry: by_id[entry.device_id] for entry in self._entries if entry.device_id in by_id}
        if any(entry.device_id[0].isdigit() for entry in parts) and not _in_minor_order(known):
            log.warning(_AMBIGUOUS, self._folder)
        current = self._current(parts, _jobs_by_part(gpus, facts))
        users, _ = self._users.get({entry.uid for entry in current if entry.uid is not None}, deadline_seconds)
        by_job = {}
        for entry in sorted(current, key=lambda entry: entry.uid is not None):  # of two, the one with a user wins
            user = "" if entry.uid is None else users[entry.uid].name if entry.uid in users else str(entry.uid)
            part = parts[entry]
            by_job[part, entry.job] = Allocation(
                gpu_instance=part.gpu_instance, user=user, slurm_job=entry.job, share_ratio=entry.share_ratio
            )
        allocations = dict(facts.allocations)
        for (part, _), allocation in by_job.items():
            allocations[part.uuid] = (*allocations.get(part.uuid, ()), allocation)
        jobs = {entry.job: entry.details for entry in current if entry.details}
        return facts._replace(allocations=allocations, sources={**facts.sources, "slurm": True}, slurm_jobs=jobs)

    def close(self) -> None:
        self._background.close()
        self._users.close()

    def _read(self, device_ids: Collection[str]) -> None:
        entries = None
        try:
            entries = read_mapping(self._folder, device_ids)
        except UserError as error:
            log.warning("Slurm's allocations are left out: %s", error)
        finally:
            self._entries = entries
        if entries and time.monotonic() - self._steps_seconds >= STEP_SCAN_SECONDS:
            self._steps, self._steps_seconds = running_jobs(self._procfs), time.monotonic()

    def _current(
        self, parts: Mapping[MappingEntry, GpuPart], jobs_by_part: Mapping[GpuPart, set[str]]
    ) -> list[MappingEntry]:
        """The entries whose jobs may still run. One that is stale stays so, unless its job is seen again."""
        now = time.time()
        running = set(self._steps).union(*jobs_by_part.values())
        neighbours: dict[GpuPart, list[MappingEntry]] = {}
        for entry, part in parts.items():
            neighbours.setdefault(part, []).append(entry)
        replaced = {
            part: _replaced_before(entries, jobs_by_part.get(part, ()), running, now)
            for part, entries in neighbours.items()
        }
        self._evidence = {
            each: self._evidence.get(each) or _JobEvidence(min(each.written_seconds, now)) for each in parts
        }
        for entry, evidence in self._evidence.items():
            # A process that is known only by a SLUID may be this job's.
            if entry.job in running or any(job.startswith("s") for job in jobs_by_part.get(parts[entry], ())):
                evidence.running_seconds, evidence.stale_because = now, ""
                evidence.has_whole_job_step |= self._steps.get(entry.job, False)
            elif not evidence.stale_because and (why := self._why_stale(entry, replaced[parts[entry]], now)):
                evidence.stale_because = why
                log.warning("job %s is left in %s, and is not billed: %s", entry.job, self._folder, why)
        return [entry for entry, evidence in self._evidence.items() if not evidence.stale_because]

    def _why_stale(self, entry: MappingEntry, replaced_before_seconds: float, now_seconds: float) -> str:
        """For a job that has no process on this node. An allocation with no step yet looks the same."""
        evidence = self._evidence[entry]
        if evidence.has_whole_job_step:
            return "it has ended"
        if evidence.running_seconds < now_seconds - time.clock_gettime(time.CLOCK_BOOTTIME):
            return "its file is from before this boot"
        if entry.written_seconds < replaced_before_seconds:
            return "a later job has its GPU"
        if now_seconds - evidence.running_seconds > self._max_age_seconds:
            return "it has had no process for --slurm.max-age"
        return ""


def _with_job_numbers(facts: OwnerFacts, entries: Sequence[MappingEntry]) -> OwnerFacts:
    """People know a job by its number, and not by the SLUID that its cgroup has."""
    numbers = {entry.sluid: entry.job for entry in entries if entry.sluid}
    renamed = {
        pid: owner._replace(slurm_job=numbers[owner.slurm_job])
        for pid, owner in facts.owners.items()
        if owner.slurm_job in numbers
    }
    return facts._replace(owners={**facts.owners, **renamed})


def _replaced_before(
    entries: Sequence[MappingEntry], jobs_on_gpu: Collection[str], running: Collection[str], now_seconds: float
) -> float:
    """Of one device's entries, those written before this Unix time have been followed by a job that runs."""
    if set(jobs_on_gpu) - {entry.job for entry in entries}:
        return now_seconds - START_SECONDS
    return max((entry.written_seconds for entry in entries if entry.job in running), default=0.0) - START_SECONDS


def _jobs_by_part(gpus: Sequence[RawGpu], facts: OwnerFacts) -> dict[GpuPart, set[str]]:
    jobs: dict[GpuPart, set[str]] = {}
    for gpu in gpus:
        for process in gpu.processes or ():
            if (owner := facts.owners.get(process.pid)) and owner.slurm_job:
                jobs.setdefault(GpuPart(gpu.uuid, process.gpu_instance), set()).add(owner.slurm_job)
    return jobs


def _in_minor_order(gpus: Sequence[RawGpu]) -> bool:
    minors = [gpu.minor_number for gpu in sorted(gpus, key=lambda gpu: gpu.index) if gpu.minor_number is not None]
    return minors == sorted(minors)
