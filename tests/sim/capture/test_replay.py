"""`--replay`, from the file through the simulator and real pynvml to the output."""

import re

import pytest

from tests.support.exporter import Metrics, run
from tests.support.programs import CAPTURES, REAL_REPORTS, ROOT

FIXTURE = ROOT / "tests" / "fixtures" / "two-gpus.xml"
MIB = 2**20

# A second, naive reading of a one-GPU report, in either form: (metric, labels, the fields that lead to it, factor).
BOARD_MEMORY = ("(gpu )?uuid", "fb.memory.usage")  # the MIG devices' memory comes before the UUID
SHOWN = [
    *((f"memory_{part}_bytes", {}, (*BOARD_MEMORY, part), MIB) for part in ("total", "used", "free")),
    ("temperature_celsius", {}, ("gpu_temp|gpu current temp",), 1),
    ("memory_temperature_celsius", {}, ("memory_temp|memory current temp",), 1),
    ("temperature_margin_celsius", {}, (r"gpu_temp_tlimit|gpu (current )?t\.limit temp",), 1),
    ("fanspeed_percent", {}, ("fan.speed",), 1),
    ("duty_cycle", {}, ("utilization", "gpu_util|gpu"), 1),
    ("encoder_utilization_ratio", {}, ("utilization", "encoder_util|encoder"), 0.01),
    ("power_instant_watts", {}, ("instant(aneous)?.power.draw",), 1),
    ("power_limit_watts", {}, ("(current|enforced).power.limit",), 1),
    ("performance_state", {}, ("performance.state",), 1),
    ("clock_hertz", {"clock": "sm"}, ("clocks", "sm_clock|sm"), 1e6),
    ("clock_max_hertz", {"clock": "memory"}, ("max.clocks", "mem_clock|memory"), 1e6),
    ("clock_event_seconds_total", {"reason": "sw_power_cap"}, (r"\w+counters_sw_power_cap|sw power capping",), 1e-6),
    ("pcie_link_width", {}, ("link.widths?", "current_link_width|current"), 1),
    ("pcie_replays_total", {}, ("replay_counter|replays since reset",), 1),
]


def shown(text, *fields):
    """The value of the last field, looked for below the others."""
    for field in fields:
        if not (found := re.search(rf"(?im)^\s*<?(?:{field})(?:>|\s*:|\s*$)(?P<value>[^<\n]*)", text)):
            return ""
        text = text[found.start() :]
    return found["value"].strip()


def number(text, factor=1):
    found = re.match(r"P?(-?[\d.]+)", text)
    return pytest.approx(float(found[1]) * factor) if found else None


def replay(path, *flags):
    result = run("snapshot", "--replay", path, *flags)
    assert result.returncode == 0, result.stderr
    return Metrics(result.stdout)


@pytest.mark.parametrize("path", REAL_REPORTS)
def test_a_real_capture_gives_the_values_it_shows(path):
    text, metrics = path.read_text(), replay(path, "--collector.processes")
    (up,) = metrics.find("up")
    assert (up.value, metrics.value("read_errors_total")) == (1, 0)
    assert up.labels == {
        "uuid": shown(text, "(gpu )?uuid"),
        "name": shown(text, "product.name"),
        "minor_number": shown(text, "minor.number").replace("N/A", ""),
    }
    for metric, labels, fields, factor in SHOWN:
        assert metrics.value(metric, **labels) == number(shown(text, *fields), factor), metric
    draws = [number(shown(text, f"{kind}power.draw")) for kind in ("average.", "instant(aneous)?.", "")]
    assert metrics.value("power_watts") == next((draw for draw in draws if draw is not None), None)
    assert len(metrics.find("mig_info", profile="", mig_uuid="")) == len(re.findall("<mig_device>|MIG Device", text))
    assert metrics.by("pid", "process_info").keys() == set(re.findall(r"(?:<pid>|Process ID +: )(\d+)", text))
    assert not any(re.search(r"[/\\]", command) for command in metrics.by("command", "process_info"))
    assert not metrics.find("energy_joules_total")


def test_prometheus_scrapes_a_replay_and_a_query_returns_its_values(start_exporter, start_prometheus):
    exporters = [start_exporter("--replay", path) for path in (FIXTURE, *CAPTURES.glob("h200-mig-590.txt"))]
    prometheus = start_prometheus(*exporters)
    prometheus.wait_for(f'count(nvidia_gpu_exporter_build_info{{source="replay"}}) == {len(exporters)}')

    def by(label, metric, exporter):
        result = prometheus.query(f'nvidia_gpu_{metric}{{instance="{exporter.address}"}}')
        return {labels[label]: value for labels, value in result}

    assert by("name", "temperature_celsius", exporters[0]) == {"NVIDIA H100 PCIe": 66, "NVIDIA RTX A6000": 38}
    assert by("minor_number", "power_usage_milliwatts", exporters[0]) == {"1": 341270, "0": 24500}
    assert by("minor_number", "fanspeed_percent", exporters[0]) == {"0": 30}
    assert by("command", "workload_memory_used_bytes", exporters[0]) == {
        "python3": 60000 * MIB, "tritonserver": 1400 * MIB, "Xorg": 112 * MIB, "obs": 384 * MIB,
    }  # fmt: skip
    assert "hunter2" not in exporters[0].scrape().text + exporters[0].log
    for h200 in exporters[1:]:
        assert by("gpu_instance", "mig_memory_used_bytes", h200) == {
            "2": 16925 * MIB, "3": 17 * MIB, "9": 9 * MIB, "10": 9 * MIB,
        }  # fmt: skip


def test_a_lost_gpu_is_down_and_gpus_with_blanked_uuids_stay_apart(tmp_path):
    path = tmp_path / "capture.xml"
    lost = "Unable to determine the device handle for GPU2: 0000:B3:00.0: GPU is lost\n"
    path.write_text(lost + re.sub("GPU-[^<]*", "REDACTED", FIXTURE.read_text()))
    metrics = replay(path)
    assert metrics.by("uuid", "up") == {"unknown-0": 1, "unknown-1": 1, "unknown-2": 0}
    assert metrics.by("uuid", "temperature_celsius") == {"unknown-0": 66, "unknown-1": 38}


def test_a_cut_file_gets_one_line_and_no_server(tmp_path):
    path = tmp_path / "capture.xml"
    path.write_text(FIXTURE.read_text()[:4000])
    result = run("--replay", path, "--web.listen-address", "127.0.0.1:0")
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert f"{path} is cut short" in line
