"""A GPU's processes. Of a command line only the program's name is kept: the rest can hold paths and secrets."""

import re
from xml.etree.ElementTree import Element

from ..machine import SimProcess
from . import layout
from . import values as v
from .tree import find_all, text_of

_KINDS = {"C": "compute", "G": "graphics", "M": "mps"}
_PROCESS = {
    "pid": layout.At("pid|process_id", v.count),
    "memory_bytes": layout.At("used_memory|used_gpu_memory", v.memory_bytes),
    **layout.INSTANCE_IDS,
}
_WINDOWS_PROGRAM = re.compile(r"(?:[A-Za-z]:|\\|\.\.\.)[^\n]*?\.exe(?=[\s\"]|$)", re.IGNORECASE)
_SURE_ARGUMENT = re.compile(r"\s(?:[-/~]|\.\.?/)")


def read_processes(gpu: Element) -> list[SimProcess] | None:
    """None where the report has no list, which is not the same as an empty one."""
    lists = find_all(gpu, v.PROCESS_LIST)
    if not lists or (len(lists[0]) == 0 and text_of(lists[0]) not in ("", "None")):
        return None
    processes = []
    for entry in lists[0].findall("process_info"):
        process: SimProcess = layout.read(entry, _PROCESS) or SimProcess()
        letters = (v.first(entry, "type", v.words) or "C").split("+")  # old drivers list only compute processes
        process["kinds"] = [kind for letter, kind in _KINDS.items() if letter in letters]
        if command := v.first(entry, "process_name|name", program_name):
            process["owner"] = {"command": command}
        if "pid" in process and process["kinds"]:
            processes.append(process)
    return processes


def program_name(command_line: str) -> str | None:
    """None where a space could be inside a directory's name as well as before an argument."""
    if not v.is_value(command_line):
        return None
    command_line = command_line.removeprefix('"')
    if windows := _WINDOWS_PROGRAM.match(command_line):
        return v.words(re.split(r"[\\/]", windows[0])[-1])
    path, *rest = _SURE_ARGUMENT.split(command_line.replace("\\", "/"), maxsplit=1)[0].split(maxsplit=1) or [""]
    directory, _, name = path.rpartition("/")
    may_be_directory = directory and rest and "/" in rest[0] and not directory.endswith("/bin")
    return None if may_be_directory or "=" in name else v.words(name.removesuffix('"'))
