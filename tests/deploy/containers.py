"""The real image under podman, in a store of its own, each container with only a loopback of its own."""

import ctypes
import json
import os
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import URLError

from tests.deploy.rendered import output
from tests.support.exporter import Metrics, get
from tests.support.programs import ROOT, TOOLS, Server, missing, require
from tests.support.waiting import wait_for

IMAGE = "localhost/nvgpu-exporter"
_BASE = TOOLS / "python-base.tar"
_CLONE_NEWNET = 0x40000000


class Engine:
    """Podman and Buildah, with a store in `folder`."""

    def __init__(self, folder):
        if os.geteuid() != 0 or not _BASE.exists():
            missing("root, or the stand-in base image,")
        self._store = [f"--root={folder}/store", f"--runroot={folder}/run"]
        # crun cannot use hybrid cgroups, and no systemd need be running.
        self.command = [require("podman"), *self._store, f"--tmpdir={folder}/tmp", f"--runtime={require('runc')}",
                        "--cgroup-manager=cgroupfs", "--events-backend=none"]  # fmt: skip

    def podman(self, *arguments):
        return output(*self.command, *arguments)

    def build(self):
        self.podman("import", _BASE, "localhost/base")
        trusted = ssl.get_default_verify_paths().cafile  # pip's index may be a mirror with a private CA
        output("buildah", *self._store, "bud", "--pull-never", "--isolation=chroot", "--format=docker",
               f"--volume={trusted}:/etc/ssl/certs/ca-certificates.crt:ro", "--build-arg=BASE=localhost/base",
               f"--tag={IMAGE}", ROOT)  # fmt: skip

    def image(self):
        return json.loads(self.podman("image", "inspect", IMAGE))[0]


class Container(Server):
    """A running container. `options` go to `podman run`, and `arguments` to the entry point."""

    def __init__(self, engine, options, arguments):
        super().__init__()
        self._engine, self._options, self._arguments = engine, options, arguments
        self.name = self.folder.name

    def start(self):
        self.launch(*self._engine.command, "run", f"--name={self.name}", "--pull=never", "--network=none",
                    "--no-healthcheck", "--read-only-tmpfs=false", "--ulimit=nofile=1024", "--ulimit=nproc=4096",
                    f"--pidfile={self.folder}/pid", *self._options, IMAGE, *self._arguments)  # fmt: skip
        wait_for(lambda: self.is_ready() or self.assert_running(), "the container to start")
        self.pid = int((self.folder / "pid").read_text())

    def is_ready(self):
        return "listening on" in self.log

    def stop(self):
        status = super().stop()
        self._engine.podman("rm", "--force", "--time=0", self.name)
        return status

    def execute(self, *command):
        return subprocess.run([*self._engine.command, "exec", self.name, *command], capture_output=True, text=True)

    def status(self, pid="1"):
        """The /proc/PID/status of its first process, or of another that has this pid inside it."""
        path = f"/proc/{self.pid}/status" if pid == "1" else f"/proc/{self.pid}/root/proc/{pid}/status"
        lines = Path(path).read_text().splitlines()
        return {name: words.split() for name, _, words in (line.partition(":") for line in lines)}

    def in_network(self, action, *arguments, **options):
        """Calls `action` on a thread that is in the container's network, as is any process that it starts."""

        def enter_and_call():
            with Path(f"/proc/{self.pid}/ns/net").open("rb") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
            return action(*arguments, **options)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(enter_and_call).result()

    def scrape_until(self, condition, address="127.0.0.1:9445"):
        def matching():
            try:
                metrics = Metrics(self.in_network(get, f"http://{address}/metrics").body.decode())
            except URLError:
                return None
            return condition(metrics) and metrics

        return wait_for(matching, "a matching scrape")


class LogCopier(Container):
    """The container that copies the kernel log. `command` takes the place of the entry point."""

    def __init__(self, engine, options, command):
        super().__init__(engine, [*options, f"--entrypoint={json.dumps(command)}"], [])

    def is_ready(self):
        return self.execute("test", "-f", "/run/kernel-log/kmsg").returncode == 0


class SystemdContainer(Container):
    """Boots the base's systemd with no service but its journal. The image has the exporter where the unit wants it."""

    def __init__(self, engine, options):
        emptied = [
            "/etc/systemd/system",
            "/var/lib",  # systemd makes the state folder itself, and cannot move the image's
            *(f"/lib/systemd/system/{name}.target.wants" for name in ("sysinit", "timers")),
        ]
        own = ["--user=0", "--systemd=always", "--cgroupns=private", "--entrypoint=/lib/systemd/systemd"]
        own.append("--image-volume=ignore")
        # SYS_ADMIN is for the service's mount namespace, SYS_PTRACE to enter that, and SYSLOG to hand on to it.
        own += ["--cap-add=SYS_ADMIN,SYS_PTRACE,SYSLOG", *(f"--tmpfs={folder}:notmpcopyup" for folder in emptied)]
        super().__init__(engine, [*own, *options], ["--unit=systemd-journald.service"])

    def is_ready(self):
        return self.execute("systemctl", "is-active", "systemd-journald").returncode == 0

    def stop(self):
        self._engine.podman("rm", "--force", "--time=0", self.name)  # systemd takes SIGTERM as "run yourself again"
        return self.process.wait()
