import pytest

from nvgpu_exporter.model import Allocation, Driver, DriverState, Gpu, Owner, Process, Snapshot
from nvgpu_exporter.model.redaction import redact
from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.monitor import SamplerSettings
from nvgpu_exporter.settings.workloads import WorkloadSettings
from nvgpu_exporter.wiring.workloads import describe_redaction

GPU = Gpu(
    "GPU-a",
    0,
    processes=(Process(7, ("compute",), owner=Owner("alice", "python", "main", "ml", "a", "42")),),
    allocations=(Allocation("ml", "a", "main"), Allocation("ml", "b", "main"), Allocation("ml", "c", "main", 1)),
)


def shown(*flags):
    snapshot = Snapshot("node", "nvml", 0, 0, Driver(DriverState.UP), (GPU,))
    settings = load(WorkloadSettings, flags)
    return redact(snapshot, settings.workloads_labels, settings.collector_processes).gpus[0]


def test_pids_are_shown_only_when_asked_for():
    assert (shown().processes, shown().allocations) == (None, GPU.allocations)
    assert shown("--collector.processes") == GPU


def test_a_hidden_label_is_blank_in_processes_and_allocations_and_leaves_no_duplicates():
    gpu = shown("--collector.processes", "--workloads.labels", "namespace,command,namespace")
    assert gpu.processes[0].owner == Owner(command="python", namespace="ml")
    assert gpu.allocations == (Allocation("ml", "", ""), Allocation("ml", "", "", 1))


def test_none_hides_every_label():
    assert shown("--collector.processes", "--workloads.labels", "none").processes[0].owner == Owner()


def test_the_log_line_says_what_is_shown():
    assert describe_redaction(load(SamplerSettings, ["--workloads.labels", "pod,user"])) == (
        "owner labels shown over HTTP: user, pod (--workloads.labels); pids are hidden (--collector.processes)"
    )


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [("--workloads.labels", "usr", "there is no label 'usr'"), ("--workloads.max-owners", "0", "greater than")],
)
def test_a_bad_value_is_refused(flag, value, message):
    with pytest.raises(UserError, match=f"{flag}: .*{message}"):
        load(WorkloadSettings, [flag, value])
