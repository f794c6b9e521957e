"""`nvgpu-exporter check`: each GPU's verdict, and an exit status that schedulers and Nagios understand."""

from __future__ import annotations

import io
import json
import logging
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from pydantic import model_validator

from ...clients.http import Address, RemoteError
from ...health.config import HealthConfig
from ...health.node_health import UNKNOWN_EXIT_STATUS, NodeHealth, check_node, is_in_doubt
from ...host.machine import read_uptime_seconds
from ...model import DriverState, Health, Snapshot, Status
from ...monitor import Monitor
from ...runtime import logs
from ...runtime.errors import UserError
from ...runtime.threads import start_or_run
from ...settings.base import load
from ...settings.help import Usage
from ...settings.logs import LogSettings
from ...settings.monitor import SamplerSettings
from ...settings.remote import RemoteSettings
from ...wiring.local_exporter import local_exporter
from .. import print_error
from .formats import as_json, as_text
from .second_look import SLOWDOWN_SECONDS, seconds_to_watch
from .settings import VerdictSettings

log = logging.getLogger(__name__)

_USAGE = Usage(
    "nvgpu-exporter check",
    "Prints each GPU's health and what to do. Exits with 0 ok, 1 degraded, 2 failed, 3 unknown or misused.",
    examples={
        "--expect-gpus 8": "Ask the driver, and fail if a GPU is missing",
        "--exporter localhost": "Ask the running exporter, which remembers earlier faults",
        "--demo --demo.fault lost:2": "See what a failed GPU looks like",
    },
    groups={
        "Checking": "--exporter --expect-gpus --format --wait --read-timeout",
        "Reaching an exporter": "--remote.timeout --remote.username --remote.password-file --remote.ca-file",
        "Without a GPU": "--demo --demo.fault --replay",
    },
)
_TRANSIT_SECONDS = 2.0
"""A running exporter may itself wait a whole read timeout for the driver."""
_STUCK_SECONDS = 7.0
"""With start-up, a silent GPU has then failed after about 8 s. Nagios usually allows a check 10 s."""
_READ_SECONDS = 6.0
"""Time for the vital readings of 8 GPUs from a driver that takes 40 ms a call."""
_RETRY_SECONDS = 0.25
_BEST_TO_WORST = (Health.OK, Health.DEGRADED, None, Health.FAILED)


class CheckSettings(RemoteSettings, LogSettings, SamplerSettings, VerdictSettings):
    """The settings of `check`."""

    @property
    def wait_seconds(self) -> float:
        """Whoever sets only the read timeout relies on it as the limit for the whole check."""
        return 0.0 if self.model_fields_set & {"read_timeout", "wait"} == {"read_timeout"} else self.wait or 0.0

    @property
    def health_config(self) -> HealthConfig:
        config = super().health_config
        is_this_machine = self.source == "nvml" or "path_procfs" in self.model_fields_set
        booted_at = time.monotonic() - read_uptime_seconds(self.path_procfs) if is_this_machine else -math.inf
        return config._replace(limits=config.limits._replace(booted_at=booted_at))

    @model_validator(mode="after")
    def _exporter_or_simulator(self) -> CheckSettings:
        if self.exporter and self.source != "nvml":
            raise ValueError(f"--exporter and --{self.source} cannot be used together")
        return self


def main(arguments: Sequence[str]) -> int:
    # Anything that goes wrong here must end in 3: the usual 1 or 2 would pass for a verdict on the GPUs.
    try:
        settings = load(CheckSettings, arguments, _USAGE)
        logs.configure(settings.log_level, settings.log_format)
        if "log_level" not in settings.model_fields_set:
            logging.disable(logging.ERROR)  # the report says all that the log would, and scripts join the two
        nodes = _check(settings)
        worst = max(nodes.values(), key=lambda node: _BEST_TO_WORST.index(node.health))
        report = _report(nodes, worst, settings.format)
    except UserError as error:
        print_error(error)
        return UNKNOWN_EXIT_STATUS
    except Exception:
        log.critical("the check itself failed", exc_info=True)
        return UNKNOWN_EXIT_STATUS
    _print(report)
    return worst.exit_status


def _print(report: str) -> None:
    """The verdict stands even if nobody can be told: the output may be closed, or a log on a full disk."""
    try:
        sys.stdout.buffer.write(report.encode(sys.stdout.encoding, errors="replace"))
        sys.stdout.flush()
    except OSError:
        sys.stdout = io.StringIO()  # or the flush at exit would fail, and change the status


