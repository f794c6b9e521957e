"""The comparison that `pytest -m gpu` makes, on stand-ins: a replayed report against that report."""

import json
import re

import pytest

from nvgpu_exporter.catalogue import INFO, READINGS
from tests.hardware import comparison, nvidia_smi
from tests.support.exporter import Exporter, run
from tests.support.programs import CAPTURES, ROOT

FIXTURES = ROOT / "tests" / "fixtures"
REPORT = (FIXTURES / "two-gpus.xml").read_text()
H100 = "GPU-aaaaaaaa-1111-4222-8333-444444444444"
# What `nvidia-smi -q` leaves out, for the simulator and as nvidia-smi's other commands print it.
BEYOND_THE_REPORT = {
    "compute_capability": [9, 0],
    "nvlink_states": [1, 0],
    "nvlink_kib": {"tx": 700, "rx": 900},
    "nvlink_errors": {"replay": 5, "recovery": 6, "crc": 7},
}
ANSWERS = {
    "-s": "\t Link 0: 26.562 GB/s\n\t Link 1: <inactive>\n",
    "d": "".join(f"\t Link {link}: Data Tx: 700 KiB\n\t Link {link}: Data Rx: 900 KiB\n" for link in (0, 1)),
    "-e": "\t Link 0: Replay Errors: 5\n\t Link 0: Recovery Errors: 6\n\t Link 0: CRC Errors: 7\n\n"
    "\t Link 1: Replay Errors: 0\n\t Link 1: Recovery Errors: 0\n\t Link 1: CRC Errors: 0\n",
}
OUTPUTS = {
    "-x": REPORT,
    "--format=csv": f"uuid, compute_cap\n{H100}, 9.0\n",
    **{last: f"GPU 0: NVIDIA H100 PCIe (UUID: {H100})\n{lines}" for last, lines in ANSWERS.items()},
}


def showing(*looks):
    """An nvidia-smi that shows each of `looks` in turn, then the last for ever. Each is outputs by last argument."""
    left = [None, *looks]

    def answer(*arguments):
        if arguments[-1] == "-x" and len(left) > 1:
            del left[0]
        return left[0].get(arguments[-1], "")

    return answer


def but(old, new):
    assert any(old in text for text in OUTPUTS.values())
    return {last: text.replace(old, new, 1) for last, text in OUTPUTS.items()}


@pytest.fixture(scope="module")
def snapshot():
    script = {"changes": [{"gpu": 0, "set": BEYOND_THE_REPORT}]}
    with Exporter("--replay", FIXTURES / "two-gpus.xml", *comparison.FLAGS, script=script) as exporter:
        return comparison.fresh_snapshot(exporter)


def differing(snapshot, *looks, attempts=1):
    return {key for _, key in comparison.differences(lambda: snapshot, showing(*looks), attempts)}


def test_a_machine_agrees_with_its_own_report(snapshot):
    verdicts = comparison.compare_once(lambda: snapshot, showing(OUTPUTS))

    assert set(verdicts.values()) == {None}
    assert len(verdicts) > 150


@pytest.mark.parametrize(
    "report", [FIXTURES / "mig.xml", FIXTURES / "old-driver.xml", *CAPTURES.glob("rtx-4000*.xml")], ids=lambda p: p.name
)
def test_so_do_other_kinds_of_machine(report):
    replayed = json.loads(run("snapshot", "--format", "json", "--replay", report, *comparison.FLAGS).stdout)

    assert differing(replayed, {"-x": report.read_text()}) == set()


@pytest.mark.parametrize(
    ("old", "new", "keys"),
    [
        ("66 C", "69 C", {"temperature_celsius"}),
        ("61440 MiB", "61920 MiB", {"memory_used_bytes"}),  # as if the reserve counted as used
        ("345.00 W", "350.00 W", {"power_limit_watts"}),
        ("96.00.30.00.01", "96.00.30.00.02", {"vbios_version"}),
        ("250000 us", "250 us", {"clock_event_seconds_total.sw_thermal_slowdown"}),
        ("60000 MiB", "120000 MiB", {"memory of pid 4100"}),
        ("<inactive>", "26.562 GB/s", {"nvlink_link_up.1", "nvlink_links_up"}),
        ("CRC Errors: 7", "CRC Errors: 8", {"nvlink_link_errors_total.0.crc", "nvlink_errors_total.crc"}),
        ("<fan_speed>N/A", "<fan_speed>40 %", {"fan_speed_ratio.0"}),  # we lack it
        ("<memory_temp>71 C", "<memory_temp>N/A", {"memory_temperature_celsius"}),  # we made it up
    ],
)
def test_a_value_that_differs_is_named(snapshot, old, new, keys):
    assert differing(snapshot, but(old, new), attempts=3) == keys


def test_a_gpu_that_we_missed_differs_in_everything(snapshot):
    assert {"name", "temperature_celsius"} < differing(snapshot | {"gpus": snapshot["gpus"][:1]}, OUTPUTS)


def test_a_moving_value_must_lie_between_the_two_looks(snapshot):
    cool, warm, hot = (but("66 C", f"{degrees} C") for degrees in (60, 70, 80))

    assert differing(snapshot, cool, warm) == set()
    assert differing(snapshot, warm, hot) == {"temperature_celsius"}
    assert differing(snapshot, warm, hot, hot, cool, attempts=2) == set()


def test_every_reading_is_compared_or_has_a_reason_not_to_be():
    shown = {key for _, key in nvidia_smi.look(showing(OUTPUTS))} | nvidia_smi.PLACES.keys()
    compared = {re.sub(r"\.\d.*", "", key) for key in shown}  # the catalogue has one key for all fans or links
    excused = {row.key for row in READINGS if {row.key, row.metric} & comparison.NOT_COMPARED.keys()}

    assert {row.key for row in READINGS}.union(INFO) - compared == excused
    assert comparison.NOT_COMPARED.keys() <= {name for row in READINGS for name in (row.key, row.metric)}
