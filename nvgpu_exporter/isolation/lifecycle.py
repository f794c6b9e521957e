"""The supervisor's decisions, with no I/O: `step(state, event, now) -> (state, commands)`.

docs/architecture.md has the states and the reasons. `outcome` says what a read gets.
"""

from __future__ import annotations

import logging
from dataclasses import replace

from ..model.messages import Answer, ReadRequest
from ..model.raw import Driver, DriverState, Status
from . import outcome
from .outcome import OPEN_TIMEOUT_SECONDS, find
from .states import (
    WHOLE_WORKER,
    Answered,
    Ask,
    Command,
    Died,
    Event,
    Exited,
    Log,
    PendingRead,
    ReadRequested,
    RecoveryProbe,
    Released,
    Reply,
    Role,
    Start,
    StartFailed,
    State,
    Stop,
    SurvivedKill,
    Trouble,
    Worker,
)  # fmt: skip

MAX_LIVE_WORKERS, MAX_WORKERS = 2, 4
"""The second limit includes the unkillable."""
PROBE_LEAVES_OUT = ("gpm", "xids")
"""A probe must not overlap the serving worker's GPM calls, nor count its Xids twice."""
_DISABLE_SECONDS = 300.0
_STUCK_SECONDS = 8.0  # a call gets this long to return before a probe tries its GPU, and as long again in the probe


def step(state: State, event: Event, now: float) -> tuple[State, list[Command]]:
    lifecycle = WorkerLifecycle(state, now)
    lifecycle.handle(event)
    lifecycle.advance()
    return lifecycle.state, lifecycle.commands


def _backoff(failures: int, first_seconds: float, longest_seconds: float) -> float:
    return min(first_seconds * (1 << min(failures, 16)), longest_seconds)


