"""Logs what has changed from one snapshot to the next."""

from __future__ import annotations

import logging

from ..model import Snapshot
from ..raw import DriverState, RawRead, Status

log = logging.getLogger(__name__)

_TROUBLE = {
    Status.STUCK: "does not answer; it is skipped until its call returns",
    Status.LOST: "is lost: the driver cannot reach it",
    Status.RESET_REQUIRED: "needs a reset before it can be read",
    Status.CRASHED: "crashes the NVIDIA library; it is left alone, and tried again with back-off",
    Status.GONE: "is no longer listed by the driver",
    Status.ERROR: "cannot be read",
    Status.NO_PERMISSION: "is hidden from this process; check the permissions of /dev/nvidia*",
}


def log_news(before: Snapshot | None, now: Snapshot, read: RawRead) -> None:
    driver = now.driver
    if driver.state is DriverState.DOWN:
        log.error("the driver is down: %s; %s", driver.cause, driver.cure)
    elif driver.state is DriverState.UP and (before is None or before.driver != driver):
        log.info("driver %s answers, with %s GPUs", driver.version or "of unknown version", driver.device_count)
    statuses = {gpu.uuid: gpu.status for gpu in before.gpus} if before else {}
    for gpu in now.gpus:
        was = statuses.get(gpu.uuid, Status.OK)
        if gpu.status is not was and gpu.status in _TROUBLE:
            log.warning("GPU %d (%s) %s", gpu.index, gpu.uuid, _TROUBLE[gpu.status])
        elif gpu.up and was in _TROUBLE:
            log.info("GPU %d (%s) is back", gpu.index, gpu.uuid)
    for raw in read.gpus:
        for line in (*raw.errors, *raw.notes) if raw.status is Status.OK else ():
            log.warning("GPU %d: %s", raw.position, line, extra={"once": line})
