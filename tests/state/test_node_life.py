"""The whole life of a node, at random. The test knows the truth: no sick card may be ok, and no healthy one blamed."""

import random
from dataclasses import dataclass, field

import pytest

from nvgpu_exporter.model import DriverState, Health, Status
from nvgpu_exporter.model.raw import KernelNote, XidEvent
from tests.state.node import Node, address, on_the_bus

CURED_BY = {48: {"reset", "reload", "reboot", "clear"}, 79: {"reboot", "clear"}, 142: {"clear"}}
SILENT_REASONS = {Status.LOST: {"lost"}, Status.STUCK: {"hung"}}


@dataclass
class Card:
    """The truth about one card."""

    faults: set = field(default_factory=set)
    failures: int = 0
    """By its own fault."""
    plain_failures: int = 0
    """Those that an exporter saw begin, while no other card failed."""
    excused_failures: int = 0
    reset_at: float = 0.0


class World:
    """Each method without an underscore is something that can happen."""

    def __init__(self, seed):
        self.dice, self.node = random.Random(seed), Node("")
        self.has_uptime = self.dice.random() < 0.5
        self.cards = {name: Card() for name in "abcd"}
        self.bays = list(self.cards)
        """The card in each physical slot."""
        self.dead, self.hidden, self.in_vms, self.shelf = set(), set(), set(), []
        self.log, self.requests, self.logged_up_to, self.is_running = [], [], 0, True
        self.silent, self.second = {}, None
        """The status of each card that gives no UUID until a reboot; a second exporter, which cannot save."""
        self.shifts_addresses = self.dice.random() < 0.5
        self._plug()
        self._read()

    def _plug(self):
        present = [name for name in self.bays if name not in self.dead]
        self.places = {name: (present if self.shifts_addresses else self.bays).index(name) for name in present}
        self.node.slots = {name: slot for name, slot in self.places.items() if name not in self.hidden | self.in_vms}
        drivers = {name: "vfio-pci" if name in self.in_vms else "nvidia" for name in present}
        self.node.bus = tuple(on_the_bus(slot, drivers[name]) for name, slot in self.places.items())

    def _pick(self):
        return self.dice.choice(sorted(self.node.slots.keys() - self.silent.keys()))

    def _cure(self, how, names):
        for name in names:
            card = self.cards[name]
            card.faults = {code for code in card.faults if how not in CURED_BY[code]}
            card.reset_at = card.reset_at if how == "clear" else self.node.now.at

    def _write(self, report):
        self.log.append(report)
        if self.is_running:
            self._catch_up(is_live=True)
        if self.second:
            self.second.report(report)

    def _catch_up(self, is_live):
        for report in self.log[self.logged_up_to :]:
            self.node.report(report, is_live)
        self.logged_up_to = len(self.log)

    def _ask(self, kind, name):
        self.requests.append(self.node.request(kind, name))
        if self.is_running:
            self.node.tracker.carry_out(self.requests.pop())

    def _start(self):
        """The history, the requests and the log arrive in any order, and reads may come between them."""
        if self.is_running:
            return
        node, text, requests = self.node, self.saved, self.requests
        node.tracker, node.unknown_past, self.requests, self.is_running = node.new_tracker(), "loading", [], True
        takes_over, self.second = self.second, None

        def load():
            node.load(text)
            for request in requests:
                node.tracker.carry_out(request)

        is_late = self.dice.random() < 0.4
        self.logged_up_to *= not is_late  # without the cursor, the whole log is searched again
        steps = [lambda: self._catch_up(False), self._read, load][:: 1 if is_late else -1]
        if takes_over:
            node.tracker, self.logged_up_to, steps = takes_over, len(self.log), [load]
        for step in steps:
            step()
        node.unknown_past = ""
        self._read()

    def _read(self):
        node = self.node
        uptimes = {name: {"uptime_seconds": node.now.at + 15 - self.cards[name].reset_at} for name in node.slots}
        node.faults = (uptimes if self.has_uptime else {}) | self.silent
        snapshot = node.read()
        if node.unknown_past:
            assert all(gpu.verdict is None or gpu.verdict.health for gpu in snapshot.gpus)
            return
        assert node.gpus.keys() == node.slots.keys() | self.dead
        assert snapshot.verdict.health is Health.OK or self.hidden | self.in_vms
        for name, gpu in node.gpus.items():
            card = self.cards[name]
            failed = {each.reason for each in gpu.verdict.problems if each.health is Health.FAILED}
            others = {"missing"} if name in self.dead else SILENT_REASONS.get(self.silent.get(name), set())
            assert failed == {f"xid_{code}" for code in card.faults} | others
            assert card.plain_failures <= sum(gpu.faults_total.values()) <= card.failures + card.excused_failures
            is_offender = any(each.reason == "repeat_offender" for each in gpu.verdict.problems)
            assert card.failures >= 3 if is_offender else card.plain_failures < 3
        ids = [event.id for event in node.state.events]
        assert ids == sorted(set(ids))

    def _boot(self):
        self.kill()
        node = self.node
        node.boots, node.now = node.boots + 1, node.now._replace(at=60.0, unix_seconds=node.now.unix_seconds + 200)
        self._cure("reboot", self.cards)
        self.log, self.logged_up_to, self.in_vms, self.silent, self.second = [], 0, set(), {}, None
        self._plug()
        if self.node.slots and self.dice.random() < 0.3:
            self.fault()
        self._start()

    def _alone(self, name):
        """Whether the card is seen to work, and what it does next is apart from all that happened before."""
        self.read()
        self.node.wait(200)
        self._read()
        return not self.cards[name].faults

    def fault(self):
        self._xid(self._pick(), self.dice.choice([48, 48, 79, 142, 31]))

    def fail_in_plain_sight(self):
        name = min(self.node.slots.keys() - self.silent.keys())  # mostly the same one, so that it becomes an offender
        self.cards[name].plain_failures += self._alone(name)
        self._xid(name, 48)
        self._read()
        self.node.wait(20)
        self._cure("reset", [name])
        self._ask("reset", name)

    def fall_silent(self):
        if self.silent or self.dead or len(self.node.slots) < 2:
            return
        works = self._alone(name := self._pick())
        self.cards[name].failures += works
        self.cards[name].plain_failures += works
        self.silent[name] = self.dice.choice(list(SILENT_REASONS))
        self.node.faults |= self.silent
        for _ in range(6):
            self.node.read()
        self._read()

    def unplug(self):
        if self._alone(name := self._pick()):
            self._write(KernelNote("unplugged", "", self.node.now.unix_seconds))
            self._xid(name, 79)
            self.cards[name].failures -= 1
            self.cards[name].excused_failures += 1
            self.node.wait(200)

    def start_a_second_exporter(self):
        """It lists the GPUs and follows the log. When the first one is killed, it takes the folder over."""
        self.read()
        node, first, text = self.node, self.node.tracker, self.node.saved()
        node.tracker = self.second = node.new_tracker()
        node.load(text)
        self._read()
        node.tracker = first

    def _xid(self, name, code):
        node = self.node
        card = self.cards[name]
        if code in CURED_BY:
            card.failures += not card.faults
            card.faults.add(code)
        if self.is_running and self.dice.random() < 0.5:
            node.report(XidEvent(code, 1, node.now.unix_seconds, "xid_events", name, address(node.slots[name])))
        self._write(XidEvent(code, 1, node.now.unix_seconds, "kernel_log", pci_bus_id=address(node.slots[name])))

    def reset(self):
        self.node.wait(11)  # an uptime is only trusted to 10 s
        self._cure("reset", [name := self._pick()])
        if not (self.has_uptime and self.dice.random() < 0.5):
            self._ask("reset", name)
        else:  # nobody tells us
            self.node.wait(20)
            self._start()
            self._read()

    def reload(self):
        if self.silent:  # the module cannot be unloaded
            return
        self._cure("reload", self.cards)
        self._write(KernelNote("driver_loaded", "", self.node.now.unix_seconds))

    def clear(self):
        self._cure("clear", [name := self._pick()])
        self._ask("clear", name)

    def release(self):
        if self.is_running:
            self.node.release()
            self.node.read(DriverState.RELEASED)

    def read(self):
        self._start()
        self._read()

    def kill(self):
        if self.is_running:
            self.saved, self.is_running = self.node.saved(), False

    def reboot(self):
        self._start()  # or nobody would ever have seen this boot's log
        self._boot()

    def trade_slots(self):
        self._start()
        if not self.dead:
            self.dice.shuffle(self.bays)
            self.hidden = set()
        self._boot()

    def replace_a_card(self):
        self._start()
        if self.dead or self.hidden:
            return
        new = self.shelf.pop() if self.shelf and self.dice.random() < 0.5 else f"new-{len(self.cards)}"
        self.cards.setdefault(new, Card())
        bay = self.dice.randrange(len(self.bays))
        self.shelf.append(self.bays[bay])
        self.bays[bay] = new
        self._boot()

    def lose_or_revive_a_card(self):
        self._start()
        if not self.hidden:
            self.dead = set() if self.dead else {self._pick()}
            for name in self.dead:
                self.cards[name].failures += 1
        self._boot()

    def give_a_subset(self):
        self._start()
        if not self.dead:
            self.hidden = set(self.dice.sample(self.bays, self.dice.choice([0, 1, 2])))
        self._boot()

    def pass_to_a_vm_or_back(self):
        self._start()
        if not (self.dead or self.silent):
            self.in_vms = set() if self.in_vms or len(self.node.slots) < 2 else {self._pick()}
            self._plug()
            self._read()


STEPS = [name for name in vars(World) if not name.startswith("_")] + [
    "fault",
    "fault",
    "fail_in_plain_sight",
    "read",
    "kill",
]


@pytest.mark.parametrize("seed", [*range(60), 973])
def test_no_sick_card_is_ok_and_no_healthy_one_is_blamed(seed):
    world = World(seed)
    for step in [*world.dice.choices(STEPS, k=40), "read"]:
        print(step, world.bays, world.dead, world.hidden, world.in_vms)  # pytest shows it on failure
        world.node.wait(world.dice.choice([0.5, 30, 4000]))
        getattr(world, step)()
