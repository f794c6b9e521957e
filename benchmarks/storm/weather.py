"""The faults, and what each entitles the exporter to leave out."""

import mmap
import os
import signal
import struct
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.processes import children
from tests.support.simulator import GPUS

POSITIONS = [0, 4, 6, 7]
"""Of the demo's GPUs: training, inference, MIG and the shared card."""
_CALLS = ["*", "*PowerUsage", "*FieldValues", "nvmlGpm*SampleGet", "*ComputeRunningProcesses*", "*UUID"]
_DRIVER = "driver"


@dataclass
class Fault:
    changes: list = field(default_factory=list)
    hurts: list = field(default_factory=list)
    """The GPUs that may be down while it lasts, and for a while after."""
    blinds: bool = False
    """Whether the GPUs that it hurts must be down."""
    hides: int | None = None
    undo: object = None


class Weather:
    """`advance` comes between two waves of scrapes. A GPU, the driver or a broker has one fault at a time."""

    def __init__(self, random, clock_file, brokers, longest_waves):
        self._random, self._brokers, self._longest_waves = random, brokers, longest_waves
        clock_file.write_bytes(bytes(8))
        with clock_file.open("r+b") as file:
            self._clock = mmap.mmap(file.fileno(), 8)
        self._clock_offset = 0.0
        self._active = {}
        self._deck = []
        self._slicing, self._processes, self._next_pid = [], [], 100_000
        self.exporter = None
        self.counts = Counter()
        self.wave = self.slicings = 0

    @property
    def hurt(self):
        return {gpu for _, fault in self._active.values() for gpu in fault.hurts}

    @property
    def blinded(self):
        return {gpu for _, fault in self._active.values() if fault.blinds for gpu in fault.hurts}

    def advance(self, strike):
        wave = self.wave = self.wave + 1
        for subject in [subject for subject, (until, _) in self._active.items() if until <= wave]:
            self._end(subject)
        if strike:
            self._strike(wave)
        self._churn()
        faults = [fault for _, fault in self._active.values()]
        marks = {"set": {"pcie_replays": wave}}  # so that an answer shows how old its read is
        self.exporter.play(
            marks,
            *self._slicing,
            {"gpu": 7, "set": {"processes": self._processes}},
            *(change for fault in faults for change in fault.changes),
            order=[gpu for gpu in POSITIONS if all(fault.hides != gpu for fault in faults)],
        )

    def clear(self):
        for subject in list(self._active):
            self._end(subject)

    def _end(self, subject):
        _, fault = self._active.pop(subject)
        if fault.undo:
            fault.undo()

    def _strike(self, wave):
        """Kinds are dealt from a shuffled deck, so that even a short run meets them all."""
        self._deck = self._deck or self._random.sample(sorted(self.KINDS), len(self.KINDS))
        kind = self._deck.pop()
        make, subjects = self.KINDS[kind]
        subject = self._random.choice(subjects or [kind])
        if subject in self._active:
            self._deck.insert(0, kind)
            return
        self.counts[kind] += 1
        self._active[subject] = (wave + self._random.randint(2, self._longest_waves), make(self, subject))

    def _churn(self):
        self._next_pid += 1
        owner = {"user": "churn", "command": "job", "slurm_job": str(self._next_pid)}
        born = {"pid": self._next_pid, "memory_bytes": 2**20, "utilization_share": 0.1, "owner": owner}
        self._processes = [*self._processes[-7:], born]

    def _on_gpu(self, gpu, effect):
        call = self._random.choice(_CALLS)
        # GPM is not sampled on every read, and a call that once hung may be backed off.
        return Fault([{"gpu": gpu, "call": call, **effect}], [gpu], blinds=call == "*")

    def _hang(self, gpu):
        return self._on_gpu(gpu, {"hang": True})

    def _crash(self, gpu):
        return self._on_gpu(gpu, {"crash": True})

    def _lose(self, gpu):
        return self._on_gpu(gpu, {"error": 15})

    def _vanish(self, gpu):
        return Fault(hurts=[gpu], blinds=True, hides=gpu)

    def _junk(self, gpu):
        return Fault([{"gpu": gpu, "set": {"temperature": 2**31 - 1, "energy": 2**64 - 1, "power_usage": 2**32 - 1}}])

    def _reload(self, _):
        return Fault([{"error": self._random.choice([9, 18])}], POSITIONS, blinds=True)

    def _hang_driver(self, _):
        return Fault([{"hang": True}], POSITIONS, blinds=True)

    def _release(self, _):
        self.exporter.process.send_signal(signal.SIGUSR1)
        return Fault(hurts=POSITIONS, undo=lambda: self.exporter.process.send_signal(signal.SIGUSR2))

    def _kill_worker(self, _):
        for child in children(self.exporter.process.pid):
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        return Fault()

    def _slice(self, _):
        self.slicings += 1
        devices = self._random.sample(GPUS[6]["mig_devices"], self._random.randint(0, 4))
        devices = [
            device | {"gpu_instance": instance, "uuid": f"MIG-{self.slicings}-{instance}"}
            for instance, device in enumerate(devices, 1)
        ]
        self._slicing = [{"gpu": 6, "set": {"mig_devices": devices, "processes": [], "allocations": []}}]
        return Fault()

    def _xid_storm(self, _):
        gpu, code = self._random.choice(POSITIONS), self._random.choice([13, 31, 43, 63, 94, 500])
        return Fault([{"gpu": gpu, "xid": code, "times": 1_000_000, "at": time.time() + self._clock_offset}])

    def _jump_clock(self, _):
        self._clock_offset = self._random.choice([-86400, -3600, -30, 0, 30, 3600, 86400])
        struct.pack_into("d", self._clock, 0, self._clock_offset)
        return Fault()

    def _freeze_broker(self, _):
        process = self._random.choice(self._brokers).process
        process.send_signal(signal.SIGSTOP)
        return Fault(undo=lambda: process.send_signal(signal.SIGCONT))

    def _kill_broker(self, _):
        broker = self._random.choice(self._brokers)
        broker.process.kill()
        broker.process.wait()
        return Fault(undo=broker.start)

    KINDS = {  # noqa: RUF012
        "GPU hangs": (_hang, POSITIONS),
        "GPU crashes the library": (_crash, POSITIONS),
        "GPU is lost": (_lose, POSITIONS),
        "GPU vanishes": (_vanish, POSITIONS),
        "junk values": (_junk, POSITIONS),
        "driver reloads": (_reload, [_DRIVER]),
        "driver hangs": (_hang_driver, [_DRIVER]),
        "driver is released": (_release, [_DRIVER]),
        "worker is killed": (_kill_worker, None),
        "MIG changes": (_slice, None),
        "Xid storm": (_xid_storm, None),
        "clock jumps": (_jump_clock, None),
        "broker freezes": (_freeze_broker, ["broker"]),
        "broker dies": (_kill_broker, ["broker"]),
    }
