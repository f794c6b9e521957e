"""The file that holds a recording: JSON, with one line for each call."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..runtime.errors import UserError
from ..runtime.files import read_text
from ..runtime.logs import printable

FORMAT, VERSION = "nvgpu-exporter recording", 1
MAX_BYTES = 16 * 2**20
_MAX_MICROSECONDS = 86_400 * 10**6

Values = dict[str, float | str]
"""What is known of one GPU, by reading key or by a name such as `vbios_version`."""


class RecordedAnswer(NamedTuple):
    """What one call gave, once."""

    at_milliseconds: int
    """When the call began, counted from the start of the recording."""
    microseconds: int
    code: int | Literal["hang", "crash"]
    """NVML's return code, or why the call never returned."""
    values: list[Any]
    """What the call wrote to its arguments. `shapes.py` says in which form."""


Calls = dict[str, list[RecordedAnswer]]
"""By key, such as `nvmlDeviceGetClockInfo(gpu0, 1)` or `field(gpu0, 83, 0)`. The answers are in order of time."""


@dataclass(frozen=True)
class Recording:
    """A recording, with its identifiers already replaced."""

    about: dict[str, str]
    """The versions of the programs, and the `source` of the answers: `nvml`, `demo` or `replay`."""
    calls: Calls
    """The calls of the exporter's own reads."""
    survey: Calls = field(default_factory=dict)
    """The calls of `survey.py`. A replay uses them where `calls` has no answer."""
    owners: dict[int, dict[str, str]] = field(default_factory=dict)
    """By pid."""
    last_read: dict[int, Values] = field(default_factory=dict)
    """What the exporter made of the last answers, by index, for each GPU that it could read."""
    nvidia_smi: list[str] = field(default_factory=list)
    """The XML from before and after the reads, or nothing."""
    verdict: list[str] = field(default_factory=list)
    """The lines that `record` printed."""


def encode(recording: Recording) -> bytes:
    """Where the file would be too large, the older half of each call's answers is dropped until it fits."""
    while len(data := ",\n".join(_members(recording)).join(("{", "}\n")).encode()) > MAX_BYTES:
        if all(len(answers) == 1 for answers in recording.calls.values()):
            raise UserError(f"even one read of this machine is larger than the limit of {MAX_BYTES >> 20} MiB")
        calls = {key: answers[len(answers) // 2 :] for key, answers in recording.calls.items()}
        recording = replace(recording, calls=calls)
    return data


def _members(recording: Recording) -> Iterator[str]:
    def compact(value: object) -> str:
        return json.dumps(value, separators=(",", ":"))

    yield f'"format": "{FORMAT}", "version": {VERSION}'
    for member in sorted(fields(recording), key=lambda each: each.name not in ("about", "verdict")):
        value = getattr(recording, member.name)
        if isinstance(value, dict):
            lines, brackets = [f"{compact(str(key))}: {compact(item)}" for key, item in value.items()], "{}"
        else:
            lines, brackets = [compact(item) for item in value], "[]"
        yield f'"{member.name}": {brackets[0]}\n' + ",\n".join(lines) + f"\n{brackets[1]}"


def is_recording(path: Path) -> bool:
    """Whether the file starts as JSON does, in any encoding. A pipe is left unread."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(256).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")
    except OSError:
        return False


def load_recording(path: Path) -> Recording:
    """Raises UserError unless the file holds a whole recording of a version that we know."""
    from pydantic import TypeAdapter, ValidationError  # a worker imports this module, and has no use for pydantic

    def refusal(problem: str) -> UserError:
        return UserError(f"{path} {printable(problem)}; make a new one with: nvgpu-exporter record --output FILE")

    try:
        document = json.loads(read_text(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise refusal(f"is cut short, or is not JSON ({error})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise refusal("is JSON, but not a recording")
    if document.get("version") != VERSION:
        version = printable(str(document.get("version"))[:20])
        raise UserError(f"{path} has format version {version}, and this release reads {VERSION}; upgrade the exporter")
    try:
        recording = TypeAdapter(Recording).validate_python(document)
    except ValidationError as error:
        first = error.errors(include_input=False, include_url=False)[0]
        raise refusal(f"is damaged at {'/'.join(map(str, first['loc']))[:200]} ({first['msg']})") from None
    for key, answers in (*recording.calls.items(), *recording.survey.items()):
        starts = [answer.at_milliseconds for answer in answers]
        times = [*starts, *(answer.microseconds for answer in answers)]
        if not answers or starts != sorted(starts) or min(times) < 0 or max(times) > _MAX_MICROSECONDS:
            raise refusal(f"is damaged at {key[:200]} (its times are missing, out of order or impossible)")
    return recording
