"""Every query against a real Prometheus that scrapes real exporters: two healthy demo nodes, and some in trouble."""

import re
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from nvgpu_exporter.sim.demo import demo_machine
from tests.grafana.history import RECORDS
from tests.grafana.viewer import MAY_BE_EMPTY, NAMES, View, load, panels
from tests.support.exporter import Exporter
from tests.support.programs import ROOT
from tests.support.prometheus import Prometheus
from tests.support.waiting import wait_for

# As a regular expression, the first name would match the sick node too, and the second would not match itself.
HEALTHY = ["gpu.1", "rack(2)|b [c]*"]
SICK, ODD, NO_DRIVER, SILENT, REPLAYED = "gpu-1", "odd", "no-driver", "silent", "replayed"
LOST = 15  # NVML_ERROR_GPU_IS_LOST


def uuid(node, index):
    return demo_machine(node)["gpus"][index]["uuid"]


def odd_gpus():
    """A GeForce GPU with only T.Limit margins, one with only thresholds, an A100 with MIG, a vGPU, and a dead one."""
    gpus = demo_machine(ODD)["gpus"]

    def gpu(index, keys, **values):
        always = ["uuid", "name", "minor_number", "memory_total", "memory_used", "memory_free", "has_xid_events"]
        return {key: gpus[index][key] for key in always + keys.split()} | values

    geforce = "utilization power_average power_limit clocks max_clocks clock_events clock_events_supported "
    geforce += "clock_event_nanoseconds performance_state pcie_width pcie_replays memory_utilization processes"
    margins = {"shutdown": -7, "slowdown": -2, "gpu_max": 0}
    return [
        gpu(0, geforce, temperature=60, temperature_margin=24, margin_thresholds=margins, fans=[40]),
        gpu(1, geforce, temperature=81, thresholds={"shutdown": 99, "slowdown": 96, "gpu_max": 84}),
        gpu(6, "mig_mode mig_slots mig_devices processes", temperature=50),
        gpu(3, "utilization memory_utilization"),
        gpu(4, "", error=LOST),
    ]


