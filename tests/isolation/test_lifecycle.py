"""The supervisor's decisions over random histories, with no process and no real clock."""

import copy
from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from nvgpu_exporter.isolation import outcome, states
from nvgpu_exporter.isolation.lifecycle import MAX_LIVE_WORKERS, MAX_WORKERS, step
from nvgpu_exporter.isolation.states import Role
from nvgpu_exporter.model.messages import Answer
from nvgpu_exporter.model.raw import Driver, DriverState, RawGpu, Status, driver_down

GPUS = 3
BUDGET_SECONDS = 2.6
ANY = st.integers(0, 11)


@dataclass
class FakeWorker:
    request: object = None
    is_open: bool = False
    is_stopped: bool = False
    survived_kill: bool = False
    waiting_since: dict = field(default_factory=dict)


class Node(RuleBasedStateMachine):
    """A GPU can hang, crash the library or be lost. The driver can stall, or be unable to open."""

    def __init__(self):
        super().__init__()
        self.now, self.state, self.workers = 100.0, states.State(BUDGET_SECONDS), {}
        self.faults, self.ever_faulty, self.driver = {}, set(), "quick"
        self.read_began = self.deadline = self.last_reply = None
        self.send(states.Tick())

    def send(self, event):
        before, untouched = self.state, copy.deepcopy(self.state)
        self.state, commands = step(before, event, self.now)
        assert before == untouched
        for command in commands:
            match command:
                case states.Start(number):
                    self.workers[number] = FakeWorker()
                case states.Ask(number, request):
                    worker = self.workers[number]
                    assert worker.request is None and not worker.is_stopped
                    worker.request = (request, self.now)
                case states.Stop(number):
                    self.check_stop(before, event, number)
                    self.workers[number].is_stopped = True
                case states.Reply(read):
                    self.check_reply(read)

    def check_stop(self, before, event, number):
        """A worker that serves is not stopped before its successor is open."""
        if number not in before.workers or before.workers[number].role is not Role.SERVING:
            return
        has_ended = isinstance(event, states.Died) and event.worker == number
        if not has_ended and not isinstance(event, states.Released):
            assert self.workers[outcome.find(self.state, [Role.SERVING])].is_open

    def check_reply(self, read):
        assert self.deadline is not None and self.now <= self.deadline
        for gpu in read.gpus:
            assert gpu.status in (Status.OK, Status.UNREAD) or gpu.index in self.ever_faulty
            assert gpu.readings is None or gpu.readings["asked_at"] >= self.read_began
        if read.driver.state is DriverState.UP:
            assert [gpu.index for gpu in read.gpus] == list(range(GPUS))
        self.deadline, self.last_reply = None, read

    def pick(self, choice, condition):
        numbers = [number for number, worker in self.workers.items() if condition(worker)]
        return numbers[choice % len(numbers)] if numbers else None

    def answer(self, number):
        """What the real worker would say, if it can say anything."""
        worker = self.workers[number]
        request, asked_at = worker.request
        if not worker.is_open and self.driver in ("open hangs", "open fails"):
            return states.Answered(number, Answer(driver_down("mismatch", ""))) if "fails" in self.driver else None
        worker.is_open = True
        asked = [index for index in range(GPUS) if index not in request.excluded]
        if crashing := [index for index in asked if self.faults.get(index) == "crash" and self.driver != "stalled"]:
            return states.Died(number, "", crashing[0])
        silent = [index for index in asked if self.driver == "stalled" or self.faults.get(index) == "hang"]
        worker.waiting_since = {index: worker.waiting_since.get(index, asked_at - 1) for index in silent}
        gpus = {index: RawGpu(index, Status.OK, readings={"asked_at": asked_at}) for index in asked}
        gpus |= {index: RawGpu(index, Status.LOST) for index in asked if self.faults.get(index) == "lost"}
        others_answer = any(gpu.status is Status.OK for index, gpu in gpus.items() if index not in silent)
        ages = {index: self.now - since for index, since in worker.waiting_since.items()}
        for index, age in ages.items():
            gpus[index] = (
                RawGpu(index, Status.STUCK, stuck_seconds=age) if others_answer else RawGpu(index, Status.UNREAD)
            )
        unanswered = tuple(sorted(ages.items(), key=lambda pair: -pair[1]))
        return states.Answered(number, Answer(Driver(DriverState.UP, GPUS), tuple(gpus.values()), unanswered))

    @precondition(lambda self: self.deadline is None)
    @rule()
    def read(self):
        self.read_began, self.deadline = self.now, self.now + BUDGET_SECONDS
        self.send(states.ReadRequested(self.deadline))

    @rule(seconds=st.sampled_from([0.1, 1, 3, 10, 130]))
    def time_passes(self, seconds):
        """Every read ends by its deadline, given the one tick that the supervisor sends then."""
        until = self.now + seconds
        if self.deadline is not None and self.deadline <= until:
            self.now = self.deadline
            self.send(states.Tick())
            assert self.deadline is None
        self.now = until
        self.send(states.Tick())

    @rule(choice=ANY)
    def a_worker_answers(self, choice):
        number = self.pick(choice, lambda worker: worker.request and not worker.is_stopped)
        if number and (event := self.answer(number)):
            self.workers[number].request = None
            self.send(event)

    @rule(choice=ANY)
    def a_worker_is_killed(self, choice):
        if number := self.pick(choice, lambda worker: not worker.is_stopped):
            self.send(states.Died(number, "signal 9"))

    @rule(choice=ANY, survives=st.booleans())
    def a_stopped_worker_ends(self, choice, survives):
        if number := self.pick(choice, lambda worker: worker.is_stopped):
            if survives:
                self.workers[number].survived_kill = True
                self.send(states.SurvivedKill(number))
            else:
                self.send(states.Died(number, "exit status 80"))
                del self.workers[number]
                self.send(states.Exited(number))

    @rule(index=st.integers(0, GPUS - 1), fault=st.sampled_from(["hang", "crash", "lost", None]))
    def a_gpu_changes(self, index, fault):
        self.faults[index] = fault
        self.ever_faulty |= {index} if fault else set()

    @rule(driver=st.sampled_from(["quick", "quick", "stalled", "open hangs", "open fails"]))
    def the_driver_changes(self, driver):
        self.driver = driver

    @rule(seconds=st.sampled_from([0, 0, 5]))
    def release(self, seconds):
        self.send(states.Released(self.now + seconds))

    @rule(scrapes=st.integers(1, 6))
    def scrapes_with_prompt_workers(self, scrapes):
        for _ in range(scrapes):
            if self.deadline is None:
                self.read()
            for choice in range(8):
                self.a_stopped_worker_ends(0, survives=False)
                self.a_worker_answers(choice)
            self.time_passes(5)

    @invariant()
    def children_are_bounded(self):
        assert len(self.workers) <= MAX_WORKERS
        assert sum(not worker.survived_kill for worker in self.workers.values()) <= MAX_LIVE_WORKERS

    def teardown(self):
        """Whatever came before, a node that is well again ends with all GPUs served, by one worker."""
        self.faults, self.driver = {}, "quick"
        for _ in range(40):
            self.scrapes_with_prompt_workers(1)
            if outcome.is_idle(self.state) and [gpu.status for gpu in self.last_reply.gpus] == [Status.OK] * GPUS:
                return
        raise AssertionError(f"no recovery from {self.state}")


