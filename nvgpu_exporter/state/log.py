"""Logs the new events, and what else has changed from one snapshot to the next."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping

from ..model import Event, EventKind, GpuHistory, Health, Snapshot, describe_victims
from ..model.raw import DriverState, RawRead, Status

log = logging.getLogger(__name__)

_LOGGED_XID_AGE_SECONDS = 600.0


def log_changes(before: Snapshot | None, now: Snapshot, read: RawRead) -> None:
    driver = now.driver
    if driver.state is DriverState.UP and (before is None or before.driver != driver):
        gpus = f"{driver.device_count} GPU{'s' * (driver.device_count != 1)}"
        log.info("driver %s answers, with %s", driver.version or "of unknown version", gpus)
    if driver.is_asleep and not (before and before.driver.is_asleep):
        log.info("asleep: the driver is closed until somebody uses the GPU; --no-gpu-sleep keeps it open")
    statuses = {gpu.uuid: gpu.status for gpu in before.gpus} if before else {}
    for gpu in now.gpus:
        if gpu.status is Status.NO_PERMISSION:
            log.warning("GPU %d is hidden from this process; check the permissions of /dev/nvidia*", gpu.index)
        elif gpu.up and statuses.get(gpu.uuid, Status.OK) not in (Status.OK, Status.UNREAD):
            log.info("GPU %d (%s) is back", gpu.index, gpu.uuid)
    for raw in read.gpus:
        for line in (*raw.errors, *raw.notes) if raw.status is Status.OK else ():
            log.warning("GPU %d: %s", raw.index, line, extra={"once": line})


def log_events(events: Iterable[Event], unix_seconds: float, warnings: Iterable[str]) -> None:
    """The same problem of the same GPU and victims is logged once, however often it comes and goes."""
    for line in warnings:
        log.warning("%s", line)
    for event in events:
        subject = f"GPU {event.index}" if event.uuid else "the node"
        victims = describe_victims(event.victims)
        hit = f". Affected: {victims}." if victims else ""
        once = {"once": (event.kind, event.uuid, event.reason, victims)}
        if event.kind is EventKind.PROBLEM and event.health is not None:
            health = event.health.name.lower()
            log.warning("%s is %s: %s Action: %s%s", subject, health, event.detail, event.action, hit, extra=once)
        elif event.kind is EventKind.XID and unix_seconds - event.timestamp_seconds < _LOGGED_XID_AGE_SECONDS:
            code, colon, meaning = event.detail.removesuffix(".").partition(": ")
            what = f"{code} ({meaning})" if colon else code
            log.warning("%s on %s%s", what, event.uuid or event.pci_address, hit, extra=once)
        elif event.kind is EventKind.RESOLVED:
            log.info("%s: %s", subject, event.detail, extra=once)
        elif event.kind in (EventKind.CLEAR, EventKind.RESET):
            log.info("%s: %s", subject, event.detail)


def log_remembered(gpus: Iterable[GpuHistory]) -> None:
    """For the problems that were found before the exporter started."""
    for gpu in gpus:
        for problem in gpu.problems[:1] if not gpu.removed else ():
            health = "failed" if problem.health is Health.FAILED else "degraded"
            log.warning("GPU %d is still %s: %s Action: %s", gpu.index, health, problem.detail, problem.action)


def log_rule_errors(errors: Mapping[tuple[str, str], Exception]) -> None:
    for (uuid, reason), error in errors.items():
        log.error("the rule %s failed on %s; please report this", reason, uuid, exc_info=error, extra={"once": reason})
