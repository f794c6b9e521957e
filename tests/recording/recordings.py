"""Makes recordings with the real command, and reads them back through the real supervisor."""

import os
import time
from contextlib import closing, contextmanager

from nvgpu_exporter.catalogue import GROUPS
from nvgpu_exporter.isolation.supervisor import Supervisor
from nvgpu_exporter.model.messages import Setup
from nvgpu_exporter.recording.format import load_recording
from nvgpu_exporter.recording.replay import Replay
from tests.support.exporter import run


def record(folder, *flags, env=None, nvidia_smi=None, seconds=0.3):
    """The recording, which is also in `folder / "out.json"`. `nvidia_smi` is a shell script that stands in for it."""
    if nvidia_smi:
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\nPATH={os.environ['PATH']}\n{nvidia_smi}\n")
        (folder / "nvidia-smi").chmod(0o755)
    env = {"PATH": str(folder)} | (env or {})
    result = run("record", "--output", folder / "out.json", "--seconds", seconds, *flags, env=env)
    assert result.returncode == 0, result.stderr
    recording = load_recording(folder / "out.json")
    assert result.stdout.startswith("\n".join(recording.verdict))
    return recording


def findings(recording, title):
    section = next(part for part in "\n".join(recording.verdict).split("\n\n") if part.startswith(title))
    return [line.strip() for line in section.splitlines()[1:]]


@contextmanager
def reading(recording, timeout_seconds=3, on_xid=lambda event: None, groups=frozenset(GROUPS), **options):
    """Gives a function that makes one read of the replay."""
    replay = Replay(recording, time.monotonic(), **options)
    supervisor = Supervisor(lambda: Setup(groups, timeout_seconds, replay), timeout_seconds, on_xid)
    with closing(supervisor):
        yield lambda: supervisor.read(time.monotonic() + timeout_seconds)
