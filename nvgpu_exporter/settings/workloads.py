"""How GPU processes get their owners, and how much of an owner is shown."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, field_validator

from ..model.raw import Owner
from .base import Flag, Settings
from .values import Duration, Words, duration

USUAL_SLURM_FOLDER = "run/nvgpu-slurm"


class WorkloadSettings(Settings):
    """How GPU processes get their owners, and how much of an owner is shown."""

    workloads_labels: Annotated[
        Words,
        Flag(
            "--workloads.labels",
            "The owner labels to keep and to show to every client, or `none`. Without it, user and command are shown "
            "only to clients that are on this machine or logged in.",
            "LABELS",
            repeatable=True,
        ),
    ] = Owner._fields
    workloads_max_owners: Annotated[
        int, Field(ge=1), Flag("--workloads.max-owners", "Owners per GPU; more are summed as `(overflow)`.", "COUNT")
    ] = 200
    workloads_max_gap: Annotated[
        Duration,
        Flag(
            "--workloads.max-gap",
            "Longest time between reads that is billed to owners.",
            "DURATION",
        ),
    ] = duration("10m")
    workloads_linger: Annotated[
        Duration,
        Flag(
            "--workloads.linger",
            "How long an owner's totals stay after it has left. Scrapes may pause for this long and lose nothing.",
            "DURATION",
        ),
    ] = duration("15m")
    collector_processes: Annotated[bool, Flag("--collector.processes", "Show pids, in metrics and JSON.")] = False
    path_procfs: Annotated[Path, Flag("--path.procfs", "Where the host's /proc is mounted.", "FOLDER")] = Path("/proc")
    path_rootfs: Annotated[
        Path, Flag("--path.rootfs", "Where the host's / is mounted, for user, pod and container names.", "FOLDER")
    ] = Path("/")
    kubelet_socket: Annotated[
        Path | None,
        Flag(
            "--kubelet.socket",
            "The kubelet's pod-resources socket. Without it: the usual one under --path.rootfs, if it is there.",
            "FILE",
        ),
    ] = None
    slurm_mapping_dir: Annotated[
        Path | None,
        Flag(
            "--slurm.mapping-dir",
            f"Where Slurm's prolog writes which job was given which GPU. Without it: /{USUAL_SLURM_FOLDER}, if it is "
            "there at the start.",
            "FOLDER",
        ),
    ] = None
    slurm_max_age: Annotated[
        Duration,
        Flag("--slurm.max-age", "How long a job in that folder is billed with no process on this node.", "DURATION"),
    ] = duration("24h")

    @field_validator("workloads_labels")
    @classmethod
    def _known_labels(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if labels == ("none",):
            return ()
        for label in labels:
            if label not in Owner._fields:
                raise ValueError(f"there is no label {label!r}; choose from {', '.join(Owner._fields)}, or none alone")
        return tuple(label for label in Owner._fields if label in labels)
