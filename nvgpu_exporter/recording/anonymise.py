"""Replaces what identifies a machine or a person. The same original always gets the same stand-in."""

from __future__ import annotations

import re
import uuid
from collections import defaultdict
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

from ..model.raw import Owner, RawGpu
from .format import Calls
from .nvidia_smi import NO_VALUE, TAGS
from .shapes import NOT_SUPPORTED, SIZE_ONLY, function_of, lists_pids

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_FIRST_PID, _MAX_PID, _FIRST_SERIAL = 3_000_000, 2**22, 9_900_000_000_000
_SECRET_FUNCTION = re.compile(r"UUID|Serial|Pdi|Hostname|PlatformInfo|Process|Pid|Accounting(?!Mode|Buffer)|Vgpu")
_SECRET_TAG = re.compile(r"uuid|guid|serial|pdi|host_?(name|id)|user|(^|_)vm_|pid", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"-?[\d.]+ [A-Za-z%/()]{1,8}|P?\d{1,4}x?|Yes|No|None|(Not )?Active|Enabled|Disabled")


class Anonymiser:
    """Holds the stand-ins of one recording. None is worked out from its original, so none can be turned back."""

    def __init__(self) -> None:
        self._stand_ins: dict[str, dict[object, Any]] = defaultdict(dict)

    def _stand_in(self, kind: str, original: object, make: Callable[[int], Any]) -> Any:
        known = self._stand_ins[kind]
        return known.setdefault(original, make(len(known) + 1))

    def uuid(self, text: str) -> str:
        """`GPU-` or `MIG-` stays, and so do the instance numbers that old drivers put after a MIG device's UUID."""
        found = _UUID.search(text)
        new = str(self._stand_in("uuid", found[0].lower() if found else text, lambda _: uuid.uuid4()))
        prefix, instances = re.match(r"(?:GPU-|MIG-)*", text), re.search(r"(?:/\d{1,3})*$", text)
        return text and f"{prefix and prefix[0]}{new}{instances and instances[0]}"

    def serial(self, text: str) -> str:
        return text and str(self._stand_in("serial", text, _FIRST_SERIAL.__add__))

    def pid(self, pid: int) -> int:
        return int(self._stand_in("pid", pid, _FIRST_PID.__add__))

    def label(self, label: str, text: str) -> str:
        """Such as `user-1`."""
        return str(self._stand_in(label, text, str if label == "slurm_job" else f"{label}-{{}}".format))

    def owner(self, owner: Owner) -> dict[str, str]:
        labels = owner._asdict().items()
        return {label: self.label(label, text) for label, text in labels if text and isinstance(text, str)}

    def gpu(self, gpu: RawGpu) -> RawGpu:
        """Only in those parts that `verdict.values_of` keeps."""
        return gpu._replace(
            uuid=self.uuid(gpu.uuid),
            info={key: self.serial(text) if key == "serial" else text for key, text in (gpu.info or {}).items()},
            processes=gpu.processes and tuple(each._replace(pid=self.pid(each.pid)) for each in gpu.processes),
        )

    def calls(self, calls: Calls) -> Calls:
        """A call that may identify somebody, and that has no rule here, loses its arguments and its answers."""
        anonymised: Calls = {}
        for key, answers in calls.items():
            function = function_of(key)
            if lists_pids(key):
                answers = [answer._replace(values=self._records(function, answer.values)) for answer in answers]
            elif rule := {"nvmlDeviceGetUUID": self.uuid, "nvmlDeviceGetSerial": self.serial}.get(function):
                answers = [answer._replace(values=[rule(text) for text in answer.values]) for answer in answers]
            elif _SECRET_FUNCTION.search(function) and not key.endswith(SIZE_ONLY):
                key, answers = f"{function}()", [answer._replace(code=NOT_SUPPORTED, values=[]) for answer in answers]
            anonymised[key] = answers
        return anonymised

    def _records(self, function: str, records: list[list[int]]) -> list[list[int]]:
        """Some drivers write longer records than nvml.h has. Any number after the first record may then be a pid."""
        if "RunningProcesses" in function and not all(0 < record[0] <= _MAX_PID for record in records):
            return [[0] * len(record) for record in records]
        return [[pid and self.pid(pid), *rest] for pid, *rest in records]

    def report(self, report: ElementTree.Element, owners: dict[int, Owner]) -> str:
        """nvidia-smi's XML. Newer drivers add fields, so a text stays only if we need it or it is plainly harmless."""
        for parent in report.iter():
            pid = (parent.findtext("pid") or "").strip()
            owner = owners.get(int(pid)) if pid.isdecimal() else None
            for element in parent:
                text = (element.text or "").strip()
                if element.tag == "process_name":
                    text = self.label("command", (owner and owner.command) or text)
                elif text and not NO_VALUE.fullmatch(text):
                    text = self._text(element.tag, text)
                element.text = text
        for element in report.iter():
            element.tail, element.attrib = None, {}
        report.text = None
        return ElementTree.tostring(report, encoding="unicode")

    def _text(self, tag: str, text: str) -> str:
        if tag == "uuid":
            return self.uuid(text)
        if tag == "serial":
            return self.serial(text)
        if tag == "pid" and text.isdecimal():
            return str(self.pid(int(text)))
        is_harmless = _PLAIN_VALUE.fullmatch(text) and not _SECRET_TAG.search(tag)
        return text if tag in TAGS or is_harmless else "removed"
