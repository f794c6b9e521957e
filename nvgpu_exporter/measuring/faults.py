"""Tells the faults of a run from those that were there before it, and from those of other people's GPUs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ..health.job_advice import JobFault, problem_fault, xid_fault
from ..health.reports import xid_code
from ..model import Event, EventKind, Health, Problem, Snapshot


class SortedFaults(NamedTuple):
    """The run's own faults, oldest first, and a sentence for each other thing that its owner should know."""

    faults: list[JobFault]
    notes: list[str]


class FaultLog:
    """Keeps the first fault of each kind on each GPU. The node's have no UUID."""

    def __init__(self) -> None:
        self.indexes: dict[str, int] = {}
        self._earlier: dict[tuple[str, str], Problem] = {}
        self._faults: dict[tuple[str, str], JobFault] = {}
        self._has_looked = False

    def add(self, snapshot: Snapshot, events: Iterable[Event], start_unix_seconds: float) -> None:
        """The snapshot's own events are not enough: it holds back those that wait for a list of processes."""
        self.indexes |= {gpu.uuid: gpu.index for gpu in snapshot.gpus}
        for event in events:
            code = xid_code(event.reason) if event.kind is EventKind.XID else None
            if code is not None and event.timestamp_seconds >= start_unix_seconds:
                fault = xid_fault(code, event.timestamp_seconds, snapshot.node, event.uuid)
                can_crash = fault.blame != "hardware" or event.health is not Health.OK
                self._faults.setdefault((event.uuid, event.reason), fault._replace(can_crash=can_crash))
        for uuid, problem in _problems(snapshot):
            key, since = (uuid, problem.reason), problem.since_seconds or snapshot.timestamp_seconds
            is_first_look = not self._has_looked and xid_code(problem.reason) is None
            if is_first_look or key in self._earlier or since < start_unix_seconds:
                self._earlier[key] = problem
            else:
                has_failed = problem.health is Health.FAILED
                fault = problem_fault(problem.reason, problem.action, since, snapshot.node, uuid, has_failed)
                if xid_code(problem.reason) is None:
                    fault = fault._replace(description=problem.detail.rstrip("."))
                known = self._faults.setdefault(key, fault)
                self._faults[key] = known._replace(can_crash=known.can_crash or fault.can_crash)
        self._has_looked |= any(gpu.up for gpu in snapshot.gpus) or snapshot.driver.reason != "starting"

    def sort(self, uuids: Collection[str]) -> SortedFaults:
        """`uuids` are the run's GPUs."""
        faults = sorted(fault for (uuid, _), fault in self._faults.items() if uuid in uuids or (uuids and not uuid))
        notes = {
            fault.uuid: f"{self._name(fault.uuid)} failed, but the run was not seen on it: {fault.description}."
            for fault in self._faults.values()
            if fault.uuid and fault not in faults and fault.blame == "hardware" and fault.can_crash
        }
        for (uuid, _), problem in sorted(self._earlier.items(), key=lambda item: item[1].health):
            if problem.health is Health.FAILED and self.indexes:
                notes[uuid] = f"{self._name(uuid)} had failed before the run. {problem.detail}"
            elif uuid in uuids:
                notes[uuid] = f"{self._name(uuid)} was degraded before the run. {problem.detail}"
        return SortedFaults(faults, list(notes.values()))

    def earlier_failures(self, uuids: Collection[str], node: str) -> list[JobFault]:
        """They are not the run's, but they can explain its crash."""
        failed = ((uuid, each) for (uuid, _), each in self._earlier.items() if each.health is Health.FAILED)
        return [problem_fault(each.reason, each.action, 0, node, uuid, True) for uuid, each in failed if uuid in uuids]

    def _name(self, uuid: str) -> str:
        return f"GPU {self.indexes[uuid]}" if uuid in self.indexes else "The node"


def _problems(snapshot: Snapshot) -> Iterator[tuple[str, Problem]]:
    for uuid, verdict in (("", snapshot.verdict), *((gpu.uuid, gpu.verdict) for gpu in snapshot.gpus)):
        yield from ((uuid, each) for each in (verdict.problems if verdict else ()) if each.health is not Health.OK)
