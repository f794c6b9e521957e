"""The faults, and what the exporter may leave out during each."""

import math
import mmap
import signal
import struct
import time
from collections import Counter
from dataclasses import dataclass, field, replace

from benchmarks.storm.host import signal_all
from tests.support.processes import children
from tests.support.simulator import GPUS

INDEXES = [0, 4, 6, 7]
"""Of the demo's GPUs: training, inference, MIG and the shared GPU."""
_CALLS = ["*", "*PowerUsage", "*FieldValues", "nvmlGpm*SampleGet", "*ComputeRunningProcesses*", "*UUID"]
_DRIVER = "driver"
_LONGEST_TIMEOUTS = 4
"""A fault ends after this many read timeouts at the latest, since it can make every wave take one."""


@dataclass
class Fault:
    """One fault while it lasts."""

    changes: list = field(default_factory=list)
    may_be_down: list = field(default_factory=list)
    """The GPUs that may be down while it lasts, and for a while after."""
    takes_down: bool = False
    """Whether those GPUs must be down."""
    at_fault: list = field(default_factory=list)
    """The GPUs that are really at fault. No other may ever be called failed."""
    hides: int | None = None
    slows: bool = False
    """Readings may be left out, but no GPU."""
    ends_worker: bool = False
    blocks_opening: bool = False
    causes_reads: bool = False
    """The exporter reads the GPUs by itself, as it does to name the victims of an Xid."""
    undo: object = None
    last_wave: int = 0
    last_seconds: float = 0.0


