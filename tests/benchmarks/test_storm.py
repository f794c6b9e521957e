"""A short run of the fault storm, and proof that its checks can find fault."""

from collections import Counter
from types import SimpleNamespace

import pytest

from benchmarks.storm.fault_injector import INDEXES, FaultInjector
from benchmarks.storm.invariants import Invariants
from benchmarks.storm.run import Storm
from tests.support.simulator import UUIDS


def test_every_answer_keeps_the_promises_through_every_kind_of_fault():
    # The slack is for a loaded machine: here, late means that a scrape waited for a hang to end.
    storm = Storm(seed=1, timeout_seconds=3, slack_seconds=20, inject_every=4, longest_waves=4, real_kafka=False)
    kinds, history_kinds = FaultInjector.KINDS, FaultInjector.HISTORY_KINDS
    outcome = storm.run(rounds=2, faults=len(kinds), history_faults=len(history_kinds) + 1)
    assert outcome.problems() == []
    assert set(outcome.faults) == {*kinds, *history_kinds}


def answer(wave, gpus=INDEXES, extra=""):
    def family(name, kind, value):
        lines = "".join(f'{name}{"_total" * (kind == "counter")}{{uuid="{UUIDS[gpu]}"}} {value}\n' for gpu in gpus)
        return f"# TYPE {name} {kind}\n{lines}"

    families = family("nvidia_gpu_up", "gauge", 1) + family("nvidia_gpu_pcie_replays", "counter", wave)
    return f"{families}{extra}# EOF\n".encode()


@pytest.mark.parametrize(
    ("seconds", "body", "violations"),
    [
        (0.1, answer(6), set()),
        (3.1, answer(6), {"late"}),
        (0.1, answer(5), {"stale"}),
        (0.1, answer(4), {"stale", "counter fell"}),
        (0.1, answer(6, gpus=INDEXES[1:]), {"healthy GPU missing"}),
        (0.1, answer(6, extra=f'nvidia_gpu_health_status{{uuid="{UUIDS[0]}"}} 2\n'), {"healthy GPU failed"}),
        (0.1, answer(6, extra="a 1\na 2\n"), {"duplicate series"}),
        (0.1, answer(6, extra="a 1.8e19\n"), {"invalid"}),
        (0.1, answer(6, extra='a{name="x"y"} 1\n'), {"invalid"}),
    ],
    ids=lambda value: "+".join(sorted(value)) if isinstance(value, set) else "",
)
def test_the_checks_name_each_broken_promise(seconds, body, violations):
    invariants, calm = Invariants(limit_seconds=3), injector()
    invariants.wave([(0.1, 200, answer(5))], calm, oldest_wave=5)
    invariants.wave([(seconds, 200, body)], calm, oldest_wave=6)
    assert set(invariants.violations) == violations


def injector(broken=(), standing=(), cleared_gpus=(), starts=0):
    host = SimpleNamespace(standing=set(standing), logged=Counter([(0, 79)]), cleared_gpus=cleared_gpus, starts=starts)
    faults = {"excused": {0}, "sick": {0}} if broken else {"excused": set(), "sick": set()}
    return SimpleNamespace(
        host=host, broken=dict(broken), must_be_down=set(), is_slow=False, mig_changes=0, wave=0, **faults
    )


def of_gpu_0(name, value, labels=""):
    kind = "counter" if name.endswith("_total") else "gauge"
    head = f"# TYPE nvidia_gpu_{name.removesuffix('_total')} {kind}"
    return f'{head}\nnvidia_gpu_{name}{{{labels}uuid="{UUIDS[0]}"}} {value}\n'


OK, FAILED = of_gpu_0("health_status", 0), of_gpu_0("health_status", 2)
XID_79 = FAILED + of_gpu_0("health_problem", 1, 'reason="xid_79",')
LOST, STANDING = {0: "the fault"}, [(0, 79)]


@pytest.mark.parametrize(
    ("before", "then", "violations"),
    [
        ((injector(LOST), FAILED), (injector(LOST, starts=1), FAILED), set()),
        ((injector(LOST), FAILED), (injector(LOST, starts=1), OK), {"failed GPU turned ok"}),
        ((injector(LOST), FAILED), (injector(LOST, starts=1), ""), {"failed GPU turned ok"}),
        ((injector(LOST), FAILED), (injector(LOST, cleared_gpus=[0]), OK), set()),
        ((injector(LOST), FAILED), (injector(), OK), set()),
        (
            (injector(standing=STANDING), XID_79),
            (injector(standing=STANDING), OK),
            {"failed GPU turned ok", "Xid forgotten"},
        ),
        ((injector(standing=STANDING), XID_79), (injector(), XID_79), {"Xid not cleared"}),
        ((injector(), OK), (injector(), of_gpu_0("xid_errors_total", 2, 'xid="79",')), {"Xid miscounted"}),
        (
            (injector(), of_gpu_0("faults_total", 2)),
            (injector(starts=1), of_gpu_0("faults_total", 1)),
            {"counter fell"},
        ),
    ],
)
def test_a_failed_gpu_may_turn_ok_only_with_a_cause(before, then, violations):
    invariants = Invariants(limit_seconds=3)
    for wave, (faults, lines) in enumerate([before, before, then]):
        invariants.wave([(0.1, 200, answer(wave, extra=lines))], faults, oldest_wave=wave)
    assert set(invariants.violations) == violations
