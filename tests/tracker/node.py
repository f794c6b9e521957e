"""A made-up node that drives the tracker's pure steps, with clocks that the test moves."""

import json

from nvgpu_exporter.history.saved import ClearRequest, SavedHistory
from nvgpu_exporter.model import Driver, DriverState, Process, Status
from nvgpu_exporter.model.json import decode, encode
from nvgpu_exporter.model.owner_facts import OwnerFacts
from nvgpu_exporter.model.raw import RawGpu, RawRead, XidEvent
from nvgpu_exporter.tracker import changes
from nvgpu_exporter.tracker.reads import Observation, advance
from nvgpu_exporter.tracker.saving import from_saved, to_saved
from nvgpu_exporter.tracker.state import Now, TrackerConfig, TrackerState

DAY = 86400
HEALTHY = {"utilization_ratio": 1.0, "pcie_link_width": 16, "nvlink_links_up": 18, "mig_mode_enabled": 0}


def address(slot):
    return f"00000000:{slot + 1:02X}:00.0"


class Node:
    """GPUs are named by one letter. `slots` says which the driver lists, and `faults` what is wrong with each."""

    def __init__(self, names="abc", **config):
        self.config = TrackerConfig("node-a", **config)
        self.slots = {name: slot for slot, name in enumerate(names)}
        self.faults = {}
        """By GPU: a Status, or readings."""
        self.owners = {}
        self.bus = self.skipped = ()
        self.stalled_seconds = None
        self.version = "580.65"
        self.now = Now(1000.0, 1.8e9)
        self.boots = 1
        self.state = self._booted(TrackerState())
        self.new_events = ()

    def wait(self, seconds):
        self.now = Now(*(clock + seconds for clock in self.now))

    def read(self, driver=DriverState.UP):
        self.wait(15)
        names = sorted(self.slots, key=self.slots.get) if driver is DriverState.UP else []
        gpus = tuple(self._raw(index, name) for index, name in enumerate(names))
        read = RawRead(Driver(driver, len(gpus), self.version), gpus, stalled_seconds=self.stalled_seconds)
        facts = OwnerFacts({pid: owner for pid, (_, owner) in enumerate(self._processes(), 1)})
        self.state, snapshot, self.new_events = advance(
            self.state, self.config, Observation(read, facts, self.bus), self.now
        )
        self.gpus = {gpu.uuid: gpu for gpu in snapshot.gpus}
        return snapshot

    def problems(self, driver=DriverState.UP):
        """Reads. The reasons of each GPU that is not ok."""
        sick = [gpu for gpu in self.read(driver).gpus if gpu.verdict and gpu.verdict.health]
        return {gpu.uuid: [problem.reason for problem in gpu.verdict.problems if problem.health] for gpu in sick}

    def xid(self, name, code, source="kernel_log", is_live=True, **more):
        event = XidEvent(code, 1, self.now.unix_seconds, source, pci_bus_id=address(self.slots[name]), **more)
        self.report(event, is_live)

    def report(self, event, is_live=True):
        self.state = changes.note_report(self.state, self.config, event, self.now, is_live=is_live)

    def release(self):
        self.state = changes.note_release(self.state, self.config, self.now)

    def clear(self, name):
        self.wait(1)
        request = ClearRequest(int(self.now.unix_seconds), self.now.unix_seconds, name)
        self.state = changes.note_clear(self.state, self.config, request, self.now)

    def restart(self):
        """Only what passes through the file's JSON is left."""
        saved = decode(SavedHistory, json.loads(json.dumps(encode(to_saved(self.state, "node-a")))), "history")
        self.wait(5)
        self.state = self._booted(from_saved(TrackerState(), saved))

    def reboot(self):
        self.boots += 1
        self.restart()

    def events(self, *kinds):
        return [event for event in self.state.events if event.kind.value in kinds]

    def _booted(self, state):
        return changes.note_boot(state, self.config, f"boot-{self.boots}", self.now.unix_seconds - 1, self.now)

    def _processes(self):
        return [(name, owner) for name, owners in self.owners.items() for owner in owners]

    def _raw(self, index, name):
        fault = self.faults.get(name, {})
        if isinstance(fault, Status):
            return RawGpu(index, fault)
        pids = [pid for pid, (on, _) in enumerate(self._processes(), 1) if on == name]
        return RawGpu(
            index,
            Status.OK,
            name,
            name=f"model {name}",
            info={"pci_bus_id": address(self.slots[name])},
            readings=HEALTHY | fault,
            skipped_readings=self.skipped,
            processes=tuple(Process(pid, ("compute",), 2**30) for pid in pids),
        )


def started(names="abc", **config):
    node = Node(names, **config)
    assert node.problems() == {}
    return node
