"""A driver call can hold a lock that a training job wants, so a read makes as few as it can."""

import pytest

from nvgpu_exporter.sim.field_calls import FIELDS_BY_CALL
from tests.support.exporter import Exporter
from tests.support.simulator import DEMO, calls

NOT_SUPPORTED = 3
MIB = 2**20
JOB = {"pid": 1, "memory_bytes": 900 * MIB, "utilization_share": 0}
CONSTANT_READINGS = ("ecc_mode_enabled", "ecc_errors_total", "remapped_rows_total", "row_remap_", "power_limit_watts")


@pytest.fixture
def one_read(start_exporter, tmp_path_factory):
    """The metrics and the calls of one read of one busy GPU, once the reader knows what the GPU supports."""

    def read(*changes):
        journal = tmp_path_factory.mktemp("calls") / "journal"
        script = {"order": [0], "changes": list(changes), "journal": str(journal)}
        exporter = start_exporter(*DEMO, "--read-timeout=60s", script=script)
        exporter.scrape_until(lambda metrics: metrics.find("sm_active_seconds_total"))
        before = calls(journal)
        metrics = exporter.scrape()
        made = calls(journal) - before
        del made["nvmlEventSetWait_v2"]
        return metrics, made

    return read


def values(metrics):
    names = tuple(f"nvidia_gpu_{name}" for name in CONSTANT_READINGS)
    return {(each.name, *each.labels.items()): each.value for each in metrics.samples if each.name.startswith(names)}


def test_a_list_costs_one_call_and_a_field_none_of_its_own(one_read):
    _, made = one_read()
    assert made["nvmlDeviceGetComputeRunningProcesses_v3"] == made["nvmlDeviceGetProcessUtilization"] == 1
    assert made["nvmlDeviceGetSamples"] == made["nvmlDeviceGetFieldValues"] == 2
    assert made.keys() & FIELDS_BY_CALL.keys() == set()
    assert made.total() <= 39, made


def test_a_driver_that_lacks_the_fields_gives_the_same_values_by_single_calls(one_read):
    by_fields, _ = one_read()
    fields = [field for each in FIELDS_BY_CALL.values() for field in each]
    lacking = [{"call": "*FieldValues", "field": field, "error": NOT_SUPPORTED} for field in fields]
    by_calls, made = one_read(*lacking)
    assert len(values(by_fields)) == 10
    assert values(by_calls) == values(by_fields)
    assert by_calls.value("energy_joules_total") > 0
    assert made["nvmlDeviceGetTotalEccErrors"] == 4


def test_a_list_that_is_longer_than_the_first_buffer_is_read_whole(one_read):
    processes = [{"pid": pid, "memory_bytes": 1, "owner": {"user": "alice"}} for pid in range(1, 301)]
    metrics, _ = one_read({"gpu": 0, "set": {"processes": processes}})
    assert metrics.value("workload_memory_used_bytes", user="alice") == 300


@pytest.fixture(scope="module")
def holding(tmp_path_factory):
    """Gives an idle GPU these processes, and reads it: each pid's kinds, and the lists that were asked for."""
    journal = tmp_path_factory.mktemp("lists") / "journal"

    def read(*processes, is_counted=True):
        used_bytes = MIB + sum(process["memory_bytes"] for process in processes) if is_counted else 0
        values = {"processes": processes, "memory_used": used_bytes, "utilization": 0}
        before = calls(journal)
        exporter.play({"set": values}, order=[0], journal=str(journal))
        found = {int(each.labels["pid"]): each.labels["type"] for each in exporter.scrape().find("process_info")}
        names = (name.removeprefix("nvmlDeviceGet").partition("Running") for name in calls(journal) - before)
        return found, {kind for kind, is_list, _ in names if is_list}

    flags = ("--read-timeout=60s", "--read-interval=0", "--collector.processes")
    with Exporter(*DEMO, *flags, script={"order": [0]}) as exporter:
        yield read


def test_an_empty_gpu_costs_no_list_and_one_without_mps_no_mps_list(holding):
    assert [holding() for _ in range(2)][-1] == ({}, set())
    holding(JOB)
    assert holding(JOB | {"memory_bytes": 5000 * MIB}) == ({1: "compute"}, {"Compute", "Graphics"})


@pytest.mark.parametrize("kind", ["compute", "graphics", "mps"])
@pytest.mark.parametrize("others", [(), (JOB,)], ids=["empty", "in use"])
def test_the_smallest_process_is_seen_in_the_read_after_it_comes_and_not_after_it_goes(holding, kind, others):
    newcomer, known = {"pid": 2, "kinds": [kind], "memory_bytes": 4096}, {1: "compute"} if others else {}
    assert [holding(*others)[0] for _ in range(2)] == [known] * 2
    assert [holding(*others, newcomer)[0] for _ in range(2)] == [known | {2: kind}] * 2
    assert holding(*others, newcomer | {"pid": 3})[0] == known | {3: kind}
    assert holding(*others)[0] == known


def test_a_job_is_seen_at_once_where_the_memory_in_use_is_always_0(holding):
    assert [holding(is_counted=False) for _ in range(2)][-1] == ({}, {"Compute"})
    for _ in range(2):
        assert holding(JOB, is_counted=False) == ({1: "compute"}, {"Compute", "Graphics", "MPSCompute"})


def test_a_small_process_that_is_in_two_lists_stays_in_both(holding):
    both = {"pid": 2, "kinds": ["compute", "graphics"], "memory_bytes": MIB}
    assert [holding(both)[0] for _ in range(2)] == [{2: "compute+graphics"}] * 2
