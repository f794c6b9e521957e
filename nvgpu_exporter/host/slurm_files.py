"""What a Slurm node shows of its jobs: the files that a prolog writes, and its step daemons. Any call can block."""

from __future__ import annotations

import logging
import os
import re
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..model import SlurmJob
from ..runtime.errors import UserError
from ..runtime.files import read_text

log = logging.getLogger(__name__)

MAX_FILES = 4096
MAX_FILE_BYTES = 2**14
MAX_DEVICE_LINES = 64
# dcgm-exporter's names are an index; Jobstats' also a UUID. Ours add the job, so that jobs can share a GPU.
_FILE_NAME = re.compile(r"(?P<device>(?:[0-9]{1,4}|(?:GPU|MIG)-[0-9A-Za-z-]+)(?:\.[0-9]{1,4})?)(?:_[0-9]+)?")
_LINE = re.compile(r"(?P<job>[\w.:+\[\]-]{1,128})(?:\s+(?P<uid>[0-9]{1,10}))?(?P<details>(?:\s+[a-z_]+=\S{1,255})*)")
_RATIO = re.compile(r"0\.[0-9]+|1(?:\.0+)?")
_STEP_TITLE = re.compile(rb"slurmstepd: \[(?P<job>\w+)\.(?P<step>\w+)")
# Any user can give a process that title, but only Slurm puts one in this cgroup.
_STEP_DAEMON_CGROUP = re.compile(
    rb"^0::(?:/\.\.|/[^/@]+\.slice)*/[^/]*slurmstepd\.scope/(?P<sluid>s\w+)/step_\w+/slurm$", re.M
)
_WHOLE_JOB_STEPS = ("batch", "extern")


class MappingEntry(NamedTuple):
    """One line of a mapping file: a job was given a device."""

    device_id: str
    """An index or a UUID, and then perhaps a dot and a GPU instance."""
    job: str
    uid: int | None
    written_seconds: float
    """Unix time."""
    share_ratio: float | None = 1.0
    sluid: str = ""
    details: SlurmJob | None = None


def read_mapping(folder: Path, device_ids: Collection[str]) -> list[MappingEntry]:
    """The newest entries of these devices.

    Raises UserError unless their files can be read, since a missing job would look like one that has ended.
    """
    try:
        with os.scandir(folder) as found:
            names = [entry.name for entry in islice(found, MAX_FILES + 1)]
        if len(names) > MAX_FILES:
            raise UserError(f"{folder} holds more than {MAX_FILES} files; check that the epilog removes them")
        files: dict[str, list[tuple[float, str]]] = {}
        for name in filter(None, map(_FILE_NAME.fullmatch, names)):
            if name["device"] in device_ids and (written_seconds := _written_seconds(folder / name[0])) is not None:
                files.setdefault(name["device"], []).append((written_seconds, name[0]))
        return [entry for device_id, own in sorted(files.items()) for entry in _read_device(folder, device_id, own)]
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from None


def _written_seconds(path: Path) -> float | None:
    try:
        status = path.stat()
    except FileNotFoundError:  # an epilog has just removed it
        return None
    return status.st_mtime if stat.S_ISREG(status.st_mode) else None


def _read_device(folder: Path, device_id: str, files: list[tuple[float, str]]) -> list[MappingEntry]:
    """Oldest first. Files and lines past the limit are not read, so that they cost nothing."""
    lines = (
        (folder / name, written_seconds, line)
        for written_seconds, name in sorted(files, reverse=True)
        for line in _last_lines_first(folder / name)
    )
    entries = []
    for path, written_seconds, line in islice(lines, MAX_DEVICE_LINES):
        if not (match := _LINE.fullmatch(line)):
            log.warning("a line of %s is left out: it should be a job's id, and then perhaps a uid", path)
        elif match["job"] != "0":
            entries.append(_entry(device_id, match, written_seconds))
    if next(lines, None):
        message = "%s names more than %d jobs for device %s, and only the newest count; check that the epilog runs"
        log.warning(message, folder, MAX_DEVICE_LINES, device_id)
    return entries[::-1]


def _last_lines_first(path: Path) -> Iterator[str]:
    try:
        text = read_text(path, MAX_FILE_BYTES, errors="replace")
    except (OSError, UserError):
        if path.exists():
            raise
        text = ""  # an epilog has just removed it
    return filter(None, map(str.strip, dict.fromkeys(reversed(text.split("\n")))))


def _entry(device_id: str, line: re.Match[str], written_seconds: float) -> MappingEntry:
    said = dict(word.split("=", 1) for word in line["details"].split())
    details = {key: said[key] for key in ("account", "partition", "array_task") if key in said}
    share = said.get("share", "1")
    return MappingEntry(
        device_id,
        job=line["job"],
        uid=int(line["uid"]) if line["uid"] else None,
        written_seconds=written_seconds,
        share_ratio=float(share) if _RATIO.fullmatch(share) else None,
        sluid=said.get("sluid", ""),
        details=SlurmJob(line["job"], **details) if details else None,
    )


def running_jobs(procfs: Path) -> dict[str, bool]:
    """The jobs that have a step on this node, and whether one of those steps lasts as long as the job."""
    jobs: dict[str, bool] = {}
    for _, job, step in _step_daemons(procfs):
        jobs[job] = jobs.get(job, False) or step in _WHOLE_JOB_STEPS
    return jobs


def find_job_numbers(procfs: Path, sluids: Collection[str]) -> Iterator[tuple[str, str]]:
    """From Slurm 26.05, a job's cgroup has its SLUID. The title of its step daemon still has its number."""
    for folder, job, _ in _step_daemons(procfs):
        with suppress(OSError):
            own = _STEP_DAEMON_CGROUP.search((folder / "cgroup").read_bytes())
            if own and (sluid := own["sluid"].decode()) in sluids:
                yield sluid, job


def _step_daemons(procfs: Path) -> Iterator[tuple[Path, str, str]]:
    """Each one's folder, job and step."""
    for folder in procfs.glob("[0-9]*"):
        try:
            # The name comes first, because reading the command line of a busy process can block.
            if (folder / "comm").read_bytes() != b"slurmstepd\n":
                continue
            title = _STEP_TITLE.match((folder / "cmdline").read_bytes())
        except OSError:
            continue
        if title:
            yield folder, title["job"].decode(), title["step"].decode()