def _check(settings: CheckSettings) -> dict[str, NodeHealth]:
    """By the address of each exporter, or under an empty name for this machine's driver."""
    deadline = time.monotonic() + settings.wait_seconds
    if settings.exporter:
        return _check_exporters(settings, settings.exporter, deadline)
    if settings.has_state_folder and (address := local_exporter(settings.state_dir)):
        (node,) = _check_exporters(settings, [address], deadline).values()
        if node.snapshot and node.snapshot.source == settings.source:
            return {"": node}
    return {"": _check_driver(settings, deadline)}


def _check_exporters(settings: CheckSettings, exporters: Sequence[str], deadline: float) -> dict[str, NodeHealth]:
    if "remote_timeout" not in settings.model_fields_set:
        settings = settings.model_copy(update={"remote_timeout": settings.read_timeout + _TRANSIT_SECONDS})
    client, addresses = settings.client(), list(map(Address.parse, exporters))

    def check(address: Address) -> NodeHealth:
        try:
            return _settled(lambda: client.snapshot(address), settings.expect_gpus, deadline, stuck_seconds=0)
        except RemoteError as error:
            return NodeHealth(None, str(error))

    checks = {str(address): start_or_run(partial(check, address)) for address in addresses}
    return {name: check.result() for name, check in checks.items()}


def _check_driver(settings: CheckSettings, deadline: float) -> NodeHealth:
    # No slow fault gets time to pass here, and what no rule needs is not worth a call.
    stuck_seconds = _STUCK_SECONDS if settings.wait_seconds else settings.read_timeout / 4
    one_look = {
        "health_stuck_timeout": min(stuck_seconds, settings.health_stuck_timeout),
        "health_slowdown_timeout": min(SLOWDOWN_SECONDS, settings.health_slowdown_timeout),
        "collector_disable": (*settings.collector_disable, "gpm", "peaks", "mig"),
    }
    if settings.wait_seconds and "read_timeout" not in settings.model_fields_set:
        one_look["read_timeout"] = _READ_SECONDS
    with Monitor.from_settings(settings.model_copy(update=one_look)) as monitor:
        node = _settled(monitor.snapshot, settings.expect_gpus, deadline, stuck_seconds)
        watch_seconds = seconds_to_watch(node.snapshot) if node.snapshot and node.health is Health.OK else 0
        if not watch_seconds or time.monotonic() + watch_seconds >= deadline:
            return node
        time.sleep(watch_seconds)
        return _settled(monitor.snapshot, settings.expect_gpus, deadline, stuck_seconds)


def _settled(read: Callable[[], Snapshot], expected_gpus: int, deadline: float, stuck_seconds: float) -> NodeHealth:
    """Reads again while the driver is opening or slow, and until a silent GPU has answered or failed."""
    stuck_since, was_cut = math.inf, False
    while True:
        snapshot, now = read(), time.monotonic()
        node, delay = check_node(snapshot, expected_gpus), _delay(snapshot)
        is_stuck = any(gpu.stuck_seconds for gpu in snapshot.gpus)
        stuck_since = min(stuck_since, now) if is_stuck else math.inf
        # A read that was cut short may have ended in a call that hangs. The next one tells.
        is_cut = any(gpu.skipped_readings for gpu in snapshot.gpus)
        may_change = delay or (is_cut and not was_cut) or (is_stuck and now < stuck_since + stuck_seconds)
        was_cut |= is_cut
        if node.health is Health.FAILED or not may_change or now + _RETRY_SECONDS >= deadline:
            return node._replace(summary=f"{node.summary} ({delay})") if delay and node.health is None else node
        time.sleep(_RETRY_SECONDS)


def _delay(snapshot: Snapshot) -> str:
    """`starting` or `slow` if a verdict is missing only for want of time. Scripts look for these words."""
    if snapshot.driver.reason == "starting":
        return "starting"
    visible = (gpu for gpu in snapshot.gpus if gpu.status is not Status.NO_PERMISSION)
    unjudged = any(gpu.verdict is None and not is_in_doubt(gpu) for gpu in visible)
    is_slow = snapshot.driver.reason == "timeout" or (unjudged and snapshot.driver.state is DriverState.UP)
    return "slow" if is_slow else ""


def _report(nodes: Mapping[str, NodeHealth], worst: NodeHealth, style: str) -> str:
    """For several nodes, the first line and the JSON's own fields are those of the worst."""
    if style == "json":
        others = {"nodes": [{"exporter": name, **as_json(node)} for name, node in nodes.items()]}
        return json.dumps(as_json(worst) | (others if len(nodes) > 1 else {}), indent=2) + "\n"
    if len(nodes) == 1:
        return as_text(worst)
    not_ok = ", ".join(name for name, node in nodes.items() if node.health is not Health.OK)
    headline = as_text(NodeHealth(worst.health, f"not ok: {not_ok}" if not_ok else f"{len(nodes)} nodes ok"))
    return headline + "".join(f"\n{name}\n{as_text(node)}" for name, node in nodes.items())
