import pytest

from nvgpu_exporter.commands.check.formats import as_json, as_text
from nvgpu_exporter.health.actions import verdict_of
from nvgpu_exporter.health.node_health import check_node
from nvgpu_exporter.model import Driver, DriverState, Gpu, Health, Problem, Snapshot, Status


def node(*gpus, state=DriverState.UP, **fields):
    return Snapshot("node-7", "nvml", 0, 0, Driver(state, cause="no driver", cure="install one"), gpus, **fields)


def verdict(health, reason, action):
    return verdict_of([Problem(reason, action, health, "Figures.")])


def judged(index, health, reason="", action="", **fields):
    problems = (Problem(reason, action, health, "Figures."),) if reason else ()
    return Gpu(f"GPU-{index}", index, verdict=verdict_of(problems), **fields)


WELL = judged(0, Health.OK)
HOT = judged(1, Health.DEGRADED, "too_hot", "check_cooling")
GONE = judged(2, Health.FAILED, "gone", "reboot_node", status=Status.GONE)
HIDDEN = Gpu("unknown-3", 3, status=Status.NO_PERMISSION)
UNREAD = Gpu("GPU-4", 4, status=Status.UNREAD)
STALLED = {"stalled_seconds": 90, "verdict": verdict(Health.DEGRADED, "driver_stalled", "check_logs")}
SWITCH_FAILED = verdict(Health.FAILED, "nvswitch_fatal", "reboot_node")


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
        (node(WELL, UNREAD), 2, 3, "UNKNOWN: the driver is slow: no verdict yet on GPU 4"),
        (node(HOT, UNREAD), 2, 1, "DEGRADED: GPU 1 too_hot (check_cooling)"),
        (node(UNREAD, **STALLED), 8, 1, "DEGRADED: node driver_stalled (check_logs)"),
        (node(state=DriverState.DOWN, **STALLED), 8, 1, "DEGRADED: node driver_stalled (check_logs)"),
        (node(HOT, state=DriverState.DOWN), 0, 3, "UNKNOWN: no driver; install one"),
        (node(GONE, state=DriverState.DOWN), 0, 2, "FAILED: GPU 2 gone (reboot_node)"),
        (node(WELL, verdict=SWITCH_FAILED), 1, 2, "FAILED: node nvswitch_fatal (reboot_node)"),
        (node(WELL, verdict=verdict(Health.OK, "nvswitch_error", "check_logs")), 1, 0, "OK: 1 GPU ok"),
    ],
)
def test_a_node_is_as_sick_as_its_worst_gpu(snapshot, expected_gpus, status, headline):
    node_health = check_node(snapshot, expected_gpus)
    assert (node_health.exit_status, as_text(node_health).splitlines()[0]) == (status, headline)
    assert as_json(node_health)["health"] == headline.partition(":")[0].lower()


def test_outside_text_reaches_neither_the_terminal_nor_nagios_as_a_command():
    gpu = judged(0, Health.FAILED, "new_reason", "new_action", name="\x1b[2J|load=9\nOK")
    assert as_text(check_node(node(gpu))).splitlines()[1:] == [
        r"GPU 0  failed    GPU-0  \x1b[2J/load=9\nOK",
        "    new_reason: Figures.",
        "    next, new_action: See the docs of the exporter's version.",
    ]


def test_the_strongest_step_comes_first_and_a_weaker_repair_is_dropped():
    problems = (
        Problem("critically_hot", "check_cooling", Health.FAILED, "Hot."),
        Problem("xid_62", "reset_gpu", Health.FAILED, "Halted."),
        Problem("page_retirement_pending", "reboot_node", Health.DEGRADED, "Pending."),
    )
    checked = check_node(node(Gpu("GPU-0", 0, verdict=verdict_of(problems))))
    steps = [line.partition(":")[0].strip() for line in as_text(checked).splitlines() if "next," in line]
    assert steps == ["next, reboot_node", "next, check_cooling"]
    assert as_json(checked)["gpus"][0]["problems"][0]["next_step"] == "Drain the node and reboot it."