class FaultInjector:
    """Starts and ends faults, between two waves of scrapes. A GPU, the driver or a broker has one fault at a time."""

    def __init__(self, random, host, clock_file, brokers, longest_waves, timeout_seconds):
        self.host, self._timeout_seconds = host, timeout_seconds
        self._random, self._brokers, self._longest_waves = random, brokers, longest_waves
        clock_file.write_bytes(bytes(8))
        with clock_file.open("r+b") as file:
            self._clock = mmap.mmap(file.fileno(), 8)
        self._clock_offset = 0.0
        self._active = {}
        self._next_kinds = {}
        self._mig_layout, self._processes, self._next_pid = [], [], 100_000
        self.counts = Counter()
        self.wave = self.mig_changes = 0
        self._worker_ended_in_wave = -math.inf

    @property
    def exporter(self):
        return self.host.exporter

    @property
    def excused(self):
        faults = self._active.values()
        opening_is_slow = any(fault.blocks_opening or fault.slows for fault in faults)
        if opening_is_slow and self._worker_ended_in_wave >= self.wave - self._longest_waves:
            return set(INDEXES)
        return {gpu for fault in faults for gpu in fault.may_be_down}

    @property
    def is_slow(self):
        return any(fault.slows for fault in self._active.values())

    @property
    def causes_reads(self):
        return any(fault.causes_reads for fault in self._active.values())

    @property
    def must_be_down(self):
        return {gpu for fault in self._active.values() if fault.takes_down for gpu in fault.may_be_down}

    @property
    def sick(self):
        return {gpu for fault in self._active.values() for gpu in fault.at_fault}

    @property
    def broken(self):
        """By GPU: a fault that leaves it no way to answer. Once it is called failed, it must stay so."""
        return {gpu: fault for fault in self._active.values() if fault.takes_down for gpu in fault.at_fault}

    def advance(self, kinds=None):
        """Begins the next wave, with one more fault from `kinds` if they are given."""
        wave = self.wave = self.wave + 1
        for subject, fault in list(self._active.items()):
            if wave > fault.last_wave or time.monotonic() > fault.last_seconds:
                self._end(subject)
        if kinds:
            self._inject(kinds)
        self._replace_a_process()
        faults = self._active.values()
        if any(fault.ends_worker for fault in faults):
            self._worker_ended_in_wave = wave
        wave_marker = {"set": {"pcie_replays": wave}}  # so that an answer shows how old its read is
        self.exporter.play(
            wave_marker,
            *self._mig_layout,
            {"gpu": 7, "set": {"processes": self._processes}},
            *(change for fault in faults for change in fault.changes),
            order=[gpu for gpu in INDEXES if all(fault.hides != gpu for fault in faults)],
        )

    def clear(self):
        for subject in list(self._active):
            self._end(subject)

    def _end(self, subject):
        fault = self._active.pop(subject)
        if fault.undo:
            fault.undo()

    def _inject(self, kinds):
        """Each kind comes once before any comes again, so that even a short run meets them all."""
        waiting = self._next_kinds.setdefault(tuple(kinds), [])
        waiting += [] if waiting else self._random.sample(sorted(kinds), len(kinds))
        kind = waiting.pop()
        make, subjects = kinds[kind]
        subject = self._random.choice(subjects or [kind])
        if subject in self._active:
            waiting.insert(0, kind)
            return
        self.counts[kind] += 1
        fault = self._active[subject] = make(self, subject)
        fault.last_wave = self.wave + self._random.randint(1, self._longest_waves - 1)
        fault.last_seconds = time.monotonic() + _LONGEST_TIMEOUTS * self._timeout_seconds

    def _replace_a_process(self):
        self._next_pid += 1
        owner = {"user": "churn", "command": "job", "slurm_job": str(self._next_pid)}
        born = {"pid": self._next_pid, "memory_bytes": 2**20, "utilization_share": 0.1, "owner": owner}
        self._processes = [*self._processes[-7:], born]

    def _on_gpu(self, gpu, effect):
        call = self._random.choice(_CALLS)
        # GPM is not sampled on every read, and a call that once hung may be backed off.
        return Fault([{"gpu": gpu, "call": call, **effect}], [gpu], takes_down=call == "*", at_fault=[gpu])

    def _hang(self, gpu):
        return self._on_gpu(gpu, {"hang": True})

    def _crash(self, gpu):
        return replace(self._on_gpu(gpu, {"crash": True}), ends_worker=True)

    def _fall_off_bus(self, gpu):
        return self._on_gpu(gpu, {"error": 15})

    def _vanish(self, gpu):
        return Fault(may_be_down=[gpu], takes_down=True, at_fault=[gpu], hides=gpu)

    def _junk(self, gpu):
        return Fault([{"gpu": gpu, "set": {"temperature": 2**31 - 1, "energy": 2**64 - 1, "power_usage": 2**32 - 1}}])

    def _reload(self, _):
        return Fault([{"error": self._random.choice([9, 18])}], INDEXES, takes_down=True, ends_worker=True)

    def _hang_driver(self, _):
        return Fault([{"hang": True}], INDEXES, takes_down=True)

    def _stall(self, _):
        return Fault([{"gpu": gpu, "hang": True} for gpu in INDEXES], INDEXES, takes_down=True)

    def _slow_driver(self, _):
        return Fault([{"delay_seconds": self._random.choice([0.002, 0.007, 0.02, 0.05]), "queued": True}], slows=True)

    def _slow_call(self, gpu):
        seconds = self._timeout_seconds * self._random.choice([0.3, 1.2])
        return Fault([{"gpu": gpu, "call": "*GetUtilizationRates", "delay_seconds": seconds}], [gpu])

    def _block_driver(self, gpu):
        change = {"gpu": gpu, "call": "*PowerUsage", "hang": True, "blocks_driver": True}
        return Fault([change], INDEXES, at_fault=[gpu])

    def _second_open(self, _):
        """It takes no GPU down by itself. If the serving worker ends meanwhile, the next one cannot open either."""
        effect = self._random.choice([{"delay_seconds": 3}, {"error": 18}, {"hang": True}])
        return Fault([{"call": "nvmlInit*", "spares_first_open": True, **effect}], blocks_opening=True)

    def _starve(self, _):
        """The worker gets no CPU at all."""
        workers = set(children(self.exporter.process.pid))
        signal_all(workers, signal.SIGSTOP)
        return Fault(
            may_be_down=INDEXES,
            undo=lambda: signal_all(workers & set(children(self.exporter.process.pid)), signal.SIGCONT),
        )

    def _release(self, _):
        self.host.release()
        return Fault(
            may_be_down=INDEXES, ends_worker=True, undo=lambda: self.exporter.process.send_signal(signal.SIGUSR2)
        )

    def _kill_worker(self, _):
        signal_all(children(self.exporter.process.pid), signal.SIGKILL)
        return Fault(ends_worker=True)

    def _change_mig(self, _):
        self.mig_changes += 1
        devices = self._random.sample(GPUS[6]["mig_devices"], self._random.randint(0, 4))
        devices = [
            device | {"gpu_instance": instance, "uuid": f"MIG-{self.mig_changes}-{instance}"}
            for instance, device in enumerate(devices, 1)
        ]
        self._mig_layout = [{"gpu": 6, "set": {"mig_devices": devices, "processes": [], "allocations": []}}]
        return Fault()

    def _xid_storm(self, _):
        gpu, code = self._random.choice(INDEXES), self._random.choice([13, 31, 43, 63, 94, 500])
        change = {"gpu": gpu, "xid": code, "times": 1_000_000, "at": time.time() + self._clock_offset}
        return Fault([change], causes_reads=True)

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

    def _fatal_xid(self, _):
        self.host.log_fatal_xid(self._random.choice(INDEXES))
        return Fault(causes_reads=True)

    def _clear(self, gpu):
        self.host.clear(gpu)
        return Fault()

    def _restart(self, _):
        return self._new_exporter(lambda: self.host.restart(self._random.choice(INDEXES)))

    def _kill(self, _):
        return self._new_exporter(lambda: self.host.kill(self._random.choice(INDEXES)))

    def _reboot(self, _):
        return self._new_exporter(self.host.reboot)

    def _new_exporter(self, replace_exporter):
        """The faults that are active go on for their time, so that the new exporter meets them too."""
        began = time.monotonic()
        replace_exporter()
        for fault in self._active.values():
            fault.last_seconds += time.monotonic() - began
        return Fault(may_be_down=INDEXES, ends_worker=True, causes_reads=True)

    KINDS = {  # noqa: RUF012
        "GPU hangs": (_hang, INDEXES),
        "GPU crashes the library": (_crash, INDEXES),
        "GPU is lost": (_fall_off_bus, INDEXES),
        "GPU vanishes": (_vanish, INDEXES),
        "junk values": (_junk, INDEXES),
        "driver reloads": (_reload, [_DRIVER]),
        "driver hangs": (_hang_driver, [_DRIVER]),
        "all GPUs stall": (_stall, [_DRIVER]),
        "calls queue behind one lock": (_slow_driver, [_DRIVER]),
        "one call is slow": (_slow_call, INDEXES),
        "one GPU blocks the driver": (_block_driver, INDEXES),
        "second open is slow, fails or hangs": (_second_open, None),
        "worker is starved of CPU": (_starve, [_DRIVER]),
        "driver is released": (_release, [_DRIVER]),
        "worker is killed": (_kill_worker, None),
        "MIG changes": (_change_mig, None),
        "Xid storm": (_xid_storm, None),
        "clock jumps": (_jump_clock, None),
        "broker freezes": (_freeze_broker, ["broker"]),
        "broker dies": (_kill_broker, ["broker"]),
    }
    HISTORY_KINDS = {  # noqa: RUF012
        "fatal Xid": (_fatal_xid, None),
        "driver is released": (_release, [_DRIVER]),
        "operator clears a GPU": (_clear, INDEXES),
        "exporter restarts": (_restart, None),
        "exporter is killed": (_kill, None),
        "node reboots": (_reboot, None),
    }
    """They come only in the last round, since a restart would hide a leak."""
