"""The comparison with nvidia-smi, on stand-ins: a replayed report against that report."""

import re
import time
from contextlib import closing

import pytest

from nvgpu_exporter.catalogue import GROUPS, INFO, READINGS, Gpm
from nvgpu_exporter.isolation.supervisor import Supervisor
from nvgpu_exporter.model.messages import Setup
from nvgpu_exporter.recording import nvidia_smi
from nvgpu_exporter.recording.anonymise import Anonymiser
from nvgpu_exporter.recording.verdict import differences, values_of
from nvgpu_exporter.sim.capture.report import load_capture
from nvgpu_exporter.sim.capture.xml_form import parse_xml
from nvgpu_exporter.sim.simulation import Simulation
from tests.support.programs import CAPTURES, ROOT

FIXTURES = ROOT / "tests" / "fixtures"
REPORT = (FIXTURES / "two-gpus.xml").read_text()
_ABSENT = "not in the report"
NOT_COMPARED = {
    "energy_joules_total": "its rate is compared with the power",
    "clock_events_mask": "compared bit by bit, as clock_event_active",
    "clock_events_supported_mask": "compared as the presence of each clock_event_active",
    "pcie_throughput_bytes_per_second": "two samples of 20 ms never agree, so whether a KB is 1024 bytes stays open",
    "fabric_health_mask": "the report has its parts in words; the summary is compared",
    **{row.metric: "read only for nvidia_gpu_exporter's names" for row in READINGS if row.group == "nvidia_smi"},
    **{row.metric: _ABSENT for row in READINGS if row.key.startswith("nvlink") or isinstance(row.sources[0], Gpm)},
    **{f"clock_event_seconds_total.{why}": _ABSENT for why in ("gpu_idle", "board_limit", "reliability", "thermal")},
    **dict.fromkeys(("utilization_peak_ratio", "power_peak_watts", "pcie_errors_total", "uptime_seconds"), _ABSENT),
    **{row.metric: _ABSENT for row in READINGS if row.key.startswith(("host_memory", "memory_unified"))},
    **dict.fromkeys(("mig_slots", "gpm_supported", "compute_capability"), _ABSENT),
}


def read_once(report):
    scenario = Simulation(load_capture(report).machine, [], None, time.time()).scenario()
    with closing(Supervisor(lambda: Setup(frozenset(GROUPS), 30, scenario), 30, print)) as supervisor:
        return supervisor.read(time.monotonic() + 30)


@pytest.fixture(scope="module")
def read():
    return read_once(FIXTURES / "two-gpus.xml")


def differing(read, before, after=None):
    """As `record` compares: after the identifiers on both sides were replaced."""
    new = Anonymiser()
    ours = {values["uuid"]: values for values in values_of(read._replace(gpus=[*map(new.gpu, read.gpus)])).values()}
    before, after = (nvidia_smi.shown_in(new.report(parse_xml(xml), {})) for xml in (before, after or before))
    assert all(len(shown) > 15 for shown in before.values())
    return {key for uuid in before for key in differences([ours[uuid]], before[uuid], after[uuid])}


def but(old, new):
    assert old in REPORT
    return REPORT.replace(old, new, 1)


def test_a_machine_agrees_with_its_own_report(read):
    assert differing(read, REPORT) == set()


@pytest.mark.parametrize(
    "report", [FIXTURES / "mig.xml", FIXTURES / "old-driver.xml", *CAPTURES.glob("rtx-4000*.xml")], ids=lambda p: p.name
)
def test_so_do_other_kinds_of_machine(report):
    assert differing(read_once(report), report.read_text()) == set()


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("66 C", "69 C", "temperature_celsius"),
        ("61440 MiB", "61920 MiB", "memory_used_bytes"),  # as if the reserve counted as used
        ("345.00 W", "350.00 W", "power_limit_watts"),
        ("96.00.30.00.01", "96.00.30.00.02", "vbios_version"),
        ("1650000000017", "1650000000018", "serial"),
        ("250000 us", "250 us", "clock_event_seconds_total.sw_thermal_slowdown"),
        ("60000 MiB", "120000 MiB", "memory of pid 3000001"),
        ("<fan_speed>N/A", "<fan_speed>40 %", "fan_speed_ratio.0"),  # we lack it
        ("<memory_temp>71 C", "<memory_temp>N/A", "memory_temperature_celsius"),  # we made it up
    ],
)
def test_a_value_that_differs_is_named(read, old, new, key):
    assert differing(read, but(old, new)) == {key}


def test_a_moving_value_must_lie_between_the_two_reports(read):
    cool, warm, hot = (but("66 C", f"{degrees} C") for degrees in (60, 70, 80))

    assert differing(read, cool, warm) == set()
    assert differing(read, warm, hot) == {"temperature_celsius"}


def test_every_reading_is_compared_or_has_a_reason_not_to_be():
    shown = {key for gpu in nvidia_smi.shown_in(REPORT).values() for key in gpu} | nvidia_smi.PLACES.keys()
    compared = {re.sub(r"\.\d.*", "", key) for key in shown}  # the catalogue has one key for all fans
    metrics = {row.key: row.metric for row in READINGS} | {key: key for key in INFO}

    assert metrics.keys() - compared == {key for key, metric in metrics.items() if {key, metric} & NOT_COMPARED.keys()}
