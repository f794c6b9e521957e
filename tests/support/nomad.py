"""A real Nomad agent with our device plugin, in network and mount namespaces of its own, its probes off."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.exporter import environment
from tests.support.processes import children, is_running
from tests.support.programs import Server, missing, require
from tests.support.waiting import wait_for

PLUGIN = Path(sys.executable).with_name("nvgpu-nomad-plugin")

_CONFIG = """
disable_update_check = true
bind_addr = "127.0.0.1"
log_level = "INFO"
consul {{
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}
client {{
  options = {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }}
}}
plugin "docker" {{
  config {{ endpoint = "unix://{folder}/none.sock" }}
}}
plugin "nvgpu-nomad-plugin" {{
  args = {arguments}
  config {{
    {options}
  }}
}}
"""


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


class Scripted(Server):
    """Its `script` is for `--sim.script`."""

    def __init__(self, changes):
        super().__init__()
        self.script = self.folder / "script.json"
        self.play(*changes)

    def play(self, *changes, **script):
        draft = self.folder / "script.new"
        draft.write_text(json.dumps({"changes": list(changes), **script}))
        draft.replace(self.script)


class Nomad(Scripted):
    """`flags` go to the plugin, and `options` is the HCL inside its `config` block."""

    def __init__(self, *flags, options="", changes=()):
        self._program = require("nomad")
        if os.geteuid() or subprocess.run([require("unshare"), "--net", "--mount", "true"]).returncode:
            missing("the right to make namespaces, in which Nomad runs,", "sudo ./run-tests tests/commands/nomad")
        super().__init__(changes)
        own = {
            name: value for name, value in environment().items() if not name.startswith(("NOMAD", "CONSUL", "VAULT"))
        }
        self._env = own | {"TMPDIR": str(self.folder)}
        (self.folder / "plugins").mkdir()
        (self.folder / "plugins" / PLUGIN.name).symlink_to(PLUGIN)
        arguments = json.dumps([*map(str, flags), "--sim.script", str(self.script)])
        (self.folder / "agent.hcl").write_text(_CONFIG.format(folder=self.folder, arguments=arguments, options=options))

    def launch_agent(self):
        self.launch("unshare", "--net", "--mount", "sh", "-c", f'{require("ip")} link set lo up && exec "$@"', "sh",
                    self._program, "agent", "-dev", "-config=agent.hcl", f"-plugin-dir={self.folder / 'plugins'}",
                    env=self._env)  # fmt: skip

    def start(self):
        self.launch_agent()
        wait_for(lambda: self.assert_running() or "node registration complete" in self.log, "Nomad to register")

    def stop(self):
        """Nomad leaves its tasks, their executors and their log readers running."""
        left = descendants(self.process.pid) if self.process.poll() is None else []
        status = super().stop()
        for pid in filter(is_running, left):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return status

    def cli(self, *arguments, stdin=""):
        """What the real command line prints. It must succeed."""
        self.assert_running()
        command = ["nsenter", f"--target={self.process.pid}", "--net", self._program, *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=self._env, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def get(self, path):
        return json.loads(self.cli("operator", "api", "-X", "GET", path))

    def node(self):
        return json.loads(self.cli("node", "status", "-self", "-json"))

    def groups(self):
        return {group["Name"]: group for group in self.node()["NodeResources"]["Devices"] or []}

    def devices(self):
        return {device["ID"]: device for group in self.groups().values() for device in group["Instances"]}

    def stats(self):
        groups = self.get("/v1/client/stats")["DeviceStats"] or []
        return {name: stats for group in groups for name, stats in group["InstanceStats"].items()}

    def plugin_pid(self):
        for pid in children(self.process.pid):
            with suppress(OSError):
                if PLUGIN.name in Path(f"/proc/{pid}/cmdline").read_text():
                    return pid
        return None
