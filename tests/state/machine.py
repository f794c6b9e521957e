"""A demo node whose state folder, boot id and kernel log outlive its exporters."""

import itertools
import json
import time

from nvgpu_exporter import Monitor
from nvgpu_exporter.model import DriverState
from tests.support.simulator import DEMO, GPUS, NODE
from tests.support.waiting import wait_for


class Machine:
    """The files of one such node, and the ways to start an exporter on them."""

    def __init__(self, folder):
        self.folder, self.state, self.log = folder, folder / "state", folder / "kmsg"
        self._boot_id = folder / "proc/sys/kernel/random/boot_id"
        self._boot_id.parent.mkdir(parents=True)
        self._boots = itertools.count(1)
        self.reboot()
        self.flags = (*DEMO, "--read-timeout=60s", f"--state.dir={self.state}", f"--path.procfs={folder}/proc",
                      f"--kernel-log.path={self.log}")  # fmt: skip

    def reboot(self):
        self._boot_id.write_text(f"boot-{next(self._boots)}\n")
        self._sequence = itertools.count()
        self.log.write_text("")

    def log_xid(self, index, code, age_seconds=0):
        address = GPUS[index]["pci_bus_id"][4:-2].lower()
        stamp = f"4,{next(self._sequence)},{int((time.monotonic() - age_seconds) * 1e6)},-"
        with self.log.open("a") as log:
            log.write(f"{stamp};NVRM: Xid (PCI:{address}): {code}, pid=4711, name=secret,job, Ch 00000008\n")

    def monitor(self, **settings):
        own = {"state_dir": self.state, "path_procfs": self.folder / "proc", "kernel_log_path": self.log}
        return Monitor(demo=True, node_name=NODE, read_timeout=60, **own | settings)

    def on_disk(self):
        """The saved problems, by the GPU's index."""
        try:
            gpus = json.loads((self.state / "history.json").read_text())["gpus"]
        except FileNotFoundError:
            return None
        problems = {gpu["identity"]["index"]: [each["problem"] for each in gpu["problems"]] for gpu in gpus.values()}
        reasons = {index: [each["reason"] for each in own if each["health"] != "ok"] for index, own in problems.items()}
        return {index: own for index, own in reasons.items() if own}


def sick(monitor):
    """The reasons of each GPU that is not ok, by index, once the driver is up."""
    snapshot = wait_for(lambda: (read := monitor.snapshot()).driver.state is DriverState.UP and read)
    verdicts = {gpu.index: gpu.verdict for gpu in snapshot.gpus if gpu.verdict and gpu.verdict.health}
    return {index: [each.reason for each in verdict.problems if each.health] for index, verdict in verdicts.items()}
