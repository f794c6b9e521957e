"""What counts as work, for how long a tenant has done none, and what could have been given back."""

import pytest
from pytest import approx

from nvgpu_exporter.model import Status
from nvgpu_exporter.model.redaction import redact_owner
from tests.billing.node import GIB, POD_A, SPINNING, XORG, Node, in_pod, run


def play(node, start_minute, end_minute, *running, **options):
    for minute in range(start_minute, end_minute + 1):
        node.read(minute * 60, *running, **options)
    return node


@pytest.mark.parametrize("engine", ["encoder", "decoder", "jpeg", "optical_flow"])
def test_a_video_engine_is_work(engine):
    node = Node().minute(run(0.0, user="video"), readings={f"{engine}_utilization_ratio": 0.9})
    assert (node.bill("user")["video"][:3], node.workload(user="video").working) == ((60, 54, 6), True)


@pytest.mark.parametrize("transcoder", [run(0.0, video=0.9, user="video"), run(0.01, user="video")])
def test_a_neighbours_video_is_not_an_idle_tenants_work(transcoder):
    node = Node().minute(transcoder, run(0.0, user="idle"), readings={"encoder_utilization_ratio": 0.9})
    assert {user: totals[:3] for user, totals in node.bill("user").items()} == {
        "video": (30, 30, 0),
        "idle": (30, 0, 30),
    }


def test_video_that_could_be_either_tenants_calls_neither_idle():
    node = Node().minute(run(0.0, user="a"), run(0.0, user="b"), readings={"encoder_utilization_ratio": 0.9})
    assert [each.working for each in node.gpu.workloads] == [None, None]


def test_a_job_that_spins_wastes_its_time():
    job = Node().minute(run(1.0, slurm_job="7"), readings=SPINNING).workload(slurm_job="7")
    assert (job.working, job.spinning, job.utilization_ratio, job.idle_duration_seconds) == (False, True, 1, 60)
    assert (job.busy_seconds, job.idle_seconds, job.spinning_seconds, job.energy_joules) == (0, 60, 60, 6000)


@pytest.mark.parametrize(
    ("readings", "rates"),
    [
        ({"power_watts": 350}, {}),
        ({"power_watts": None}, {}),
        ({"memory_utilization_ratio": 0.03}, {}),
        ({"memory_utilization_ratio": None}, {}),
        ({"utilization_ratio": 0.9}, {}),
        ({"power_default_limit_watts": 300, "power_watts": 80}, {}),  # its mean since the last read is 100 W
        ({"pcie_throughput_bytes_per_second.rx": 2e8}, {}),
        ({}, {"nvlink_bytes_total.tx": 1e9}),
        ({}, {"pipe_active_seconds_total.fp64": 0.05}),
    ],
)
def test_any_sign_of_work_or_any_doubt_keeps_a_job_busy(readings, rates):
    job = Node().minute(run(1.0, slurm_job="7"), readings=SPINNING | readings, rates=rates).workload(slurm_job="7")
    assert (job.working, job.spinning, job.busy_seconds) == (True, False, 60)


def test_a_job_that_is_filling_its_memory_does_not_spin():
    node = Node().read(0, run(1.0, user="a"), readings=SPINNING | {"memory_used_bytes": GIB})
    assert node.read(60, run(1.0, user="a"), readings=SPINNING | {"memory_used_bytes": 2 * GIB}).workload().working


@pytest.mark.parametrize("ratio", [0.01, 0.3])
def test_a_service_with_a_request_every_14_minutes_has_nothing_to_give_back(ratio):
    node = Node()
    for minute in range(120):
        node.read(minute * 60, run(0.0 if minute % 14 else ratio, user="service"))
    assert node.workload().idle_seconds > 6900
    assert node.workload().reclaimable_seconds == 0


@pytest.mark.parametrize(("others", "working"), [((), True), ((XORG,), False)])
def test_without_figures_per_process_the_drivers_samples_show_a_sole_tenants_short_requests(others, working):
    readings = {"utilization_ratio": 0.0, "utilization_peak_ratio": 0.4}
    assert Node().minute(run(user="service"), *others, readings=readings).workload(user="service").working is working


@pytest.mark.parametrize(("bytes_per_second", "working"), [(4e8, True), (1e6, False)])
def test_a_rank_that_only_copies_a_checkpoint_works(bytes_per_second, working):
    node = play(Node(), 0, 20, run(0.0, slurm_job="7"), rates={"pcie_bytes_total.tx": bytes_per_second})
    assert (node.workload().working, node.workload().reclaimable_seconds) == (working, 0 if working else 1200)


def test_a_stretch_is_reclaimable_from_its_start_once_it_has_lasted_15_minutes():
    busy, idle = run(1.0, user="ada"), run(0.0, user="ada")
    node = play(play(Node(), 0, 10, busy), 11, 24, idle)
    assert (node.workload().idle_duration_seconds, node.workload().reclaimable_seconds) == (14 * 60, 0)
    assert play(node, 25, 25, idle).workload().reclaimable_seconds == 15 * 60
    node.read(26 * 60, status=Status.UNREAD)
    assert play(node, 27, 30, idle).workload().idle_duration_seconds == 20 * 60
    after = play(play(node, 31, 31, busy), 32, 40, idle).workload()
    assert (after.idle_duration_seconds, after.reclaimable_seconds, after.idle_seconds) == (540, 1200, 1740)


def test_hidden_labels_do_not_change_what_is_reclaimable():
    node = play(Node(labels=()), 0, 20, run(0.0, user="idle"), run(1.0, user="busy"))
    assert (node.workload().reclaimable_seconds, node.workload().working) == (approx(600), True)


def test_the_clock_of_a_pod_that_never_opened_its_gpu_runs_too():
    (given,) = play(Node(), 0, 20, given=(POD_A,)).gpu.allocations
    assert (given.is_unused, given.working, given.idle_duration_seconds) == (True, False, 1200)


def test_a_tenants_idle_launcher_is_shown_as_working_with_it():
    node = Node().minute(in_pod("a", 1.0), in_pod("a", 0.0, command="launcher"), given=(POD_A,))
    assert {(each.tenant, each.working) for each in (*node.gpu.workloads, *node.gpu.allocations)} == {(1, True)}


@pytest.mark.parametrize("given", [(), (POD_A,)])
def test_two_jobs_in_one_pod_are_two_tenants_even_if_their_numbers_are_hidden(given):
    labels = ("namespace", "pod", "command")
    jobs = in_pod("a", 0.5, "train", slurm_job="1"), in_pod("a", 0.0, "wait", slurm_job="2")
    node = Node(labels).minute(*jobs, given=given)
    assert [(each.owner, each.tenant, each.working, each.held_seconds) for each in node.gpu.workloads] == [
        (redact_owner(jobs[0][0], labels), 1, True, 30),
        (redact_owner(jobs[1][0], labels), 2, False, 30),
    ]
    assert node.bill("pod") == {"a": (60, 30, 30, 6000)}
    assert node.read(120, jobs[1], given=given).workload(command="wait").tenant == 2
