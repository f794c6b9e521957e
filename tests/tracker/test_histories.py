"""Random histories, against a model of the rules that is only a few lines long."""

from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.model import DriverState, Health, Status
from tests.tracker.node import started

ENDED_BY = {48: {"release", "reboot"}, 79: {"reboot"}, 142: set()}
GPU = st.sampled_from("ab")
STEP = st.one_of(
    st.tuples(st.just("xid"), GPU, st.sampled_from([*ENDED_BY, 31])),
    st.tuples(st.sampled_from(["restart", "release", "reboot", "read", "read while down"])),
    st.tuples(st.sampled_from(["clear", "unread"]), GPU),
)


@given(st.lists(STEP, max_size=30))
def test_a_gpu_is_failed_exactly_while_an_xid_stands_and_each_failure_counts_once(steps):
    node = started("ab")
    standing, failures = {"a": set(), "b": set()}, {"a": 0, "b": 0}
    for step, *arguments in [*steps, ("read",)]:
        node.faults.clear()
        if step == "xid":
            name, code = arguments
            node.xid(name, code)
            if code in ENDED_BY:
                failures[name] += not standing[name]
                standing[name].add(code)
        elif step == "clear":
            node.clear(*arguments)
            standing[arguments[0]].clear()
        elif step in ("restart", "release", "reboot"):
            getattr(node, step)()
            standing = {
                name: {code for code in codes if step not in ENDED_BY[code]} for name, codes in standing.items()
            }
        else:
            node.faults = dict.fromkeys(arguments, Status.UNREAD)
            node.read(DriverState.DOWN if step == "read while down" else DriverState.UP)
            assert list(node.gpus) == ["a", "b"]
            for name, gpu in node.gpus.items():
                assert bool(gpu.verdict and gpu.verdict.health is Health.FAILED) == bool(standing[name])
                assert sum(gpu.faults_total.values()) == failures[name]
    ids = [event.id for event in node.state.events]
    assert ids == sorted(set(ids))
