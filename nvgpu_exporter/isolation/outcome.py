"""What the supervisor's state means for a reader: the reply to a read, and how long the driver has been down."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection

from ..catalogue import READINGS, Priority, priority_of
from ..model.messages import Answer
from ..model.raw import Driver, DriverState, RawGpu, RawRead, Status, driver_down
from .states import Role, State

OPEN_TIMEOUT_SECONDS = 120.0
"""Without persistence mode, opening has taken 30 s. After this long it counts as a stall."""
_VITAL = frozenset(row.key for row in READINGS if row.priority is Priority.VITAL)

STARTING = driver_down(
    "starting", "the driver has not finished opening", "wait: without persistence mode, this can take 30 s or more"
)
TIMEOUT = driver_down(
    "timeout",
    "the driver does not answer within the read timeout",
    "wait: pinning much host memory has stalled healthy drivers for 12 minutes",
    "if it lasts and nvidia-smi hangs too, see dmesg and reboot the node",
)
CRASH = driver_down(
    "crash",
    "the process that reads the driver keeps dying",
    "see the log",
    "check the memory limit",
    "reinstall the driver",
)
NO_WORKER = driver_down(
    "no_worker",
    "the process that reads the driver cannot be started",
    "raise the limits on processes, open files and memory",
)


def find(state: State, roles: Collection[Role] = (Role.OPENING, Role.SERVING)) -> int | None:
    """The number of the worker that has one of these roles."""
    return next((number for number, worker in state.workers.items() if worker.role in roles), None)


def is_silent(state: State, now: float) -> bool:
    """The serving worker has not answered in the time that it had."""
    since = _silent_since(state, grace=False)
    return since is not None and now >= since


def down_seconds(state: State, now: float) -> float:
    """Time in which the driver is opening does not count."""
    since = _silent_since(state, grace=True)
    if state.down_since is not None and (find(state) is None or (since is not None and now >= since)):
        since = state.down_since
    return 0.0 if since is None else max(0.0, now - since)


def is_idle(state: State) -> bool:
    """Nothing happens with time alone, so the supervisor need not tick."""
    if state.released and not state.workers:
        return state.released.until == math.inf
    return [worker.role for worker in state.workers.values()] == [Role.SERVING] and not state.troubles


def all_unreadable(answer: Answer | None) -> bool:
    return answer is not None and {gpu.status for gpu in answer.gpus} - {Status.NO_PERMISSION} == {Status.ERROR}


def reply(state: State, now: float) -> RawRead | None:
    """The reply to the pending read, or None if it is worth waiting."""
    assert state.read
    read, is_late = state.read, now >= state.read.deadline
    worker = state.workers.get(serving := find(state) or 0)
    if state.released:
        return _read(state, Driver(DriverState.RELEASED, released_until_seconds=state.released.until_unix_seconds))
    if (answer := read.answer) and (is_late or read.answered_by == serving):
        if read.waited_for_opening and _lacks_vital_readings(answer):
            return _read(state, STARTING)
        if is_late or not (state.probe and _may_be_the_driver(state, answer)):
            return _with_gpus(state, answer)
    if worker is None and state.failure:
        return _read(state, state.failure)
    # Reads do not queue behind a request that has already outlasted one.
    if not is_late and not (worker and worker.request and now >= worker.asked_at + state.budget_seconds):
        return None
    if worker and is_silent(state, now):
        return _read(state, TIMEOUT)._replace(stalled_seconds=now - worker.asked_at)
    return _read(state, TIMEOUT if worker and worker.has_attached else STARTING)


def describe_skipped(read: RawRead) -> str:
    """A line for the log, if a slow driver has cost readings."""
    counts = Counter(priority_of(key) for gpu in read.gpus for key in gpu.skipped_readings)
    cut = ", ".join(f"{counts[priority]} {priority.name.lower()}" for priority in sorted(counts))
    return cut and f"the driver is slow, so readings were left out: {cut}; see nvidia_gpu_readings_skipped"


def _lacks_vital_readings(answer: Answer) -> bool:
    """For want of time, and not because of a call that hangs."""
    prompt = [gpu for gpu in answer.gpus if gpu.index not in dict(answer.unanswered)]
    return any(gpu.status is Status.UNREAD or not _VITAL.isdisjoint(gpu.skipped_readings) for gpu in prompt)


def _silent_since(state: State, *, grace: bool) -> float | None:
    worker = state.workers.get(find(state) or 0)
    if worker is None or worker.request is None:
        return None
    opened_by = worker.started_at + OPEN_TIMEOUT_SECONDS
    if worker.request.deadline is None:
        return opened_by
    due = worker.asked_at + state.budget_seconds * 0.9
    return max(due, opened_by) if grace and not worker.has_attached else due


def _may_be_the_driver(state: State, answer: Answer) -> bool:
    """A container that has lost its devices looks like this too. A probe tells, since it then cannot open at all."""
    return all_unreadable(answer) and not any(trouble.failed_probes for trouble in state.troubles.values())


def _with_gpus(state: State, answer: Answer) -> RawRead:
    count = answer.driver.device_count or 0
    excluded = {index: trouble for index, trouble in state.troubles.items() if trouble.excluded}
    if count > 1 and sum(trouble.status is Status.CRASHED for trouble in excluded.values()) == count:
        return _read(state, CRASH)
    gpus = {index: RawGpu(index, Status.UNREAD) for index in range(count)}
    if count == 1 or any(gpu.status is not Status.UNREAD for gpu in answer.gpus):  # else it may be any GPU's doing
        gpus |= {key: RawGpu(key, each.status, stuck_seconds=each.stuck_seconds) for key, each in excluded.items()}
    if not _may_be_the_driver(state, answer):
        gpus |= {gpu.index: gpu for gpu in answer.gpus}
    stalled_seconds = answer.stalled_seconds
    return _read(state, answer.driver)._replace(gpus=tuple(gpus.values())[:count], stalled_seconds=stalled_seconds)


def _read(state: State, driver: Driver) -> RawRead:
    restarts = max(0, state.serving_workers - 1)
    return RawRead(driver, (), state.releases, restarts, state.worker_errors, None, state.driver_call_seconds)
