"""`nvgpu-exporter report`: a bill, the story of one job, or the fleet's reliability."""

from __future__ import annotations

import io
import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import tzinfo
from functools import partial
from typing import Annotated, Any

from rich.console import Console
from rich.progress import Progress as ProgressBar

from ...clients.http import Address
from ...clients.prometheus import PROMETHEUS_PORT, Prometheus
from ...runtime.errors import UserError
from ...settings.base import flags, load
from ...settings.help import Usage
from ...settings.history import StateSettings
from ...settings.remote import RemoteSettings, read_addresses
from ...settings.values import Duration, duration
from .. import print_error
from ..table import Line, Screen
from ..terminal import Output
from .bill import HIDDEN_NAMES, BillRequest, read_bill
from .bill_formats import bill_csv, bill_json, bill_table
from .job_formats import story_csv, story_json, story_page
from .nodes import NodesSource
from .nodes.books import ExporterBooks, NodeBooks, local_books
from .periods import DAY_SECONDS, MAX_DAYS, Period, parse_month, parse_time, period_text, time_zone
from .prices import Prices, read_prices
from .prometheus import PrometheusSource
from .reliability import read_reliability
from .reliability_formats import reliability_csv, reliability_json, reliability_page
from .settings import ReportQuerySettings
from .source import JobName, Progress, Source
from .teams import read_teams

_DEFAULT_SECONDS = 30 * DAY_SECONDS
_NOTHING_FOUND, _PARTIAL = 1, 3
_TIMEOUT_FLAG = next(flag for name, _, flag in flags(RemoteSettings) if name == "remote_timeout")
_USAGE = Usage(
    "nvgpu-exporter report",
    "Adds up GPU-hours, waste, energy, cost or failures, or tells the story of one job. "
    "With no source, it reads this machine's books.",
    examples={
        "--from 7d --by user": "who used this machine's GPUs this week",
        "--exporter a,b,c --month last": "last month's bill for three machines",
        "--prometheus prom:9090 --month last --by namespace --price 2": "last month's bill",
        "--prometheus prom:9090 --from 7d --by user,slurm_job": "who wasted the most this week",
        "--prometheus prom:9090 --job 48213": "one job's story",
        "--prometheus prom:9090 --month last --reliability": "last month's failures",
    },
    groups={
        "What to read": "--exporter --prometheus --state.dir --from --to --month --timezone --where --remote.timeout",
        "A bill": "--by --teams --unallocated --allow-partial",
        "One job": "--job --pod --user",
        "The fleet's health": "--reliability",
        "Prices and output": "--price --price.file --price.kwh --format",
    },
)


class ReportSettings(RemoteSettings, StateSettings, ReportQuerySettings):
    """The settings of `report`. It waits as long as Prometheus lets a query run by default."""

    remote_timeout: Annotated[Duration, _TIMEOUT_FLAG] = duration("2m")


def main(arguments: Sequence[str]) -> int:
    settings = load(ReportSettings, arguments, _USAGE)
    now_seconds, zone = int(time.time()), time_zone(settings.report_timezone)
    period = _period(settings, zone, now_seconds)
    prices = read_prices(settings.report_price_file, settings.report_price, settings.report_price_kwh)
    source, past = _source(settings), Period(period.start, min(period.end, now_seconds))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8" if settings.report_format == "csv" else None, errors="backslashreplace")
    if settings.report_job or settings.report_pod or settings.report_user:
        return _print_story(settings, source, past, zone, prices)
    if settings.report_reliability:
        return _print_reliability(settings, source, past, zone)
    teams = read_teams(settings.report_teams) if settings.report_teams else None
    return _print_bill(settings, source, BillRequest(period, zone, settings.labels, prices, teams), now_seconds)


