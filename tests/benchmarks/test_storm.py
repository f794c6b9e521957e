"""A short run of the fault storm, and proof that its checks can find fault."""

from types import SimpleNamespace

import pytest

from benchmarks.storm.fault_injector import INDEXES, FaultInjector
from benchmarks.storm.invariants import Invariants
from benchmarks.storm.run import Storm
from tests.support.simulator import UUIDS


def test_every_answer_keeps_the_promises_through_every_kind_of_fault():
    # The slack is for a loaded machine: here, late means that a scrape waited for a hang to end.
    storm = Storm(seed=1, timeout_seconds=3, slack_seconds=20, inject_every=5, longest_waves=5, real_kafka=False)
    outcome = storm.run(scrapes=1100, rounds=2)
    assert outcome.problems() == []
    assert set(outcome.faults) == set(FaultInjector.KINDS)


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
    invariants, calm = (
        Invariants(limit_seconds=3),
        SimpleNamespace(hurt=set(), must_be_down=set(), sick=set(), is_slow=False, slicings=0, wave=0),
    )
    invariants.wave([(0.1, 200, answer(5))], calm, oldest_wave=5)
    invariants.wave([(seconds, 200, body)], calm, oldest_wave=6)
    assert set(invariants.violations) == violations
