"""Serving the names of the exporters that we replace."""

from typing import Annotated

from pydantic import field_validator, model_validator

from .base import Flag, Settings
from .values import Words

_SCHEMES = ("dcgm", "nvidia_smi")
_HOST_LABELS = ("Hostname", "hostname")


def _each_once(words: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    for word in words:
        if word not in known:
            raise ValueError(f"{word!r} is not known; choose from {', '.join(known)}")
    return tuple(dict.fromkeys(words))


class CompatSettings(Settings):
    """The metric names of other exporters."""

    compat: Annotated[
        Words,
        Flag("--compat", "Also serve another exporter's names: dcgm, nvidia_smi or both.", "SCHEMES", repeatable=True),
    ] = ()
    compat_only: Annotated[bool, Flag("--compat.only", "Leave out our own names, `nvidia_gpu_*`.")] = False
    compat_dcgm_host_label: Annotated[
        Words,
        Flag(
            "--compat.dcgm.host-label",
            "The label for the node's name: Hostname, hostname, both with a comma, or none.",
            "LABELS",
            repeatable=True,
        ),
    ] = ("Hostname",)
    compat_dcgm_per_pod: Annotated[
        bool, Flag("--compat.dcgm.per-pod", "Give a shared GPU series for each of its pods. Sums then count it again.")
    ] = False

    @field_validator("compat")
    @classmethod
    def _known_schemes(cls, schemes: tuple[str, ...]) -> tuple[str, ...]:
        return _each_once(schemes, _SCHEMES)

    @field_validator("compat_dcgm_host_label")
    @classmethod
    def _known_host_labels(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        return () if labels == ("none",) else _each_once(labels, _HOST_LABELS)

    @model_validator(mode="after")
    def _some_names(self) -> "CompatSettings":
        if self.compat_only and not self.compat:
            raise ValueError("--compat.only needs --compat, or there would be no metrics")
        return self
