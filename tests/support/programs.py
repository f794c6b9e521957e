"""Finding and running the real programs that tests use."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nvgpu-exporter"
CAPTURES = Path(os.environ.get("NVIDIA_SMI_REPORTS") or ROOT.parent / "shared" / "captures").absolute()
"""Saved `nvidia-smi -q` reports of real, healthy machines with one GPU each. A clone has none."""
NO_CAPTURES = "no saved nvidia-smi report; set NVIDIA_SMI_REPORTS to a folder of your own"
REAL_REPORTS = [
    pytest.param(path, id=path.name) for path in sorted(CAPTURES.glob("*")) if path.suffix in (".xml", ".txt")
] or [pytest.param(None, marks=pytest.mark.skip(reason=NO_CAPTURES))]


def missing(what, install_line="sudo .ci/install"):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing; install it with: {install_line}")


def require(program):
    path = shutil.which(program, path=f"{TOOLS / 'conda' / 'bin'}{os.pathsep}{os.environ['PATH']}")
    return path or missing(program)


def free_port():
    """A port below the range that the kernel gives to clients, claimed against other test processes."""
    for port in range(20000 + os.getpid() % 100 * 100, 32000):
        claim = socket.socket(socket.AF_UNIX)
        with socket.socket() as probe:
            try:
                claim.bind(f"\0nvgpu-test-port-{port}")
                probe.bind(("127.0.0.1", port))
            except OSError:
                claim.close()
                continue
        claim.detach()  # held until this process ends
        return port
    raise AssertionError("no free port")


class Server:
    """A program with its own folder and log. Subclasses call `launch`; leaving the `with` block stops it."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="nvgpu-test-"))
        self.process = None

    def launch(self, *command, env=None):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd=self.folder
            )

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def assert_running(self):
        assert self.process.poll() is None, f"exited with {self.process.returncode}:\n{self.log}"

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.stop()
            print(f"--- {type(self).__name__} log\n{self.log[-4000:]}")  # pytest shows it on failure
        shutil.rmtree(self.folder, ignore_errors=True)
