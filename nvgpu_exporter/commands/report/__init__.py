"""`nvgpu-exporter report`: a bill, or the story of one job, from the history in Prometheus."""

from __future__ import annotations

import io
import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import tzinfo
from functools import partial
from typing import Annotated

from rich.console import Console
from rich.progress import Progress as ProgressBar

from ...clients.http import Address
from ...clients.prometheus import PROMETHEUS_PORT, Prometheus, quoted
from ...runtime.errors import UserError
from ...settings.base import flags
from ...settings.help import Usage
from ...settings.remote import RemoteSettings
from ...settings.values import Duration, duration
from .. import load_settings, print_error
from ..top.terminal import Output
from .bill import BillRequest, read_bill
from .bill_formats import bill_json, bill_table, usage_csv
from .job import read_story
from .job_formats import story_csv, story_json, story_page
from .job_timeline import JobName
from .periods import DAY_SECONDS, MAX_DAYS, Period, parse_month, parse_time, period_text, time_zone
from .prices import Prices, read_prices
from .queries import ACCOUNT_LABELS, Selection
from .settings import ReportQuerySettings
from .teams import read_teams
from .usage import Progress

_DEFAULT_SECONDS = 30 * DAY_SECONDS
_NOTHING_FOUND = 1
_TIMEOUT_FLAG = next(flag for name, _, flag in flags(RemoteSettings) if name == "remote_timeout")
_USAGE = Usage(
    "nvgpu-exporter report",
    "Adds up GPU-hours, waste, energy and cost from Prometheus, or tells the story of one job.",
    examples={
        "--prometheus prom:9090 --month last --by namespace --price 2": "last month's bill",
        "--prometheus prom:9090 --from 7d --by user,slurm_job": "who wasted the most this week",
        "--prometheus prom:9090 --job 48213": "one job's story",
    },
    groups={
        "What to read": "--prometheus --from --to --month --timezone --where --remote.timeout",
        "A bill": "--by --teams",
        "One job": "--job --pod",
        "Prices and output": "--price --price.file --price.kwh --format",
    },
)


class ReportSettings(RemoteSettings, ReportQuerySettings):
    """The settings of `report`. It waits as long as Prometheus lets a query run by default."""

    remote_timeout: Annotated[Duration, _TIMEOUT_FLAG] = duration("2m")


def main(arguments: Sequence[str]) -> int:
    settings = load_settings(ReportSettings, arguments, _USAGE)
    now_seconds, zone = int(time.time()), time_zone(settings.report_timezone)
    period, selection = _period(settings, zone, now_seconds), _selection(settings.report_where)
    prices = read_prices(settings.report_price_file, settings.report_price, settings.report_price_kwh)
    prometheus = Prometheus(settings.client(), Address.parse(settings.prometheus, PROMETHEUS_PORT), needs_all_data=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8" if settings.report_format == "csv" else None, errors="backslashreplace")
    if settings.report_job or settings.report_pod:
        past = Period(period.start, min(period.end, now_seconds))
        return _print_story(settings, prometheus, selection, past, zone, prices)

    teams = read_teams(settings.report_teams) if settings.report_teams else None
    request = BillRequest(period, zone, settings.labels, selection, prices, teams)
    with _progress_bar() as progress:
        bill = read_bill(prometheus, request, now_seconds, progress)
    if settings.report_format == "table":
        Output().show(partial(bill_table, bill))
    elif settings.report_format == "json":
        print(json.dumps(bill_json(bill)))
    else:
        sys.stdout.write(usage_csv(request.labels, bill.rows))
        for note in bill.notes():
            print_error(f"warning: {note}")
    return 0 if bill.has_data else _NOTHING_FOUND


def _print_story(
    settings: ReportSettings, prometheus: Prometheus, selection: Selection, period: Period, zone: tzinfo, prices: Prices
) -> int:
    name = JobName.parse(settings.report_job, settings.report_pod)
    story = read_story(prometheus, selection, name, period, prices)
    if not story and not (settings.report_from or settings.report_month):  # names are reused, so the newest goes first
        period = Period(period.end - MAX_DAYS * DAY_SECONDS, period.end)
        story = read_story(prometheus, selection, name, period, prices)
    if not story:
        print_error(
            f"{name.title} held no GPU that Prometheus knows of from {period_text(period, zone)} {zone}; "
            "check the name, and that nvidia_gpu_owners_known is 1 on its nodes"
        )
        return _NOTHING_FOUND
    if settings.report_format == "table":
        Output().show(partial(story_page, story, zone))
    elif settings.report_format == "json":
        print(json.dumps(story_json(story, zone)))
    else:
        sys.stdout.write(story_csv(story))
    return 0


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


def _selection(pairs: Sequence[str]) -> Selection:
    matchers = []
    for label, _, value in (pair.partition("=") for pair in pairs):
        if label in ACCOUNT_LABELS:
            raise UserError(f"--where takes a label that Prometheus adds to its targets; for {label}, use --by {label}")
        matchers.append(f"{label}={quoted(value)}")
    return Selection(tuple(matchers))


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """On standard error, if that is a terminal. It is gone before the result is printed."""
    with ProgressBar(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Adding up", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
