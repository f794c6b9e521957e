"""What a Slurm node shows of its jobs: the files that a prolog writes, and its step daemons. Any call can block."""

from __future__ import annotations

import logging
import os
import re
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..runtime.errors import UserError
from ..runtime.files import read_text

log = logging.getLogger(__name__)

MAX_FILES = 4096
MAX_FILE_BYTES = 2**14
# dcgm-exporter's names are an index; Jobstats' also a UUID. Ours add the job, so that jobs can share a GPU.
_FILE_NAME = re.compile(r"(?P<device>(?:[0-9]{1,4}|(?:GPU|MIG)-[0-9A-Za-z-]+)(?:\.[0-9]{1,4})?)(?:_[0-9]+)?")
_LINE = re.compile(r"(?P<job>[\w.:+\[\]-]{1,128})(?:\s+(?P<uid>[0-9]{1,10}))?")
_STEP_TITLE = re.compile(rb"slurmstepd: \[(?P<job>\w+)\.(?P<step>\w+)")
_WHOLE_JOB_STEPS = (b"batch", b"extern")


class MappingEntry(NamedTuple):
    """One line of a mapping file: a job was given a device."""

    device_id: str
    """An index or a UUID, and then perhaps a dot and a GPU instance."""
    job: str
    uid: int | None
    written_seconds: float
    """Unix time."""


def read_mapping(folder: Path) -> list[MappingEntry]:
    """Raises UserError unless every file can be read, since a missing job would look like one that has ended."""
    try:
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in islice(entries, MAX_FILES + 1))
        if len(names) > MAX_FILES:
            raise UserError(f"{folder} holds more than {MAX_FILES} files; check that the epilog removes them")
        matches = filter(None, map(_FILE_NAME.fullmatch, names))
        return [entry for name in matches for entry in _read_file(folder / name[0], name["device"])]
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from None


def _read_file(path: Path, device_id: str) -> Iterator[MappingEntry]:
    try:
        status = path.stat()
        text = read_text(path, MAX_FILE_BYTES) if stat.S_ISREG(status.st_mode) else ""
    except (OSError, UserError):
        if path.exists():
            raise
        return  # an epilog has just removed it
    for line in filter(None, map(str.strip, text.split("\n"))):
        if not (match := _LINE.fullmatch(line)):
            log.warning("a line of %s is left out: it should be a job's id, and then perhaps a uid", path)
        elif match["job"] != "0":
            yield MappingEntry(device_id, match["job"], int(match["uid"]) if match["uid"] else None, status.st_mtime)


def running_jobs(procfs: Path) -> dict[str, bool]:
    """The jobs that have a step on this node, and whether one of those steps lasts as long as the job."""
    jobs: dict[str, bool] = {}
    for folder in procfs.glob("[0-9]*"):
        try:
            # The name comes first, because reading the command line of a busy process can block.
            if (folder / "comm").read_bytes() != b"slurmstepd\n":
                continue
            title = _STEP_TITLE.match((folder / "cmdline").read_bytes())
        except OSError:
            continue
        if title:
            job = title["job"].decode()
            jobs[job] = jobs.get(job, False) or title["step"] in _WHOLE_JOB_STEPS
    return jobs
