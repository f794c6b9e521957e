"""The whole life of a node, at random. The test knows the truth: no sick card may be ok, and no healthy one blamed."""

import random
from dataclasses import dataclass, field

import pytest

from nvgpu_exporter.model import DriverState, Health
from nvgpu_exporter.model.raw import KernelNote, XidEvent
from tests.state.node import Node, address, on_the_bus

CURED_BY = {48: {"reset", "reload", "reboot", "clear"}, 79: {"reboot", "clear"}, 142: {"clear"}}


@dataclass
class Card:
    """The truth about one card."""

    faults: set = field(default_factory=set)
    failures: int = 0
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
        return self.dice.choice(sorted(self.node.slots))

    def _cure(self, how, names):
        for name in names:
            card = self.cards[name]
            card.faults = {code for code in card.faults if how not in CURED_BY[code]}
            card.reset_at = card.reset_at if how == "clear" else self.node.now.at

    def _write(self, report):
        self.log.append(report)
        if self.is_running:
            self._catch_up(is_live=True)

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

        def load():
            node.load(text)
            for request in requests:
                node.tracker.carry_out(request)

        is_late = self.dice.random() < 0.4
        self.logged_up_to *= not is_late  # without the cursor, the whole log is searched again
        for step in [lambda: self._catch_up(False), self._read, load][:: 1 if is_late else -1]:
            step()
        node.unknown_past = ""
        self._read()

    def _read(self):
        node = self.node
        uptimes = {name: {"uptime_seconds": node.now.at + 15 - self.cards[name].reset_at} for name in node.slots}
        node.faults = uptimes if self.has_uptime else {}
        snapshot = node.read()
        if node.unknown_past:
            assert all(gpu.verdict is None or gpu.verdict.health for gpu in snapshot.gpus)
            return
        assert node.gpus.keys() == node.slots.keys() | self.dead
        assert snapshot.verdict.health is Health.OK or self.hidden | self.in_vms
        for name, gpu in node.gpus.items():
            failed = {each.reason for each in gpu.verdict.problems if each.health is Health.FAILED}
            assert failed == {f"xid_{code}" for code in self.cards[name].faults} | (
                {"missing"} if name in self.dead else set()
            )
            assert sum(gpu.faults_total.values()) <= self.cards[name].failures
            is_offender = any(each.reason == "repeat_offender" for each in gpu.verdict.problems)
            assert not is_offender or self.cards[name].failures >= 3
        ids = [event.id for event in node.state.events]
        assert ids == sorted(set(ids))

    def _boot(self):
        self.kill()
        node = self.node
        node.boots, node.now = node.boots + 1, node.now._replace(at=60.0, unix_seconds=node.now.unix_seconds + 200)
        self._cure("reboot", self.cards)
        self.log, self.logged_up_to, self.in_vms = [], 0, set()
        self._plug()
        if self.node.slots and self.dice.random() < 0.3:
            self.fault()
        self._start()

    def fault(self):
        name, code, node = self._pick(), self.dice.choice([48, 48, 79, 142, 31]), self.node
        card = self.cards[name]
        if code in CURED_BY:
            card.failures += not card.faults
            card.faults.add(code)
        if self.is_running and self.dice.random() < 0.5:
            node.report(XidEvent(code, 1, node.now.unix_seconds, "xid_events", name, address(node.slots[name])))
        self._write(XidEvent(code, 1, node.now.unix_seconds, "kernel_log", pci_bus_id=address(node.slots[name])))

    def reset(self):
        self._cure("reset", [name := self._pick()])
        if not (self.has_uptime and self.dice.random() < 0.5):
            self._ask("reset", name)
        else:  # nobody tells us
            self.node.wait(20)
            self._start()
            self._read()

    def reload(self):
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
        if not self.dead:
            self.in_vms = set() if self.in_vms or len(self.node.slots) < 2 else {self._pick()}
            self._plug()
            self._read()


STEPS = [name for name in vars(World) if not name.startswith("_")] + ["fault", "fault", "read", "kill"]


@pytest.mark.parametrize("seed", range(60))
def test_no_sick_card_is_ok_and_no_healthy_one_is_blamed(seed):
    world = World(seed)
    for step in [*world.dice.choices(STEPS, k=40), "read"]:
        print(step, world.bays, world.dead, world.hidden, world.in_vms)  # pytest shows it on failure
        world.node.wait(world.dice.choice([0.5, 30, 4000]))
        getattr(world, step)()
