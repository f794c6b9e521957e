"""The kernel's own /proc, in namespaces made for the test."""

import json
import subprocess
import sys

import pytest

from tests.support.programs import ROOT, missing, require

PRELUDE = """
import json, logging, subprocess, sys, time
from pathlib import Path
from nvgpu_exporter.host.owners import HostOwners
from nvgpu_exporter.host import pid_namespace
from nvgpu_exporter.host import timeouts
from tests.host.host_files import lookup
logging.basicConfig()
timeouts.SOURCE_TIMEOUT_SECONDS = 60
owners = HostOwners(Path("/proc"), Path(sys.argv[1]))
def show(pid, **options):
    facts = lookup(owners, pid, **options)
    print(json.dumps([[owner.command for owner in facts.owners.values()], facts.sources["processes"]]))
"""
AS_IF_ON_THE_HOST = "pid_namespace.shows_host_pids = lambda _: True\n"


@pytest.fixture
def in_pid_namespace(tmp_path):
    unshare = [require("unshare"), "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, "true"]).returncode:
        missing("permission to make user namespaces", "sysctl kernel.unprivileged_userns_clone=1")

    def run(script, *wrapper):
        command = [*unshare, *wrapper, sys.executable, "-c", PRELUDE + script, tmp_path]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    return run


def test_in_a_container_a_local_process_with_the_same_number_is_not_read(in_pid_namespace):
    shown, log = in_pid_namespace("show(1)")
    assert shown == [[[], False]]
    assert "--pid=host" in log


def test_in_a_container_a_current_drivers_local_pid_is_named_and_the_rest_is_unknown(in_pid_namespace):
    name = 'Path("/proc/self/comm").write_text("trainer")\n'
    shown, log = in_pid_namespace(name + 'show(1, driver_version="580.65.06")')
    assert shown == [[["trainer"], False]]
    assert "--pid=host" in log


def test_the_kernel_reuses_a_pid_between_two_reads(in_pid_namespace):
    script = """
for program in ("cat", "tee"):
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(499))
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as child:
        assert child.pid == 500
        child.stdin.write(b"x"), child.stdout.read(1)
        show(500), show(500)
"""
    shown, _ = in_pid_namespace(AS_IF_ON_THE_HOST + script)
    assert shown == [[["cat"], True]] * 2 + [[["tee"], True]] * 2


def test_hidepid_is_named_at_the_first_read(in_pid_namespace):
    # The shell stays as pid 1, with capabilities that the exporter lacks, which hides it.
    hide = 'mount -t proc -o hidepid=ptraceable proc /proc && setpriv --bounding-set=-all "$@"; exit $?'
    shown, log = in_pid_namespace(AS_IF_ON_THE_HOST + "show(1)", "sh", "-c", hide, "sh")
    assert shown == [[[], False]]
    assert "hidepid" in log
