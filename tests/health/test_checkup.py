import pytest

from nvgpu_exporter.health.checkup import check_node
from nvgpu_exporter.health.report import as_json, as_text
from nvgpu_exporter.model import Driver, DriverState, Gpu, Health, Problem, Snapshot, Status, Verdict


def node(*gpus, state=DriverState.UP):
    return Snapshot("node-7", "nvml", 0, 0, Driver(state, cause="no driver", cure="install one"), gpus)


def judged(index, health, reason="", action="", **fields):
    problems = (Problem(reason, action, health, "Figures."),) if reason else ()
    return Gpu(f"GPU-{index}", index, verdict=Verdict(health, problems), **fields)


WELL = judged(0, Health.OK)
HOT = judged(1, Health.DEGRADED, "too_hot", "check_cooling")
GONE = judged(2, Health.FAILED, "gone", "reboot_node", status=Status.GONE)
HIDDEN = Gpu("unknown-3", 3, status=Status.NO_PERMISSION)


@pytest.mark.parametrize(
    ("snapshot", "expected_gpus", "status", "headline"),
    [
        (node(WELL, judged(1, Health.OK, "xid_31", "check_app")), 1, 0, "OK: 2 GPUs ok"),
        (node(WELL, HIDDEN), 2, 0, "OK: 1 GPU ok, 1 hidden from this user"),
        (node(WELL, HOT), 2, 1, "DEGRADED: GPU 1 too_hot (check_cooling)"),
        (node(WELL, HOT, GONE), 0, 2, "FAILED: GPU 2 gone (reboot_node), GPU 1 too_hot (check_cooling)"),
        (node(WELL, GONE), 2, 2, "FAILED: 1 GPU found, 2 expected (reboot_node), GPU 2 gone (reboot_node)"),
        (node(), 1, 2, "FAILED: 0 GPUs found, 1 expected (reboot_node)"),
        (node(), 0, 3, "UNKNOWN: the driver lists no GPU"),
        (node(HIDDEN), 1, 3, "UNKNOWN: this user may open no GPU; check /dev/nvidia*"),
        (node(state=DriverState.DOWN), 8, 3, "UNKNOWN: no driver; install one"),
        (node(state=DriverState.RELEASED), 8, 3, "UNKNOWN: the driver is released; SIGUSR2 takes it back"),
    ],
)
def test_a_node_is_as_sick_as_its_worst_gpu(snapshot, expected_gpus, status, headline):
    checkup = check_node(snapshot, expected_gpus)
    assert (checkup.exit_status, as_text(checkup).splitlines()[0]) == (status, headline)
    assert as_json(checkup)["health"] == headline.partition(":")[0].lower()


def test_outside_text_reaches_neither_the_terminal_nor_nagios_as_a_command():
    gpu = judged(0, Health.FAILED, "new_reason", "new_action", name="\x1b[2J|load=9\nOK")
    assert as_text(check_node(node(gpu))).splitlines()[1:] == [
        r"GPU 0  failed    GPU-0  \x1b[2J/load=9\nOK",
        "    new_reason: Figures.",
        "    next, new_action: See the docs of the exporter's version.",
    ]
