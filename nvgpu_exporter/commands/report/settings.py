"""What `report` adds up, and how it prints the result."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, field_validator, model_validator

from ...settings.base import Flag, Settings
from ...settings.remote import ExporterList
from ...settings.values import Words

_LABEL = re.compile(r"[a-zA-Z][a-zA-Z0-9_]{0,99}")
_POD_LABEL = re.compile(r"label:[a-zA-Z0-9][a-zA-Z0-9_./-]{0,316}")
_MAX_LABELS = 20

Texts = Annotated[tuple[str, ...], BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)]
"""The values of a repeated flag, which may hold commas."""


class ReportQuerySettings(Settings):
    """What to report.

    The variables start with NVGPU_REPORT_, since `top` gives NVGPU_BY and NVGPU_FORMAT other values.
    """

    prometheus: Annotated[str, Flag("--prometheus", "Prometheus, or any server with its query API.", "URL")] = ""
    exporter: Annotated[
        ExporterList, Flag("--exporter", "Add up the books of these exporters, such as a,b,c.", "URL", repeatable=True)
    ] = ()
    exporter_file: Annotated[
        Path | None, Flag("--exporter.file", "Likewise, of those that this file lists, one on each line.", "FILE")
    ] = None
    report_from: Annotated[
        str, Flag("--from", "Start, such as 2026-03-01, 2026-03-01T14:30 or 7d (ago). Without it: 30 days.", "TIME")
    ] = ""
    report_to: Annotated[str, Flag("--to", "End; a date means that day's 00:00. Without it: now.", "TIME")] = ""
    report_month: Annotated[str, Flag("--month", "A calendar month: 2026-03, this or last.", "MONTH")] = ""
    report_timezone: Annotated[
        str, Flag("--timezone", "Time zone of the range and the output, such as Europe/Berlin.", "ZONE")
    ] = "UTC"
    report_by: Annotated[
        Words,
        Flag(
            "--by",
            "Group by these labels, or by node, model, team, account, partition, workload, label:NAME or day.",
            "LABELS",
            repeatable=True,
        ),
    ] = ("user", "namespace")
    report_unallocated: Annotated[bool, Flag("--unallocated", "Add a row to CSV for the time that nobody held.")] = (
        False
    )
    report_allow_partial: Annotated[
        bool, Flag("--allow-partial", "Exit with 0, and not 3, if part of the range has no data.")
    ] = False
    report_reliability: Annotated[
        bool, Flag("--reliability", "Report availability, failures, time to repair and the worst cards.")
    ] = False
    report_where: Annotated[
        Texts, Flag("--where", "Only targets with this label, such as cluster=east.", "LABEL=VALUE", repeatable=True)
    ] = ()
    report_job: Annotated[str, Flag("--job", "Tell the story of this Slurm or PBS job, or array task.", "ID")] = ""
    report_pod: Annotated[str, Flag("--pod", "Tell the story of this pod; `*` matches.", "NAMESPACE/NAME")] = ""
    report_user: Annotated[str, Flag("--user", "Tell the story of this user's work in the range.", "NAME")] = ""
    report_price: Annotated[
        Texts, Flag("--price", "Price of a GPU-hour, such as 2 or H100=3.50.", "[MODEL=]PRICE", repeatable=True)
    ] = ()
    report_price_file: Annotated[Path | None, Flag("--price.file", "CSV with model and price columns.", "FILE")] = None
    report_price_kwh: Annotated[str, Flag("--price.kwh", "Price of a kWh, added to the cost.", "PRICE")] = ""
    report_teams: Annotated[
        Path | None, Flag("--teams", "CSV with a team column, and a namespace or user column.", "FILE")
    ] = None
    report_format: Annotated[
        Literal["table", "csv", "json"], Flag("--format", "Print a table, csv or json.", "FORMAT")
    ] = "table"

    @property
    def labels(self) -> tuple[str, ...]:
        return ("team",) if self.report_teams and "report_by" not in self.model_fields_set else self.report_by

    @field_validator("report_by")
    @classmethod
    def _label_names(cls, labels: tuple[str, ...]) -> tuple[str, ...]:
        if not 0 < len(labels) <= _MAX_LABELS:
            raise ValueError(f"give from 1 to {_MAX_LABELS} labels")
        if wrong := [label for label in labels if not (_LABEL.fullmatch(label) or _POD_LABEL.fullmatch(label))]:
            raise ValueError(f"{wrong[0]!r:.60} is not the name of a label")
        return tuple(dict.fromkeys(labels))

    @field_validator("report_where")
    @classmethod
    def _label_values(cls, pairs: tuple[str, ...]) -> tuple[str, ...]:
        if wrong := [pair for pair in pairs if "=" not in pair or not _LABEL.fullmatch(pair.partition("=")[0])]:
            raise ValueError(f"write it as LABEL=VALUE, not {wrong[0]!r:.60}")
        return pairs

    @model_validator(mode="after")
    def _one_question(self) -> "ReportQuerySettings":
        for name in ("prometheus", "exporter"):  # or an unset shell variable would bill this machine alone
            if name in self.model_fields_set and not getattr(self, name):
                raise ValueError(f"--{name} is empty")
        if self.prometheus and (self.exporter or self.exporter_file):
            raise ValueError("--prometheus and --exporter cannot be used together")
        if self.report_where and not self.prometheus:
            raise ValueError("--where needs --prometheus; to choose nodes, list them with --exporter")
        if self.report_month and (self.report_from or self.report_to):
            raise ValueError("--month cannot be used with --from or --to")
        # An unset shell variable must not turn one job's story, or one month's bill, into another report.
        for name in ("job", "pod", "user", "month", "from", "to"):
            if f"report_{name}" in self.model_fields_set and not getattr(self, f"report_{name}").strip():
                raise ValueError(f"--{name} is empty")
        questions = {"report_job", "report_pod", "report_user", "report_by"} & self.model_fields_set
        if len(questions) + self.report_reliability > 1:
            raise ValueError("choose one of --job, --pod, --user, --by and --reliability")
        return self
