"""Restarts, kills and reboots, and the Xids that the exporter must remember through them."""

import itertools
import os
import signal
import time
from collections import Counter
from contextlib import suppress

from nvgpu_exporter.health.reports import xid_counts
from nvgpu_exporter.state.folder import StateFolder
from tests.support.exporter import run
from tests.support.processes import children, is_running
from tests.support.simulator import GPUS, UUIDS
from tests.support.waiting import wait_for

CLEARED_BY = {48: {"reload", "reboot"}, 79: {"reboot"}, 142: set()}
"""The fatal Xids that the storm logs, and what clears each, apart from the command `clear`."""


class Host:
    """What outlives an exporter: the state folder, the boot id and the kernel log.

    It also keeps its own account of which Xids must stand, with which every answer is compared.
    """

    def __init__(self, folder, random, save_seconds):
        self._random, self._save_seconds = random, save_seconds
        self._state, self._log = folder / "state", folder / "kmsg"
        self._boot_id = folder / "proc/sys/kernel/random/boot_id"
        self._boot_id.parent.mkdir(parents=True)
        self.flags = (f"--state.dir={self._state}", f"--kernel-log.path={self._log}", f"--path.procfs={folder}/proc")
        self.exporter = None
        self.standing = set()
        """(GPU, Xid) for each Xid that nothing has cleared."""
        self.logged = Counter()
        """How often each (GPU, Xid) has been logged in this boot."""
        self.cleared_gpus = []
        """A GPU is added each time that a reboot or `clear` withdraws its problems."""
        self.starts = self._boots = 0
        self.seconds_to_disk = []
        self._boot()

    def log_fatal_xid(self, gpu):
        """Returns once the Xid is on disk."""
        began = time.monotonic()
        self._log_xid(gpu)
        while not self._is_saved(gpu):
            assert time.monotonic() < began + 60, "the Xid was never saved"
            time.sleep(0.01)
        self.seconds_to_disk.append(time.monotonic() - began)

    def release(self):
        """Returns once the exporter has taken the signal."""

        def last_release():
            return [event["id"] for event in self._history()["events"] if event["kind"] == "release"][-1:]

        before = last_release()
        self.exporter.process.send_signal(signal.SIGUSR1)
        wait_for(lambda: last_release() != before, "the release to be recorded")
        if self._random.random() < 0.5:  # a release alone clears nothing
            self._reload_driver()

    def _reload_driver(self):
        self._write("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  590.48.01")
        self._end_xids("reload")

        def has_cured():
            return all(problem["reason"] != "xid_48" for gpu in self._history()["gpus"] for problem in gpu["problems"])

        wait_for(has_cured, "the reload to be seen")

    def clear(self, gpu):
        """Not of a GPU that is absent: that would tell the exporter to forget it, and its Xid counts with it."""
        (known,) = (each for each in self._history()["gpus"] if each["uuid"] == UUIDS[gpu])
        if {"gone", "missing"}.isdisjoint(problem["reason"] for problem in known["problems"]):
            done = run("clear", UUIDS[gpu], f"--state.dir={self._state}")
            assert done.returncode == 0, done.stderr
            self.standing = {(other, code) for other, code in self.standing if other != gpu}
            self.cleared_gpus.append(gpu)

    def restart(self, gpu):
        """An Xid comes while the exporter is away."""
        assert self._stop(signal.SIGTERM) == 0, self.exporter.log[-2000:]
        self._log_xid(gpu)
        self._start()

    def kill(self, gpu):
        """An Xid comes just before, so the exporter may have read it, saved it, or neither."""
        time.sleep(self._save_seconds)
        self._log_xid(gpu)
        time.sleep(self._random.uniform(0, 0.6))
        self._stop(signal.SIGKILL)
        self._start()

    def reboot(self):
        time.sleep(self._save_seconds)
        self._stop(signal.SIGKILL)
        self._boot()
        self._start()

    def _boot(self):
        self._boots += 1
        self._boot_id.write_text(f"boot-{self._boots}\n")
        self._log.write_text("")
        self._sequence = itertools.count()
        self.logged.clear()
        self._end_xids("reboot")
        self.cleared_gpus += range(len(GPUS))

    def _end_xids(self, cause):
        self.standing = {(gpu, code) for gpu, code in self.standing if cause not in CLEARED_BY[code]}

    def _stop(self, number):
        workers = children(self.exporter.process.pid)
        self.exporter.process.send_signal(number)
        status = self.exporter.process.wait(60)
        signal_all(workers, signal.SIGCONT)  # one that the storm has stopped cannot see that its parent is gone
        wait_for(lambda: not any(map(is_running, workers)), "the workers to end with their exporter")
        return status

    def _start(self):
        self.starts += 1
        self.exporter.start()
        wait_for(lambda: self.exporter.log.count("listening on") > self.starts, "the exporter to listen again")

    def _write(self, message):
        with self._log.open("a") as log:
            log.write(f"4,{next(self._sequence)},{time.monotonic() * 1e6:.0f},-;{message}\n")

    def _log_xid(self, gpu):
        code, address = self._random.choice([48, 48, 48, 79, 79, 142]), GPUS[gpu]["pci_bus_id"][4:-2]
        self._write(f"NVRM: Xid (PCI:{address}): {code}, pid=1")
        self.logged[gpu, code] += 1
        self.standing.add((gpu, code))

    def _history(self):
        return self.exporter.get("/api/v1/events").json()

    def _is_saved(self, gpu):
        record = StateFolder(self._state).load(f"boot-{self._boots}").gpus[UUIDS[gpu]]
        counts = {xid.code: xid.count for xid in xid_counts(record.reports)}
        return all(counts.get(code, 0) >= times for (other, code), times in self.logged.items() if other == gpu)


def signal_all(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
