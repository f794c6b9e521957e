"""Logs what has changed from one snapshot to the next. The examiner logs sick GPUs itself."""

from __future__ import annotations

import logging

from ..model import Snapshot
from ..model.raw import DriverState, RawRead, Status

log = logging.getLogger(__name__)


def log_news(before: Snapshot | None, now: Snapshot, read: RawRead) -> None:
    driver = now.driver
    if driver.state is DriverState.UP and (before is None or before.driver != driver):
        gpus = f"{driver.device_count} GPU{'s' * (driver.device_count != 1)}"
        log.info("driver %s answers, with %s", driver.version or "of unknown version", gpus)
    statuses = {gpu.uuid: gpu.status for gpu in before.gpus} if before else {}
    for gpu in now.gpus:
        if gpu.status is Status.NO_PERMISSION:
            log.warning("GPU %d is hidden from this process; check the permissions of /dev/nvidia*", gpu.index)
        elif gpu.up and statuses.get(gpu.uuid, Status.OK) not in (Status.OK, Status.UNREAD):
            log.info("GPU %d (%s) is back", gpu.index, gpu.uuid)
    for raw in read.gpus:
        for line in (*raw.errors, *raw.notes) if raw.status is Status.OK else ():
            log.warning("GPU %d: %s", raw.index, line, extra={"once": line})