def moment_when(prometheus, condition):
    """A time at which the condition holds, and before which no more samples can arrive."""

    def attempt():
        moment = time.time()
        prometheus.wait_for(f"min(timestamp(up)) > {moment}")
        return prometheus.query(condition, time=moment) and moment

    prometheus.wait_for(condition)
    return wait_for(attempt, condition)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Prometheus, and the moment to look at. The exporters have stopped by then, so no two queries disagree."""

    def node(name, *flags, **options):
        return Exporter("--node-name", name, *flags, **options)

    exporters = [
        *(node(name, "--demo") for name in HEALTHY),
        node(ODD, "--demo", script={"machine": {"gpus": odd_gpus()}}),
        node(REPLAYED, "--replay", ROOT / "tests/fixtures/old-driver.xml"),
        node(NO_DRIVER, "--demo", "--demo.fault", "driver-down"),
        silent := node(SILENT, "--demo"),
        sick := node(SICK, "--demo", script={}),
    ]
    # The shipped rules, with seconds for minutes.
    records = tmp_path_factory.mktemp("rules") / "records.yml"
    records.write_text(re.sub(r"\b(\d)m\b", lambda minutes: f"{400 * int(minutes[1])}ms", RECORDS.read_text()))
    with Prometheus(*exporters, rule_files=[records]) as prometheus:
        with ExitStack() as running:
            # All at once, since scraping the first ones would slow the start of the others.
            with ThreadPoolExecutor(len(exporters)) as pool:
                list(pool.map(running.enter_context, exporters))
            prometheus.wait_for("count(count_over_time(nvidia_gpu_sm_active_seconds_total[5m]) > 2) == 32")
            prometheus.wait_for('count(count by (node) (owner:nvidia_gpu_joules:increase5m{kind="unused"} > 0)) >= 4')
            silent.stop()
            # GPU 1 vanishes, and those after it move up by one.
            hot = {"gpu": 4, "set": {"temperature": 91, "temperature_margin": -4, "clock_events": 0x68}}
            warm = {"gpu": 3, "set": {"temperature": 83, "temperature_margin": 4}}
            sick.play(hot, warm, {"gpu": 5, "set": {"remapped_rows": [0, 1, 1, 0]}}, order=[0, *range(2, 8)])
            moment = moment_when(
                prometheus,
                "count(nvidia_gpu_health_status > 0) == 5 and sum(up) == 6 and count(nvidia_gpu_up == 1) == 28",
            )
        yield prometheus, moment


@pytest.fixture
def look_at(recording):
    prometheus, moment = recording
    return lambda name, **chosen: View(prometheus, name, moment, **chosen)


@pytest.fixture
def query(recording):
    prometheus, moment = recording
    return lambda expression: prometheus.query(expression, time=moment)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("chosen", [{}, *({"node": node} for node in HEALTHY)], ids=str)
def test_every_variable_and_panel_has_data(look_at, name, chosen):
    view = look_at(name, **chosen, **({"gpu": uuid(HEALTHY[0], 0)} if name == "gpu" and not chosen else {}))
    assert all(view.options.values())
    assert view.empty_panels() <= MAY_BE_EMPTY


@pytest.mark.parametrize("name", ["fleet", "gpu", "workloads"])
@pytest.mark.parametrize("index", [5, 6, 7], ids=["idle", "mig", "shared"])
def test_every_panel_has_data_for_each_kind_of_demo_gpu(look_at, name, index):
    expected = {"The 10 least used GPUs" if index == 6 else "Top wasters"}
    assert look_at(name, node=HEALTHY[1], gpu=uuid(HEALTHY[1], index)).empty_panels() <= MAY_BE_EMPTY | expected


@pytest.mark.parametrize("name", NAMES)
def test_every_selector_matches_something(query, name):
    """A misspelt one could hide behind an `or`."""
    queries = " ".join(target["expr"] for panel in panels(name).values() for target in panel["targets"])
    selectors = {re.sub(r"\$\w+", ".*", text) for text in re.findall(r"[\w:]*nvidia_gpu_[\w:]+(?:{.*?})?", queries)}
    unmatched = {text for text in selectors if not query(text)}
    not_in_the_demo = r'pcie_throughput_bytes_per_second|source=~?"(nvml|kubelet)'
    not_in_the_demo += "|asleep|host_memory|node_problem|node_next_step"  # test_history.py has these
    assert {text for text in unmatched if not re.search(not_in_the_demo, text)} == set()


def test_every_style_is_for_a_line_that_exists(look_at):
    views = [look_at("fleet"), *(look_at("gpu", gpu=uuid(SICK, index)) for index in (4, 7))]
    graphs = [(view, title) for view in views for title, panel in view.panels.items() if "time" in panel["type"]]
    styles, used = set(), set()
    for view, title in graphs:
        legends = view.lines(title)
        for pattern in (style["matcher"]["options"] for style in view.panels[title]["fieldConfig"]["overrides"]):
            styles.add((title, pattern))
            used |= {(title, pattern) for legend in legends if re.search(pattern.strip("/"), legend)}
    assert styles == used


def test_healthy_nodes_raise_no_alarm(look_at, table):
    view = look_at("fleet", node=HEALTHY)
    counts = {title: view.stat(title) for title in ("GPUs", "Failed", "Degraded", "Nodes down", "Throttled", "Idle")}
    assert counts == {"GPUs": 16, "Failed": 0, "Degraded": 0, "Nodes down": 0, "Throttled": 0, "Idle": 0}
    assert [(row["Verdict"], row["Problem"]) for row in table(view, "Problems")] == [("ok", "none")]
    assert [(row["Xid"], row["Count"]) for row in table(view, "Latest Xids")] == [("31", "1")] * 2


def test_simulated_and_replayed_data_is_marked(look_at):
    assert [look_at(name, node=HEALTHY[0]).stat("Source") for name in NAMES] == [2] * len(NAMES)
    assert [look_at(name, node=REPLAYED).stat("Source") for name in NAMES] == [1] * len(NAMES)
    (mapping,) = panels("fleet")["Source"]["fieldConfig"]["defaults"]["mappings"]
    assert [mapping["options"][code]["text"] for code in "012"] == ["live", "REPLAY", "DEMO"]


def test_the_fleet_table_has_one_row_per_gpu_worst_first(look_at, table):
    rows = table(look_at("fleet", node=SICK), "GPUs, worst first")
    assert sorted(row["UUID"] for row in rows) == sorted(uuid(SICK, index) for index in range(8))
    assert [(row["UUID"], row["GPU"], row["Verdict"], row["Throttled"]) for row in rows[:4]] == [
        (uuid(SICK, 1), "1", "failed", "n/a"),
        (uuid(SICK, 4), "3", "degraded", "hardware"),
        (uuid(SICK, 5), "4", "degraded", "no"),
        (uuid(SICK, 3), "2", "ok", "power cap"),
    ]
    gone, hot = rows[:2]
    assert [row["GPU"] for row in rows].count("1") == 2
    assert {gone[column] for column in ("Utilization", "Memory", "Power of limit", "Temperature")} == {"n/a"}
    assert (hot["Temperature"], hot["Headroom"], hot["Memory"]) == ("91 °C", "-4 °C", "81%")
    assert list(hot)[:4] == ["Node", "GPU", "Model", "Verdict"]


def test_each_row_opens_its_own_gpu(look_at, table):
    rows = table(look_at("fleet", node=[HEALTHY[1], SICK, ODD]), "GPUs, worst first")
    assert len(rows) == 21
    for row in rows:
        link = urllib.parse.urlsplit(row["link"])
        assert link.path == f"/d/{load('gpu')['uid']}"
        chosen = {name.removeprefix("var-"): value for name, value in urllib.parse.parse_qsl(link.query)}
        (hardware,) = table(look_at("gpu", **chosen), "Hardware")
        assert (chosen["gpu"], hardware["Node"], hardware["GPU"]) == (row["UUID"], row["Node"], row["GPU"])


def test_problems_name_the_cause_and_the_action_for_gpus_and_nodes(look_at, table):
    view = look_at("fleet", node=[SICK, NO_DRIVER, SILENT])
    rows = table(view, "Problems")
    assert [row["Verdict"] for row in rows] == ["failed"] + ["degraded"] * 3
    assert {row["Problem"] for row in rows} == {"gone", "too_hot", "hw_thermal_slowdown", "row_remap_pending"}
    assert all(row["Since"].endswith(" ago") for row in rows)
    assert {(row["UUID"], row["Step"], row["Action"]) for row in table(view, "Next steps")} == {
        (uuid(SICK, 1), "1", "reboot_node"),
        (uuid(SICK, 4), "1", "check_cooling"),
        (uuid(SICK, 5), "1", "reset_gpu"),
    }
    assert (uuid(SICK, 1), "48213") in {(row["UUID"], row["Slurm job"]) for row in table(view, "Affected")}
    down = {(row["Node"], row["Down"]) for row in table(view, "Down now")}
    assert down == {(NO_DRIVER, "driver"), (SILENT, "exporter")}
    assert [view.stat(title) for title in ("Failed", "Degraded", "Nodes down", "Hot", "Throttled")] == [1, 2, 2, 2, 1]


@pytest.mark.parametrize("node", [NO_DRIVER, SILENT])
def test_a_node_that_cannot_be_read_is_not_called_healthy(look_at, table, node):
    view = look_at("fleet", node=node)
    assert [view.stat(title) for title in ("Failed", "Hot", "Idle", "Nodes down")] == [None, None, None, 1]
    assert view.results("Problems") == [[], []]


def test_each_kind_of_gpu_shows_what_it_has_and_no_zero_for_the_rest(look_at, table):
    rows = table(look_at("fleet", node=ODD), "GPUs, worst first")
    assert [(row["GPU"], row["Verdict"], row["Utilization"], row["Headroom"]) for row in rows[:3]] == [
        ("4", "failed", "n/a", "n/a"),
        ("1", "ok", "100%", "3 °C"),
        ("0", "ok", "100%", "24 °C"),
    ]
    assert {(row["GPU"], row["Utilization"], row["Temperature"]) for row in rows[3:]} == {
        ("2", "n/a", "50 °C"),
        ("3", "100%", "n/a"),
    }


def test_the_fleet_table_holds_together_when_whole_columns_are_empty(look_at, table):
    rows = table(look_at("fleet", node=ODD, gpu=[uuid(ODD, 6), uuid(ODD, 3)]), "GPUs, worst first")
    assert {(row["GPU"], row["Temperature"], row["Headroom"]) for row in rows} == {
        ("2", "50 °C", "n/a"),
        ("3", "n/a", "n/a"),
    }


def test_a_panel_that_a_geforce_gpu_cannot_fill_says_so(look_at):
    view = look_at("gpu", node=ODD, index="0")
    empty = view.empty_panels() - MAY_BE_EMPTY
    assert "ECC errors" in empty
    for panel in (view.panels[title] for title in empty):
        assert "GeForce" in panel["description"], panel["title"]
        assert re.search("needs", panel["fieldConfig"]["defaults"]["noValue"], re.I), panel["title"]


def test_a_gpu_with_only_margins_is_drawn_against_those(look_at):
    view = look_at("gpu", node=ODD, index="0")
    assert list(view.lines("Temperature")) == ["GPU"]
    assert {legend: values[-1] for legend, values in view.lines("Headroom and fans").items()} == {
        "headroom": 24,
        "limit: gpu_max": 0,
        "limit: slowdown": -2,
        "limit: shutdown": -7,
        "fan 0": 0.4,
    }


def test_mig_instances_each_have_a_line(look_at):
    sliced, whole = (look_at("gpu", node=HEALTHY[0], index=index) for index in "60")
    assert set(sliced.lines("Memory by MIG instance")) == {"3g.40gb 1", "2g.20gb 5", "1g.10gb 13", "1g.10gb 14"}
    assert set(whole.lines("Memory by MIG instance")) == {"whole GPU"}
    assert 0 < sliced.stat("Utilization now") < 1


def test_a_gone_gpu_shows_no_present_reading(look_at):
    view = look_at("gpu", gpu=uuid(SICK, 1))
    assert [view.stat(title) for title in ("Verdict", "Utilization now", "Power now")] == [2, None, None]
    assert set(view.lines("Verdict and problems")) >= {"verdict", "problem: gone"}


def test_xids_are_marked_at_the_time_they_came(look_at, query):
    (marks,) = load("gpu")["annotations"]["list"]
    gpu = uuid(HEALTHY[0], 7)
    ((_, seconds),) = query(f'nvidia_gpu_xid_last_timestamp_seconds{{uuid="{gpu}"}}')
    (series,) = look_at("gpu", gpu=gpu).ask(marks)["result"]
    assert (series["metric"]["xid"], float(series["values"][-1][1])) == ("31", pytest.approx(1000 * seconds, abs=1))


def test_owners_are_listed_once_with_their_own_figures(look_at, table):
    rows = table(look_at("workloads", node=HEALTHY[0]), "Who is on which GPU now")
    assert len(rows) == 11
    assert (rows[0]["User"], rows[0]["Slurm job"], rows[0]["Pod"], rows[0]["Memory"]) == (
        "research",
        "48213",
        "-",
        "69.8 GiB",
    )
    (notebook,) = (row for row in rows if row["Pod"] == "jupyter-lab-0")
    assert (notebook["GPU"], notebook["Utilization"], notebook["Memory"]) == ("5", "0%", "57.6 GiB")
    assert (rows[0]["State"], notebook["State"]) == ("working", "idle")


def test_the_waste_is_found(look_at, table):
    view = look_at("workloads", node=HEALTHY[0])
    # The idle notebook has 15 minutes to wait before its time is reclaimable.
    assert [row["Namespace"] for row in table(view, "Top wasters")] == ["staging"]
    (unused,) = table(view, "Allocated but unused")
    assert (unused["Namespace"], unused["GPU"], unused["MIG"], view.stat("Unused pods")) == ("staging", "6", "13", 1)


@pytest.mark.parametrize("owner", [option["value"] for option in load("workloads")["templating"]["list"][3]["options"]])
def test_totals_add_up_whatever_the_owner_is(look_at, owner):
    view = look_at("workloads", node=HEALTHY, owner=owner)
    hours = view.results("Totals by $owner")[0]
    assert len(hours) > 1
    assert sum(float(series["value"][1]) for series in hours) == pytest.approx(view.stat("GPU-hours"))
    assert set(view.lines("GPUs held")) == {
        series["metric"].get("owner", "").strip("/") or "(none)" for series in hours
    }