def _source(settings: ReportSettings) -> Source:
    client = settings.client()
    if settings.prometheus:
        address = Address.parse(settings.prometheus, PROMETHEUS_PORT)
        return PrometheusSource(Prometheus(client, address, needs_all_data=True), settings.report_where)
    addresses = [*map(Address.parse, settings.exporter)]
    addresses += read_addresses(settings.exporter_file) if settings.exporter_file else ()
    nodes: list[NodeBooks] = [ExporterBooks(client, address) for address in dict.fromkeys(addresses)]
    return NodesSource(nodes or [local_books(settings.state_dir, client)], lambda why: print_error(f"warning: {why}"))


def _print_bill(settings: ReportSettings, source: Source, request: BillRequest, now_seconds: int) -> int:
    with _progress_bar() as progress:
        bill = read_bill(source, request, now_seconds, progress)
    as_csv = partial(bill_csv, bill, settings.report_unallocated)
    _print(settings, partial(bill_table, bill), partial(bill_json, bill), as_csv, bill.notes)
    if not bill.has_data:
        return _NOTHING_FOUND
    if bill.coverage.is_partial and not settings.report_allow_partial:
        cause = next(bill.coverage.notes(request.zone, source.gap_causes))
        cause = f" {cause}" if settings.report_format == "json" else ""  # otherwise the notes are just above
        print_error(f"the bill is partial. {bill.coverage.summary()}{cause} To accept that, give --allow-partial.")
        return _PARTIAL
    return 0


def _print_story(settings: ReportSettings, source: Source, period: Period, zone: tzinfo, prices: Prices) -> int:
    name = JobName.parse(settings.report_job, settings.report_pod, settings.report_user)
    story = source.job(name, period)
    if not story and not (settings.report_from or settings.report_month):  # names are reused, so the newest goes first
        period = Period(period.end - MAX_DAYS * DAY_SECONDS, period.end)
        story = source.job(name, period)
    if not story:
        print_error(
            f"{name.title} held no GPU that is on record from {period_text(period, zone)} {zone}; "
            "check the name, and that nvidia_gpu_owners_known is 1 on its nodes"
            + (f". {HIDDEN_NAMES}" if settings.report_user and settings.prometheus else "")
        )
        return _NOTHING_FOUND
    story = replace(story, gpus=[replace(gpu, usage=prices.charged(gpu.usage, gpu.model)) for gpu in story.gpus])
    _print(
        settings, partial(story_page, story, zone), partial(story_json, story, zone), partial(story_csv, story, zone)
    )
    return 0


def _print_reliability(settings: ReportSettings, source: Source, period: Period, zone: tzinfo) -> int:
    """Time without data is one of its figures, so it is never partial."""
    with _progress_bar() as progress:
        found = read_reliability(source, period, zone, progress)
    forms = partial(reliability_page, found), partial(reliability_json, found), partial(reliability_csv, found)
    _print(settings, *forms, found.notes)
    return 0 if found.models else _NOTHING_FOUND


def _print(
    settings: ReportSettings,
    page: Callable[[Screen], list[Line]],
    as_json: Callable[[], dict[str, Any]],
    as_csv: Callable[[], str],
    notes: Sequence[str] = (),
) -> None:
    if settings.report_format == "table":
        Output().show(page)
    elif settings.report_format == "json":
        print(json.dumps(as_json()))
    else:
        sys.stdout.write(as_csv())
        for note in notes:
            print_error(f"warning: {note}")


def _period(settings: ReportSettings, zone: tzinfo, now_seconds: int) -> Period:
    if settings.report_month:
        period = parse_month(settings.report_month, zone, now_seconds)
    else:
        end = parse_time(settings.report_to or "now", zone, now_seconds)
        start = parse_time(settings.report_from, zone, now_seconds) if settings.report_from else end - _DEFAULT_SECONDS
        period = Period(start, end)
    if period.seconds <= 0:
        raise UserError("--from must be before --to")
    if period.seconds > MAX_DAYS * DAY_SECONDS:
        raise UserError(f"the range is longer than the limit of {MAX_DAYS} days")
    if period.start >= now_seconds:
        raise UserError(f"the range is in the future: {period_text(period, zone)} {zone}")
    return period


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """On standard error, if that is a terminal. It is gone before the result is printed."""
    with ProgressBar(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Adding up", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
