"""Names the owners that a fault hit, in the same words for every output."""

from __future__ import annotations

from collections.abc import Iterable

from .raw import Owner


def describe_victims(victims: Iterable[Owner], most: int = 5) -> str:
    """Such as `job 42 (ada), pod ml/llm-0 and 2 more`; empty if none has a name. The names are not escaped."""
    names = [name for name in dict.fromkeys(map(_name, victims)) if name]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _name(owner: Owner) -> str:
    if owner.slurm_job:
        return f"job {owner.slurm_job}" + (f" ({owner.user})" if owner.user else "")
    if owner.pod:
        return "pod " + "/".join(filter(None, (owner.namespace, owner.pod)))
    for label in ("namespace", "container", "user", "command"):
        if value := getattr(owner, label):
            return f"{label} {value}"
    return ""