class WorkerLifecycle:
    """One step: a copy of the state that is being changed, and the commands so far."""

    def __init__(self, state: State, now: float) -> None:
        self.state = replace(
            state, workers={**state.workers}, troubles={**state.troubles}, disabled_until={**state.disabled_until}
        )
        self.now = now
        self.commands: list[Command] = []

    def handle(self, event: Event) -> None:
        state = self.state
        match event:
            case ReadRequested(deadline):
                state.read = PendingRead(deadline)
            case Released(until) if until > self.now:
                self._stop_all()
                state.released, state.releases = event, state.releases + 1
                state.failure = state.down_since = state.last_answer = None
                state.failed_starts = state.unexplained_deaths = state.most_gpus = 0
            case Released() if state.released:
                state.released = event
            case Answered(number, answer) if number in (find(state), self._prober):
                request = state.workers[number].request
                self._update(number, request=None)
                state.driver_call_seconds += answer.call_seconds
                for text in answer.tracebacks:
                    self._own_error("reading a GPU raised an exception; please report this", text)
                take = self._take_answer if number == find(state) else self._take_probe_answer
                take(number, answer, request is None or request.deadline is None)
            case Died(number) | StartFailed(number) if number == self._prober:
                crashed = isinstance(event, Died) and state.probe and event.culprit == state.probe.target
                self._probe_failed(Status.CRASHED if crashed else None)
            case Died(number) if number == find(state):
                self._serving_worker_died(event)
            case StartFailed():
                self._fail(outcome.NO_WORKER)
            case SurvivedKill(number):
                self._update(number, role=Role.UNKILLABLE)
        if isinstance(event, Exited | StartFailed):
            del state.workers[event.worker]

    def advance(self) -> None:
        """What follows from the state and the time, whatever the event was."""
        state = self.state
        if state.released and self.now >= state.released.until:
            state.released = None
            self.commands.append(Log(logging.INFO, "taking the driver back"))
        if not state.released:
            if state.read and outcome.is_silent(state, self.now):
                self._note_trouble(WHOLE_WORKER, Status.UNREAD)
            if (prober := self._prober) and state.probe:
                self._advance_probe(prober, state.probe)
            else:
                self._start_probe()
            if (serving := find(state)) is None:
                self._start_serving()
            elif state.read and state.read.asked != serving and not state.workers[serving].request:
                state.read = state.read._replace(asked=serving)
                self._ask_serving(serving, state.read.deadline)
        if state.read and (read := outcome.reply(state, self.now)):
            state.read = None
            self.commands.append(Reply(read))
            if read.driver is outcome.TIMEOUT and (serving := find(state)):
                self._log_down(read.driver, state.workers[serving].asked_at)
            elif (skipped := outcome.describe_skipped(read)) and not (
                state.last_answer and state.last_answer.tracebacks
            ):
                self.commands.append(Log(logging.WARNING, skipped, key="skipped"))

    # The serving worker

    def _start_serving(self) -> None:
        state = self.state
        pause_seconds = 1.0 if state.read else _backoff(state.failed_starts, 1.0, 30.0)
        if state.failure and self.now < state.failed_at + pause_seconds:
            return
        live = sum(worker.role is not Role.UNKILLABLE for worker in state.workers.values())
        if live < MAX_LIVE_WORKERS and len(state.workers) < MAX_WORKERS:
            state.serving_workers += 1
            self._ask_serving(self._start(Role.OPENING), None)
        elif not live:
            self._fail(outcome.TIMEOUT)

    def _ask_serving(self, number: int, deadline: float | None) -> None:
        state = self.state
        excluded = frozenset(index for index, trouble in state.troubles.items() if trouble.excluded)
        disabled = frozenset(key for key, until in state.disabled_until.items() if self.now < until)
        count = state.last_answer.driver.device_count if state.last_answer else None
        deadline = deadline and deadline - min(0.2, state.budget_seconds / 10)  # time for the answer to travel
        self._ask(number, ReadRequest(deadline, excluded, disabled, count, trace=state.unexplained_deaths > 0))

    def _take_answer(self, number: int, answer: Answer, was_opening: bool) -> None:
        state, count = self.state, answer.driver.device_count
        if count is None:
            self._fail(answer.driver)  # only a new process loads a new library
            return
        state.failure, state.down_since, state.failed_starts = None, None, 0
        if state.last_answer and state.last_answer.driver.device_count != count:  # the indexes may have shifted
            self._forget_troubles()
        state.last_answer, state.most_gpus = answer, max(state.most_gpus, count)
        state.suspects |= answer.oldest_unanswered
        if was_opening:
            self._update(number, role=Role.SERVING)
            state.read = state.read and state.read._replace(waited_for_opening=True)
            return
        self._update(number, has_attached=state.workers[number].has_attached or not answer.unanswered)
        if state.read and state.read.asked == number:  # else it is late, and its readings are old
            state.read = state.read._replace(answer=answer, answered_by=number)
        state.unexplained_deaths = 0
        self._note_troubles(answer, count)
        probing = state.workers.get(self._prober or 0)
        if probing and probing.request and self.now > probing.asked_at + state.budget_seconds:
            self._note_stuck_probe()  # the call may block its whole library, so that it can no longer report

    def _note_troubles(self, answer: Answer, count: int) -> None:
        state = self.state
        working = answer.working
        for gpu in answer.gpus:
            if gpu.index in working or gpu.status is Status.NO_PERMISSION:
                state.troubles.pop(gpu.index, None)
            elif gpu.status not in (Status.OK, Status.UNREAD):
                self._note_trouble(gpu.index, gpu.status, stuck_seconds=gpu.stuck_seconds)
        if count < state.most_gpus:  # a library lists only the GPUs that it saw at its start
            self._note_trouble(count, Status.GONE)
        if answer.stalled_seconds is not None or answer.has_lost_threads:
            self._note_trouble(WHOLE_WORKER, Status.UNREAD)
        elif working:
            state.troubles.pop(WHOLE_WORKER, None)
            state.suspects = frozenset()

    def _serving_worker_died(self, event: Died) -> None:
        state = self.state
        self._retire_serving()
        if event.culprit is not None:
            self.commands.append(Log(logging.DEBUG, f"the worker crashed: {event.detail}"))
            self._note_trouble(event.culprit, Status.CRASHED, excluded=True)
        elif event.in_xid_listener:
            self.commands.append(Log(logging.WARNING, "listening for Xids crashes the NVIDIA library, so it is paused"))
            state.disabled_until[None, "xids"] = self.now + _DISABLE_SECONDS
        else:
            self._own_error("the worker ended unexpectedly, and is restarted", event.detail)
            state.unexplained_deaths += 1
            if state.unexplained_deaths > 2:
                self._fail(outcome.CRASH)

    def _retire_serving(self) -> None:
        """A GPU that is stuck would only hold a thread of the next worker too, so probes look after it."""
        state = self.state
        self._stop(find(state))
        state.troubles.pop(WHOLE_WORKER, None)
        for index, trouble in state.troubles.items():
            if trouble.status is Status.STUCK:
                state.troubles[index] = trouble.exclude()

    def _fail(self, failure: Driver) -> None:
        state = self.state
        self._stop_all()
        state.failure, state.failed_at, state.failed_starts = failure, self.now, state.failed_starts + 1
        state.down_since = self.now if state.down_since is None else state.down_since
        state.read = state.read and PendingRead(state.read.deadline)
        self._log_down(failure, state.down_since)

    def _log_down(self, driver: Driver, since: float) -> None:
        text = f"the driver is down: {driver.cause}; {driver.cure}"
        self.commands.append(Log(logging.ERROR, text, key=(driver.reason, since)))

    def _own_error(self, what: str, detail: str) -> None:
        self.state.worker_errors += 1
        self.commands.append(Log(logging.ERROR, f"{what}: {detail}"))

    # GPUs in trouble, and their probes

    def _note_trouble(self, index: int, status: Status, *, excluded: bool = False, stuck_seconds: float = 0.0) -> None:
        state, now = self.state, self.now
        pauses = {Status.ERROR: 0.0, Status.UNREAD: state.budget_seconds, Status.STUCK: _STUCK_SECONDS}
        trouble = state.troubles.get(index) or Trouble(status, now, now + pauses.get(status, 1.0))
        state.troubles[index] = trouble._replace(
            status=status, seen_at=now, excluded=excluded, passed_probe=False, stuck_seconds=stuck_seconds
        )
        if trouble.passed_probe:
            self._postpone(index)
            if status in (Status.STUCK, Status.CRASHED):
                self._disable_a_group(index)

    def _disable_a_group(self, index: int | None) -> None:
        """What fails in a serving worker and not in a probe may be in a group that the probe leaves out."""
        until = self.state.disabled_until
        if group := next((each for each in PROBE_LEAVES_OUT if until.get((index, each), self.now) <= self.now), None):
            until[index, group] = self.now + _DISABLE_SECONDS

    def _postpone(self, index: int) -> None:
        trouble = self.state.troubles[index]
        retry_at = self.now + _backoff(trouble.failed_probes, 1.0, 60.0)
        self.state.troubles[index] = trouble._replace(retry_at=retry_at, failed_probes=trouble.failed_probes + 1)

    def _due_for_probe(self) -> list[int]:
        troubles = self.state.troubles
        due = [index for index, trouble in troubles.items() if trouble.is_due(self.now)]
        return sorted(due, key=lambda index: troubles[index].failed_probes)

    def _advance_probe(self, number: int, probe: RecoveryProbe) -> None:
        state, worker, trouble = self.state, self.state.workers[number], self.state.troubles.get(probe.target)
        if trouble is None or trouble.passed_probe or find(state) is None:
            self._stop(number)
        elif worker.role is Role.READY and trouble.seen_at > probe.next_step_at and not trouble.excluded:
            self._promote(number, probe, trouble)
        elif self._has_timed_out(worker, probe, trouble):
            self._probe_failed()
        elif worker.role is Role.PROBING and not worker.request and self.now >= probe.next_step_at:
            others = frozenset(range(state.most_gpus)) - {probe.target}
            excluded = probe.excluded if probe.target == WHOLE_WORKER else others
            self._ask_probe(number, self.now + state.budget_seconds, excluded)

    def _has_timed_out(self, worker: Worker, probe: RecoveryProbe, trouble: Trouble) -> bool:
        """A probe whose GPU does not answer stays until another trouble needs it: its call's age is the evidence."""
        if worker.role is Role.READY or (worker.request and worker.request.deadline is None):
            return self.now > worker.asked_at + OPEN_TIMEOUT_SECONDS
        seconds = _backoff(trouble.failed_probes, _STUCK_SECONDS, 600.0)
        if worker.request and probe.stuck_since is None:
            return self.now > worker.asked_at + self.state.budget_seconds + seconds
        has_read = probe.next_step_at > worker.started_at
        return has_read and self.now > worker.started_at + seconds and bool(set(self._due_for_probe()) - {probe.target})

    def _start_probe(self) -> None:
        """Only while there is room left for one more serving worker, should this one be unkillable too."""
        state = self.state
        live = [worker for worker in state.workers.values() if worker.role is not Role.UNKILLABLE]
        if find(state) is None or len(live) > 1 or len(state.workers) > MAX_WORKERS - 2:
            return
        if due := self._due_for_probe():
            index = due[0]
            excluded = {key for key, each in state.troubles.items() if each.excluded or each.status is Status.STUCK}
            if index == WHOLE_WORKER:
                if len(excluded | state.suspects) >= state.most_gpus:
                    state.suspects = frozenset()
                excluded |= state.suspects
            state.probe = RecoveryProbe(index, frozenset(excluded - {index}), self.now)
            self._ask_probe(self._start(Role.PROBING), None, state.probe.excluded)

    def _ask_probe(self, number: int, deadline: float | None, excluded: frozenset[int]) -> None:
        self._ask(number, ReadRequest(deadline, excluded, frozenset((None, group) for group in PROBE_LEAVES_OUT)))

    def _take_probe_answer(self, number: int, answer: Answer, was_opening: bool) -> None:
        state, probe = self.state, self.state.probe
        assert probe
        trouble, unanswered = state.troubles[probe.target], dict(answer.unanswered)
        if probe.target == WHOLE_WORKER:
            state.suspects |= answer.oldest_unanswered
        if answer.driver.state is DriverState.DOWN and outcome.all_unreadable(state.last_answer):
            self._fail(answer.driver)  # so the GPUs are not at fault
        elif answer.driver.state is DriverState.DOWN:
            self._probe_failed()
        elif probe.target in unanswered:
            state.probe = probe._replace(next_step_at=self.now + 1.0, stuck_since=self.now - unanswered[probe.target])
            if not was_opening:  # a GPU's first call may be slow
                self._note_stuck_probe()
        elif was_opening:
            pass
        elif trouble.excluded and any(gpu.status is not Status.UNREAD for gpu in answer.gpus):
            state.troubles[probe.target] = trouble._replace(excluded=False, passed_probe=True)
        elif probe.target in answer.working or (probe.target == WHOLE_WORKER and answer.working):
            self._update(number, role=Role.READY)
            state.probe = probe._replace(next_step_at=self.now)
        else:
            self._probe_failed()

    def _note_stuck_probe(self) -> None:
        """Its call counts against an excluded GPU for as long as the serving worker can read the others."""
        state, probe = self.state, self.state.probe
        if probe and probe.stuck_since is not None and state.last_answer and state.last_answer.working:
            trouble = state.troubles.get(probe.target)
            if trouble and trouble.excluded:
                stuck_seconds = max(trouble.stuck_seconds, self.now - probe.stuck_since)
                state.troubles[probe.target] = trouble._replace(status=Status.STUCK, stuck_seconds=stuck_seconds)

    def _probe_failed(self, status: Status | None = None) -> None:
        state = self.state
        if state.probe and (trouble := state.troubles.get(state.probe.target)):
            if status and trouble.excluded:
                state.troubles[state.probe.target] = trouble._replace(status=status)
            self._postpone(state.probe.target)
        self._stop(self._prober)

    def _promote(self, number: int, probe: RecoveryProbe, trouble: Trouble) -> None:
        """Make before break: the serving worker is stopped only here, for one that has opened the driver."""
        state = self.state
        self.commands.append(Log(logging.WARNING, "replacing the worker: a new one can read what it cannot"))
        self._retire_serving()
        self._update(number, role=Role.SERVING, has_attached=True)
        state.probe, state.suspects, state.serving_workers = None, frozenset(), state.serving_workers + 1
        if probe.target != WHOLE_WORKER:
            state.troubles[probe.target] = trouble._replace(passed_probe=True)
        elif not probe.excluded and state.last_answer and state.last_answer.unanswered:
            self._disable_a_group(None)
        for index in probe.excluded:  # a suspect has no verdict until its own probe gives evidence
            state.troubles[index] = state.troubles.get(index, Trouble(Status.UNREAD, self.now, self.now)).exclude()

    def _forget_troubles(self) -> None:
        self._stop(self._prober)
        self.state.troubles, self.state.disabled_until, self.state.suspects = {}, {}, frozenset()

    # Workers

    @property
    def _prober(self) -> int | None:
        return find(self.state, (Role.PROBING, Role.READY))

    def _start(self, role: Role) -> int:
        number = self.state.workers_started = self.state.workers_started + 1
        self.state.workers[number] = Worker(role, self.now)
        self.commands.append(Start(number))
        return number

    def _ask(self, number: int, request: ReadRequest) -> None:
        self._update(number, request=request, asked_at=self.now)
        self.commands.append(Ask(number, request))

    def _stop(self, number: int | None) -> None:
        if number is not None:
            self.state.probe = None if number == self._prober else self.state.probe
            self._update(number, role=Role.STOPPING)
            self.commands.append(Stop(number))

    def _stop_all(self) -> None:
        self._stop(find(self.state))
        self._forget_troubles()

    def _update(self, number: int, **changes: object) -> None:
        self.state.workers[number] = self.state.workers[number]._replace(**changes)  # type: ignore[arg-type]