TestNode = Node.TestCase
TestNode.settings = settings(max_examples=80, stateful_step_count=40)


def serving_node():
    node = Node()
    node.scrapes_with_prompt_workers(1)
    return node


def statuses(node):
    return [gpu.status.value for gpu in node.last_reply.gpus]


def test_a_gpu_that_passed_its_probe_returns_although_the_worker_dies_before_reading_it():
    node = serving_node()
    node.a_gpu_changes(1, "hang")
    node.scrapes_with_prompt_workers(1)
    node.a_worker_is_killed(0)
    node.scrapes_with_prompt_workers(2)
    node.a_gpu_changes(1, None)
    while not node.state.troubles[1].passed_probe:
        node.time_passes(1)
        node.a_worker_answers(0)
    node.a_worker_is_killed(0)
    node.scrapes_with_prompt_workers(3)
    assert statuses(node) == ["ok", "ok", "ok"]


def test_a_hung_gpu_keeps_its_time_while_no_second_worker_can_open():
    node = serving_node()
    node.a_gpu_changes(1, "hang")
    node.the_driver_changes("open fails")
    for _ in range(30):
        node.scrapes_with_prompt_workers(1)
        assert statuses(node) == ["ok", "stuck", "ok"]
    assert node.last_reply.gpus[1].stuck_seconds > 140
    assert node.last_reply.worker_restarts == 0


def test_a_stall_of_a_quarter_of_an_hour_costs_neither_a_gpu_nor_the_worker():
    node = serving_node()
    node.driver = "stalled"
    for _ in range(180):
        node.scrapes_with_prompt_workers(1)
        assert statuses(node) == ["unread"] * GPUS
        assert outcome.down_seconds(node.state, node.now) == 0
    assert node.last_reply.stalled_seconds > 890
    node.driver = "quick"
    node.scrapes_with_prompt_workers(1)
    assert (statuses(node), node.last_reply.worker_restarts) == (["ok"] * GPUS, 0)


def test_opening_counts_as_down_only_after_its_own_timeout():
    node = Node()
    node.driver = "open hangs"
    node.time_passes(outcome.OPEN_TIMEOUT_SECONDS - 10)
    node.read()
    assert (node.last_reply.driver.reason, node.last_reply.stalled_seconds) == ("starting", None)
    assert outcome.down_seconds(node.state, node.now) == 0
    node.time_passes(30)
    node.read()
    assert (node.last_reply.driver.reason, outcome.down_seconds(node.state, node.now)) == ("timeout", 20)


def test_a_library_that_crashes_on_every_gpu_is_a_driver_that_is_down():
    node = serving_node()
    node.faults, node.ever_faulty = dict.fromkeys(range(GPUS), "crash"), set()
    for _ in range(10):
        node.scrapes_with_prompt_workers(1)
        assert node.last_reply.driver.state is DriverState.DOWN
    assert node.last_reply.driver.reason == "crash"
