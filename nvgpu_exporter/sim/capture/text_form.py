"""The output of `nvidia-smi -q`: `Name : value` lines, nested by their indentation."""

import re
from xml.etree.ElementTree import Element, SubElement

from .tree import BadReport, find_all, text_of
from .values import DRIVER_VERSION, PROCESS_LIST, count, first, snake_case

_HEADING = re.compile(r"GPU ([0-9A-Fa-f]{1,8}(?::[0-9A-Fa-f]{1,2}){2}(?:\.[0-9A-Fa-f])?)")
_BLANKED_HEADING = re.compile(r"GPU (\S+)")
_CUT_HEADING = re.compile(r"G|GP|GPU(?: [0-9A-Fa-f:.]*)?")
_PROCESS_END = "used_gpu_memory"
_WHOLE_PROCESS_MEMORY = re.compile(r"\d+ Mi?B|N/A|\D{8,}")
_WHOLE_FIELD = re.compile(
    r"[^:]*: +(?:-?[0-9.]+ ?(?:%|C|W|MHz|MiB|mV|us)|N/A|None|Not Found|(?:Not )?Active|Default)\s*"
)
_FENCES = ("```", "~~~")
_CAPABILITIES_SINCE_DRIVER = 560


def parse_text(text: str, unopened_gpus: int) -> Element:
    """The first report in the text. Lines above and below it are ignored."""
    report = Element("nvidia_smi_log")
    open_sections: list[tuple[int, Element]] = []
    addresses: list[str] = []
    in_command_line = False
    attached = end = 0
    lines = text.rstrip(" \t").removesuffix("\n").split("\n")
    for row, line in enumerate(lines):
        content, indent = line.strip(), _indent(line)
        name, _, value = content.partition(":")
        name = snake_case(name)
        if not content or (in_command_line and name != _PROCESS_END):
            continue  # a command line can span lines, and they can look like anything
        is_field = bool(open_sections) and indent > open_sections[0][0]
        is_gpu_due = not is_field and len(addresses) + unopened_gpus < attached
        if heading := _HEADING.fullmatch(content) or (is_gpu_due and _BLANKED_HEADING.fullmatch(content)):
            if heading[1] in addresses and not is_gpu_due:
                break  # a second report, pasted without its head
            addresses.append(heading[1])
            open_sections, end = [(indent, SubElement(report, "gpu", id=heading[1]))], row + 1
        elif not addresses:
            if name == "nvsmi_log":
                report.clear()  # a bug report's own "CUDA version:" is often the toolkit's
            elif name == "attached_gpus":
                attached = count(value.strip()) or 0
            SubElement(report, name).text = value
        elif name in ("nvsmi_log", "attached_gpus"):
            break
        elif is_field:
            while open_sections[-1][0] >= indent:
                open_sections.pop()
            parent = open_sections[-1][1]
            field = SubElement(parent, name)
            field.text = value
            open_sections.append((indent, field))
            in_command_line, end = (parent.tag, name) == ("process_id", "name"), row + 1
        elif open_sections and name == "product_name":
            raise BadReport("has lost its indentation, which tells one 'Total' from another")
        else:
            open_sections = []
    if addresses and _CUT_HEADING.fullmatch(lines[-1].strip()):
        raise BadReport("is cut short in a GPU's heading")
    for gpu in report.findall("gpu"):
        _check_whole(gpu)
    if addresses and (end == len(lines) or lines[end].strip()):
        _check_unclosed_end(report, attached - unopened_gpus, lines[end - 1 : end + 2])
    for processes in find_all(report, f"gpu/{PROCESS_LIST}"):
        _group_processes(processes)
    return report


def _indent(line: str) -> int:
    return len(line[: len(line) - len(line.lstrip())].expandtabs(4))


def _check_whole(gpu: Element) -> None:
    """A full report starts each GPU with its name, and gives nothing that we read after its processes."""
    lists = find_all(gpu, PROCESS_LIST)
    if lists and len(lists[0]):
        memory = lists[0][-1].findtext(_PROCESS_END, "").strip()
        whole = bool(_WHOLE_PROCESS_MEMORY.fullmatch(memory))
    elif lists:
        whole = len(text_of(lists[0])) >= len("N/A")
    else:
        whole = len(gpu) > 0 and gpu.find("product_name") is None
    if not whole:
        raise BadReport(f"is cut short: GPU {gpu.get('id')} stops before the end of its 'Processes' section")


def _check_unclosed_end(report: Element, expected_gpus: int, last_lines: list[str]) -> None:
    """nvidia-smi closes each GPU with an empty line. A paste can lose that, so look for other signs of the end."""
    gpus = report.findall("gpu")
    last = gpus[-1]
    last_field, *below = last_lines
    is_fenced = bool(below) and below[0].strip() in _FENCES
    is_excerpt = last.find("product_name") is None
    branch = int((first(report, *DRIVER_VERSION) or "0").partition(".")[0])
    if len(gpus) < expected_gpus and not is_fenced:
        sign = f"it lists {len(gpus)} of {expected_gpus} GPUs"
    elif is_excerpt and not _WHOLE_FIELD.fullmatch(last_field) and not (is_fenced and ":" in last_field):
        sign = "it has only some sections"
    elif is_excerpt and not is_fenced and any(_indent(line) > _indent(below[0]) for line in below[1:] if line.strip()):
        sign = "it has a gap"
    elif (
        last[-1].tag == "processes"
        and len(last[-1])
        and (not is_fenced if is_excerpt else branch >= _CAPABILITIES_SINCE_DRIVER)
    ):
        sign = "it stops in a list of processes"
    else:
        return
    raise BadReport(f"is cut short: {sign}, and lacks the empty line with which nvidia-smi ends")


def _group_processes(processes: Element) -> None:
    """Nest the list as XML does. In text, the instance ids come before the `Process ID`, and the rest under it."""
    grouped = []
    fields: list[Element] = []
    for field in processes:
        fields.append(field)
        if field.tag == "process_id":
            grouped.append(Element("process_info"))
            grouped[-1].extend([*fields, *field])
            fields = []
    processes[:] = grouped
