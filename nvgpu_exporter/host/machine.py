"""Which machine this is, which boot of it, and which programs have a GPU open."""

import math
import re
from contextlib import suppress
from pathlib import Path

_PLACEHOLDER = re.compile(
    r"not (specified|settable|applicable)|to be filled.*|default string|system serial.*|none|0*", re.I
)


def read_boot_id(procfs: Path = Path("/proc")) -> str:
    """Empty where it cannot be read."""
    try:
        with (procfs / "sys/kernel/random/boot_id").open(encoding="ascii", errors="replace") as file:
            return file.read(64).strip()
    except OSError:
        return ""


def read_uptime_seconds(procfs: Path) -> float:
    """Infinite where it cannot be read."""
    try:
        return float((procfs / "uptime").read_bytes().partition(b" ")[0])
    except (OSError, ValueError):
        return math.inf


def read_host_facts(sysfs: Path) -> dict[str, str]:
    """What a vendor or a cloud knows the machine by: `serial`, `instance_id` and `uuid`. Only root may read some."""

    def read(name: str) -> str:
        try:
            with (sysfs / "class/dmi/id" / name).open(encoding="utf-8", errors="replace") as file:
                value = file.read(100).strip()
        except OSError:
            return ""
        return "" if _PLACEHOLDER.fullmatch(value) else value

    tag = read("board_asset_tag")  # EC2 puts the instance's id there
    facts = {"serial": read("product_serial"), "instance_id": tag * tag.startswith("i-"), "uuid": read("product_uuid")}
    return {name: value for name, value in facts.items() if value}


def programs_using(procfs: Path, minor_number: int | None) -> list[str]:
    """Such as `nvidia-persiste (pid 812)`, for each process that has this GPU's device open, as far as we may look."""
    found = []
    for process in sorted(procfs.glob("[0-9]*"), key=lambda path: int(path.name)):
        with suppress(OSError):
            if any(_target(link) == f"/dev/nvidia{minor_number}" for link in (process / "fd").iterdir()):
                found.append(f"{(process / 'comm').read_text(errors='replace').strip()} (pid {process.name})")
    return found


def _target(link: Path) -> str:
    with suppress(OSError):
        return str(link.readlink())
    return ""
