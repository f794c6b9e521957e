"""What `top` reads, and what of it is shown."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, model_validator

from ...settings.base import Flag, Settings
from ...settings.remote import ExporterList
from ...settings.values import OptionalDuration, Words

_SIZE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(?:([mgt])i?b?)?", re.IGNORECASE)
_FACTORS = {"m": 2**20, "g": 2**30, "t": 2**40}


def _size_bytes(value: object) -> float | None:
    """`40GB` is 40 GiB too: that is how GPUs are sold."""
    if value is None:
        return None
    if not (parts := _SIZE.fullmatch(str(value).strip())):
        raise ValueError(f"{value!r:.40} is not a size; write it like 40GiB or 512MiB")
    return float(parts[1]) * _FACTORS[(parts[2] or "g").lower()]


class TopSourceSettings(Settings):
    """Where `top` reads from."""

    exporter: Annotated[
        ExporterList,
        Flag("--exporter", "Read this exporter: a URL, or HOST[:PORT].", "URL", repeatable=True),
    ] = ()
    exporter_file: Annotated[
        Path | None, Flag("--exporter.file", "Read the exporters that this file lists, one on each line.", "FILE")
    ] = None
    prometheus: Annotated[str, Flag("--prometheus", "Read every node that this Prometheus scrapes.", "URL")] = ""
    kubernetes: Annotated[bool, Flag("--kubernetes", "Read allocations from the Kubernetes API server.")] = False
    kubeconfig: Annotated[
        Path | None,
        Flag("--kubeconfig", "Without it: KUBECONFIG, else ~/.kube/config, else the pod's service account.", "FILE"),
    ] = None
    context: Annotated[str | None, Flag("--context", "The kubeconfig's context to use.", "NAME")] = None
    gpushare_unit: Annotated[
        Literal["GiB", "MiB"] | None,
        Flag("--gpushare.unit", "GiB or MiB. Without it: MiB where a GPU has 1,000 units or more.", "UNIT"),
    ] = None

    @property
    def reads_exporters(self) -> bool:
        return bool(self.exporter or self.exporter_file)

    @model_validator(mode="after")
    def _sources_agree(self) -> "TopSourceSettings":
        if self.prometheus and self.reads_exporters:
            raise ValueError("--prometheus and --exporter cannot be used together")
        if not self.kubernetes and (self.kubeconfig or self.context or self.gpushare_unit):
            raise ValueError("--kubeconfig, --context and --gpushare.unit need --kubernetes")
        return self


class TopViewSettings(Settings):
    """What `top` shows, and how."""

    by: Annotated[
        Literal["gpu", "node"] | None,
        Flag("--by", "A row per gpu or per node. Without it: node for --kubernetes alone, else gpu.", "ROW"),
    ] = None
    details: Annotated[bool, Flag("--details", "Add the pods or workloads of each row.", aliases=("-d",))] = False
    node: Annotated[Words, Flag("--node", "Only these nodes; `*` and `?` match.", "NAME", repeatable=True)] = ()
    namespace: Annotated[
        Words, Flag("--namespace", "Only what these namespaces hold.", "NAME", ("-n",), repeatable=True)
    ] = ()
    user: Annotated[Words, Flag("--user", "Only what these users hold.", "NAME", repeatable=True)] = ()
    job: Annotated[Words, Flag("--job", "Only what these Slurm or PBS jobs hold.", "ID", repeatable=True)] = ()
    pod: Annotated[
        Words, Flag("--pod", "Only what these pods hold; `*` and `?` match.", "[NAMESPACE/]NAME", repeatable=True)
    ] = ()
    sick: Annotated[bool, Flag("--sick", "Only nodes and GPUs that have a problem, with reason and action.")] = False
    free: Annotated[
        float | None,
        BeforeValidator(_size_bytes),
        Flag("--free", "Only GPUs that nobody holds or, with a size such as 40GiB, that have room.", "SIZE", bare="0"),
    ] = None
    idle: Annotated[bool, Flag("--idle", "Only those who hold a GPU and run nothing on it.")] = False
    watch: Annotated[
        OptionalDuration, Flag("--watch", "Read again at this interval: 2s unless given.", "DURATION", bare="2s")
    ] = None
    format: Annotated[Literal["table", "json"], Flag("--format", "Print a table or json.", "FORMAT")] = "table"
