"""A real etcd of one member."""

import os
import subprocess

from tests.support.programs import Server, free_port, require
from tests.support.waiting import wait_for


class Etcd(Server):
    """`flags` go to the command. `stop` and `start` it again, and it has the same address and data.

    For TLS, pass `scheme="https"` with `--cert-file` and `--key-file`, and give `etcdctl` its `--cacert`.
    """

    def __init__(self, *flags, scheme="http"):
        self._program = require("etcd")
        super().__init__()
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"{scheme}://{self.address}"
        self._peer_url = f"http://127.0.0.1:{free_port()}"
        self._flags = flags

    def start(self):
        earlier = len(self.log) if self.process else 0
        self.launch(self._program, "--data-dir=data",
                    f"--listen-client-urls={self.url}", f"--advertise-client-urls={self.url}",
                    f"--listen-peer-urls={self._peer_url}", f"--initial-advertise-peer-urls={self._peer_url}",
                    f"--initial-cluster=default={self._peer_url}", *self._flags)  # fmt: skip
        wait_for(lambda: self.assert_running() or "ready to serve client" in self.log[earlier:], "etcd to start")

    def etcdctl(self, *arguments):
        """What the real client prints. It must succeed."""
        command = [require("etcdctl"), f"--endpoints={self.url}", "--dial-timeout=30s", "--command-timeout=30s"]
        done = subprocess.run(
            [*command, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=os.environ | {"ETCDCTL_API": "3"},
        )
        assert done.returncode == 0, done.stderr
        return done.stdout
