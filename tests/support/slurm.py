"""A real Slurm of one node, with its own folders, network and munge key."""

import os
import secrets
import subprocess

from tests.support.programs import Server, missing, require
from tests.support.waiting import wait_for

NODE = "node1"
_CONFIGURATION = """\
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 CPUs=8 {node_options}
PartitionName=all Nodes={node} Default=YES
"""
# Slurm 22.05 listens on every address, so it gets a network of its own. There it resolves no name unless some
# address other than 127.0.0.1 exists.
_SET_UP = 'hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"'
_NEW_NAMESPACES = ("unshare", "--net", "--uts", "sh", "-c", _SET_UP, "sh")


class Slurm(Server):
    """`lines` go into slurm.conf, `node_options` onto its node's line, and `gres` into gres.conf. It needs root.

    `{folder}` in any of them stands for `self.folder`, which exists before the start. A server that Slurm's
    scripts should reach must be in its network: put `self.enter` before that command.
    """

    def __init__(self, *lines, node_options="", gres="", slurmd_options=("-N", NODE)):
        self._programs = {name: require(name) for name in ("munged", "slurmctld", "slurmd")}
        if os.geteuid() != 0:
            missing("root, which slurmd needs,", "sudo ./run-tests")
        super().__init__()
        self._slurmd_options = slurmd_options
        self.folder.chmod(0o755)
        base = _CONFIGURATION.format(folder=self.folder, node=NODE, node_options=node_options)
        for name, text in (("slurm.conf", base + "\n".join(lines)), ("gres.conf", gres)):
            (self.folder / name).write_text(text.replace("{folder}", str(self.folder)) + "\n")
        self.environment = os.environ | {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self.enter = _NEW_NAMESPACES
        self._daemons = []

    def start(self):
        key, socket = self.folder / "munge.key", self.folder / "munge.sock"
        key.touch(0o600)
        key.write_bytes(secrets.token_bytes(128))
        for name in ("state", "spool"):
            (self.folder / name).mkdir()
        self._launch("munged", "--foreground", "--force", f"--key-file={key}", f"--socket={socket}",
                     f"--pid-file={self.folder}/munged.pid", f"--seed-file={self.folder}/munged.seed")  # fmt: skip
        wait_for(lambda: self.assert_running() or socket.exists(), "munged to start")
        self.enter = ("nsenter", f"--target={self.process.pid}", "--net", "--uts")
        self._launch("slurmctld", "-D")
        wait_for(lambda: self.assert_running() or "Running as primary controller" in self.log, "slurmctld to start")
        self._launch("slurmd", "-D", *self._slurmd_options)
        wait_for(
            lambda: self.assert_running() or self.node_state().replace("unknown", "").strip("*\n"), "slurmd to register"
        )

    def _launch(self, name, *arguments):
        self.launch(*self.enter, self._programs[name], *arguments, env=self.environment)
        self._daemons.append(self.process)

    def run(self, program, *arguments):
        """What a client such as `sinfo` or `scontrol` prints. It must succeed."""
        done = subprocess.run(
            [*self.enter, require(program), *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=self.environment,
            cwd=self.folder,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def node_state(self):
        """Such as `idle`, `mixed` or `drained`."""
        return self.run("sinfo", "--noheader", "--format=%T")

    def node_reason(self):
        return self.run("sinfo", "--noheader", "--format=%E")

    def submit(self, script, *options):
        """The job's number. Its output goes to `slurm-<number>.out` in the folder."""
        return self.run("sbatch", "--parsable", *options, "--wrap", script)

    def jobs(self):
        """The state of each job that has not finished, by its number."""
        return dict(line.split() for line in self.run("squeue", "--noheader", "--format=%i %T").splitlines())

    def cancel_jobs(self):
        if jobs := self.jobs():
            self.run("scancel", *jobs)
            wait_for(lambda: not self.jobs(), "the jobs to end")

    def stop(self):
        try:
            if len(self._daemons) == 3 and all(daemon.poll() is None for daemon in self._daemons):
                self.cancel_jobs()  # a job's processes would outlive slurmd
        finally:
            while self._daemons:
                self.process = self._daemons.pop()
                super().stop()
