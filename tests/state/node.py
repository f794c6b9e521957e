"""A made-up node that drives the real tracker, with clocks that the test moves."""

import json

from nvgpu_exporter.health.problems import Now
from nvgpu_exporter.host.kernel_cursor import KernelLogCursor
from nvgpu_exporter.model import Driver, DriverState, Process, Status
from nvgpu_exporter.model.owner_facts import OwnerFacts
from nvgpu_exporter.model.pci import PciDevice, slot_of
from nvgpu_exporter.model.raw import KernelNote, RawGpu, RawRead, XidEvent
from nvgpu_exporter.state.cures import CureRequest
from nvgpu_exporter.state.file_format import HistoryWriter, history_from
from nvgpu_exporter.state.reads import Observation
from nvgpu_exporter.state.records import StateConfig
from nvgpu_exporter.state.tracker import Tracker

DAY = 86400
HEALTHY = {"utilization_ratio": 1.0, "pcie_link_width": 16, "nvlink_links_up": 18, "mig_mode_enabled": 0}


def address(slot):
    return f"00000000:{slot + 1:02X}:00.0"


def on_the_bus(slot, driver="nvidia", **more):
    return PciDevice(slot_of(address(slot)), driver, **more)


class Node:
    """GPUs are named by one letter. `slots` says which the driver lists, and `faults` what is wrong with each."""

    def __init__(self, names="abc", **config):
        self.config = StateConfig("node-a", **config)
        self.slots = {name: slot for slot, name in enumerate(names)}
        self.faults = {}
        """By GPU: a Status, or readings."""
        self.owners = {}
        self.bus = self.skipped = ()
        self.stalled_seconds = self.stuck_at = None
        self.version, self.unknown_past = "580.65", ""
        self.now = Now(1000.0, 1.8e9)
        self.boots = 1
        self.tracker = self.new_tracker()

    @property
    def state(self):
        return self.tracker.state

    def new_tracker(self):
        return Tracker(self.config, f"boot-{self.boots}", lambda: self.now)

    def wait(self, seconds):
        self.now = Now(*(clock + seconds for clock in self.now))

    def read(self, driver=DriverState.UP):
        self.wait(15)
        is_stuck = Status.STUCK in self.faults.values()
        self.stuck_at = (self.stuck_at or self.now.at - 2) if is_stuck else None
        names = sorted(self.slots, key=self.slots.get) if driver is DriverState.UP else []
        gpus = tuple(self._raw(index, name) for index, name in enumerate(names))
        about = Driver(driver, len(gpus), self.version, reason="starting" * (driver is DriverState.DOWN))
        facts = OwnerFacts({pid: owner for pid, (_, owner) in enumerate(self._processes(), 1)})
        return self.observe(RawRead(about, gpus, stalled_seconds=self.stalled_seconds), facts)

    def observe(self, read, facts=OwnerFacts()):  # noqa: B008  # immutable
        snapshot = self.tracker.advance(Observation(read, facts, self.bus, self.unknown_past))
        self.gpus = {gpu.uuid: gpu for gpu in snapshot.gpus}
        return snapshot

    def examine(self, gpus, seconds=0):
        """Reads these `Gpu`s, this long after the start. One that is GONE is left out of the list."""
        self.now = Now(1000.0 + seconds, 1.8e9 + seconds)
        names = ("minor_number", "name", "info", "readings", "processes", "failed_readings", "skipped_readings")
        raws = tuple(
            RawGpu(
                gpu.index, gpu.status, gpu.uuid, stuck_seconds=gpu.stuck_seconds, **{n: getattr(gpu, n) for n in names}
            )
            for gpu in gpus
            if gpu.status is not Status.GONE
        )
        facts = OwnerFacts(sees_host_pids=all(gpu.owners_known for gpu in gpus))
        return self.observe(RawRead(Driver(DriverState.UP, len(raws)), raws), facts).gpus

    def problems(self, driver=DriverState.UP):
        """Reads. The reasons of each GPU that is not ok."""
        sick = [gpu for gpu in self.read(driver).gpus if gpu.verdict and gpu.verdict.health]
        return {gpu.uuid: [problem.reason for problem in gpu.verdict.problems if problem.health] for gpu in sick}

    def xid(self, name, code, source="kernel_log", is_live=True, age_seconds=0, **more):
        self.wait(0.01)
        when = self.now.unix_seconds - age_seconds
        self.report(XidEvent(code, 1, when, source, pci_bus_id=address(self.slots[name]), **more), is_live)

    def report(self, event, is_live=True):
        self.tracker.report_kernel_log([event], KernelLogCursor(), is_live)

    def note(self, kind):
        self.wait(0.01)
        self.report(KernelNote(kind, "", self.now.unix_seconds))

    def release(self):
        self.tracker.release()

    def request(self, kind, name, **more):
        self.wait(1)
        return CureRequest(kind, name, self.now.unix_seconds, self.now.at, **more)

    def clear(self, name, **more):
        self.tracker.carry_out(self.request("clear", name, **more))

    def reset(self, name="a"):
        self.release()
        self.tracker.carry_out(self.request("reset", name))

    def saved(self):
        return HistoryWriter().text(self.state.history, self.now)

    def load(self, text):
        self.tracker.merge(history_from(json.loads(text), self.tracker.boot_id, self.now))

    def restart(self, text=None):
        """Only what passes through the file is left."""
        text = text or self.saved()
        self.wait(5)
        self.tracker, self.stuck_at = self.new_tracker(), None
        self.load(text)

    def reboot(self):
        text = self.saved()
        self.boots += 1
        self.now = Now(60.0, self.now.unix_seconds + 200)
        self.restart(text)

    def events(self, *kinds):
        return [event for event in self.state.events if event.kind.value in kinds]

    def _processes(self):
        return [(name, owner) for name, owners in self.owners.items() for owner in owners]

    def _raw(self, index, name):
        fault = self.faults.get(name, {})
        if isinstance(fault, Status):
            return RawGpu(index, fault, stuck_seconds=self.now.at - self.stuck_at if fault is Status.STUCK else 0.0)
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
