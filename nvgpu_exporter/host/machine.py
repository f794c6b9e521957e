"""Which machine this is, and which boot of it."""

from pathlib import Path


def read_boot_id(procfs: Path = Path("/proc")) -> str:
    """Empty where it cannot be read."""
    try:
        with (procfs / "sys/kernel/random/boot_id").open(encoding="ascii", errors="replace") as file:
            return file.read(64).strip()
    except OSError:
        return ""
