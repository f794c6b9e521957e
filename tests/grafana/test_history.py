"""What takes hours or hundreds of nodes to happen."""

import pytest
from pytest import approx

from tests.grafana.history import START, demo_samples, node_history, prometheus_with
from tests.grafana.viewer import MAY_BE_EMPTY, NAMES, View

HOUR = 3600
STEP = 30
SPARK_MEMORY = {
    "host_memory_total_bytes": 12e10,
    "host_memory_gpu_used_bytes": 3e10,
    "host_memory_available_bytes": 8e10,
}


def job(instance, start, end, *, first_seconds=0, idle_share=0.25, watts=400, **owner):
    """The counters of a job that holds one GPU, and is first scraped `first_seconds` seconds after it began."""
    labels = {"job": "gpu", "instance": instance, "uuid": "GPU-billed"} | owner
    rates = {"held_seconds": 1, "idle_seconds": idle_share, "busy_seconds": 1 - idle_share, "energy_joules": watts}
    for total, rate in rates.items():
        if rate is not None:
            points = [(now, (min(now, end) - start + first_seconds) * rate) for now in range(start, end + 300, STEP)]
            yield f"nvidia_gpu_workload_{total}_total", labels, points


def constant(name, instance, start=0, end=HOUR, value=1, **labels):
    points = [(now, value) for now in range(start, end + 1, STEP)]
    return f"nvidia_gpu_{name}", {"job": "gpu", "instance": instance} | labels, points


def story():
    demo = demo_samples(*NAMES)
    yield from node_history(demo, "restarted", "old-pod", range(0, HOUR // 2, STEP), temperature_celsius=50)
    yield from node_history(demo, "restarted", "new-pod", range(HOUR // 2, HOUR, STEP), temperature_celsius=60)
    for replica in "ab":
        for name, labels, points in node_history(demo, "replicated", "replicated", range(1500, 2100, STEP)):
            yield name, labels | {"prometheus_replica": replica}, points
    yield from node_history(demo, "single", "single", range(1500, 2100, STEP))
    # One address that passes from one node to another.
    yield from node_history(demo, "before", "reused", range(1500, 1800, STEP))
    yield from node_history(demo, "after", "reused", range(1800, 2100, STEP))

    for node in ("dead-a", "dead-b"):
        yield constant("node_info", node, node=node)
        yield constant("up", node, value=0, uuid="unknown-0")
        yield constant("info", node, uuid="unknown-0", index="0", node=node)
    yield constant("health_status", "dead-a", value=2, uuid="unknown-0")

    yield constant("node_info", "bill-1", end=1800, node="billed")
    yield constant("node_info", "bill-2", start=1830, node="billed")
    yield constant("info", "bill-1", end=1800, uuid="GPU-billed", node="billed")
    yield constant("info", "bill-2", start=1830, uuid="GPU-billed", node="billed")
    yield from job("bill-1", 300, 1200, user="ada", namespace="a", pod="lab-0")
    yield from job("bill-2", 2100, 3000, user="ada", namespace="b", pod="lab-0")
    yield from job("bill-2", 1860, 2220, idle_share=1, watts=None, user="bob")
    for number in range(18):
        yield from job("bill-2", 2400, 2400, first_seconds=20, user="short", slurm_job=str(number))

    yield constant("node_info", "k8s", node="k8s")
    for uuid, idle_seconds in (("resting", 899), ("forgotten", 900), ("unlisted", None)):
        yield constant("info", "k8s", uuid=uuid, node="k8s")
        if idle_seconds:
            yield constant("workload_idle_duration_seconds", "k8s", value=idle_seconds, uuid=uuid, user="ada")
            yield constant("allocation_idle_duration_seconds", "k8s", value=5000, uuid=uuid, pod=f"on-{uuid}")
    yield constant("owners_known", "k8s", value=0, uuid="unlisted")

    # Nodes that push with one instance label. `site` is a label that their agents add.
    for node, site in (("twin-a", ""), ("twin-b", ""), ("east", "e"), ("west", "w")):
        values = {"health_status": 2 * (node in ("twin-b", "west"))}
        for name, labels, points in node_history(demo, node, "localhost", range(HOUR - 120, HOUR, STEP), **values):
            if "uuid" in labels or "node" in labels or (node != "twin-b" and "node_health" not in name):
                yield name, labels | {"site": site, "instance": "pushed" if site else "localhost"}, points
    for instance, site, status in (("localhost", "", 0), ("pushed", "e", 0), ("pushed", "w", 2)):
        yield constant("node_health_status", instance, value=status, site=site)
    yield constant("node_problem", "pushed", site="w", reason="nvswitch_fatal", action="reboot_node")
    yield constant("node_problem", "localhost", reason="nvswitch_error", action="check_logs")

    yield constant("node_info", "spark", node="spark")
    yield constant("info", "spark", uuid="GPU-spark-0", node="spark")
    for name, value in {"up": 1, **SPARK_MEMORY}.items():
        yield constant(name, "spark", value=value, uuid="GPU-spark-0")

    yield constant("node_info", "laptop", node="laptop")
    for name, value in (("info", 1), ("up", 0), ("asleep", 1)):
        yield constant(name, "laptop", value=value, uuid="GPU-laptop", node="laptop" * (name == "info"))

    yield constant("node_info", "stalled", node="stalled")
    yield constant("driver_up", "stalled", value=0)
    yield constant("node_health_status", "stalled")
    yield constant("node_problem", "stalled", reason="driver_stalled", action="check_logs")
    for instance, site, reason in (("stalled", "", "driver_stalled"), ("pushed", "w", "nvswitch_fatal")):
        yield constant("node_problem_since_timestamp_seconds", instance, value=START, site=site, reason=reason)
    yield constant("node_next_step", "stalled", action="check_logs")


@pytest.fixture(scope="module")
def prometheus():
    with prometheus_with(story(), rolled_up=(0, HOUR)) as server:
        yield server


def view(prometheus, name, end=HOUR, **chosen):
    return View(prometheus, name, START + end, range_seconds=HOUR, step_seconds=STEP, **chosen)


@pytest.mark.parametrize("name", NAMES)
def test_no_query_fails_while_old_and_new_series_overlap(prometheus, name):
    chosen = {"gpu": "GPU-restarted-7"} if name == "gpu" else {}
    assert view(prometheus, name, end=1900, **chosen).empty_panels() <= MAY_BE_EMPTY


def test_a_restarted_exporter_counts_no_gpu_twice(prometheus, table):
    fleet = view(prometheus, "fleet", end=1900, node="restarted")
    assert fleet.stat("GPUs") == 8
    assert sorted(row["GPU"] for row in table(fleet, "GPUs, worst first")) == list("01234567")
    assert set(fleet.lines("Power")["limit"]) == {8 * 700}
    assert len(fleet.lines("The 10 hottest GPUs")) == 8


@pytest.mark.parametrize("name", NAMES)
def test_a_node_that_two_replicas_scrape_shows_the_same_values(prometheus, name):
    def values(node, title):
        results = views[node].results(title)
        points = (point for result in results for each in result for point in each.get("values") or [each["value"]])
        return sorted(float(value) for _, value in points)

    views = {node: view(prometheus, name, end=2000, node=node) for node in ("replicated", "single")}
    for title in views["single"].panels:
        assert values("replicated", title) == approx(values("single", title), nan_ok=True), title


def test_a_gpu_keeps_one_line_across_a_restart(prometheus):
    celsius = view(prometheus, "gpu", node="restarted", index="2").lines("Temperature")["GPU"]
    assert celsius == [50] * 60 + [60] * 61


def test_gpus_that_never_answered_stay_apart(prometheus, table):
    rows = table(view(prometheus, "fleet", gpu="unknown-0"), "GPUs, worst first")
    assert [(row["Node"], row["Verdict"]) for row in rows] == [("dead-a", "failed"), ("dead-b", "no verdict")]
    assert [view(prometheus, "gpu", node=node).stat("Verdict") for node in ("dead-a", "dead-b")] == [2, None]


def test_totals_and_costs_match_the_known_jobs_across_a_restart(prometheus):
    billed = view(prometheus, "workloads", node="billed", gpu_hour_price="10", kwh_price="5")
    hours, idle_hours, kwh = 0.5 + 0.1 + 0.1, 0.125 + 0.1 + 0.025, 0.6 * 0.4
    expected = {
        "GPU-hours": hours,
        "Idle hours": idle_hours,
        "Idle share": idle_hours / hours,
        "Energy": kwh,
        "Cost": 10 * hours + 5 * kwh,
    }
    assert {title: billed.stat(title) for title in expected} == approx(expected, rel=0.02)


def test_short_jobs_and_gpus_without_an_energy_counter_are_billed(prometheus, table):
    rows = table(view(prometheus, "workloads", node="billed", gpu_hour_price="10", kwh_price="5"), "Totals by $owner")
    assert rows[0]["Owner"] == "ada"
    costs = {row["Owner"]: float(row["Cost"]) for row in rows}
    assert costs == approx({"ada": 6, "bob": 1, "short": 1.2}, rel=0.05)
    assert [row["Energy"] for row in rows if row["Owner"] == "bob"] == ["n/a"]


def test_pods_of_one_name_in_two_namespaces_are_two_owners(prometheus, table):
    rows = table(view(prometheus, "workloads", node="billed", owner="pod"), "Totals by $owner")
    assert {row["Owner"] for row in rows} == {"a/lab-0", "b/lab-0", "(none)"}


def test_a_gpu_is_idle_once_none_of_its_tenants_has_worked_for_15_minutes(prometheus):
    assert [view(prometheus, "fleet", gpu=gpu).stat("Idle") for gpu in ("resting", "forgotten")] == [0, 1]


def test_a_dgx_spark_shows_its_part_of_the_hosts_memory_under_that_name(prometheus, table):
    (row,) = table(view(prometheus, "fleet", gpu="GPU-spark-0"), "GPUs, worst first")
    gpu = view(prometheus, "gpu", gpu="GPU-spark-0")
    assert (row["Memory"], gpu.stat("Memory now")) == ("25%", 0.25)
    assert set(gpu.lines("Memory")) == {"used of the host's memory", "host's available", "host's total"}


def test_a_gpu_that_is_asleep_is_no_trouble(prometheus):
    laptop = view(prometheus, "fleet", node="laptop")
    assert (laptop.stat("GPUs"), laptop.stat("Nodes down")) == (1, 0)
    assert set(laptop.lines("GPUs that are not ok")["no verdict"]) == {0}


def test_a_gpu_whose_processes_cannot_be_listed_has_unknown_owners(prometheus, table):
    rows = table(view(prometheus, "workloads", node="k8s"), "Who is on which GPU now")
    assert [(row["UUID"], row["User"]) for row in rows] == [("unlisted", "(unknown)")]


@pytest.mark.parametrize(("healthy", "sick"), [("twin-a", "twin-b"), ("east", "west")])
def test_nodes_that_share_an_instance_label_keep_their_own_gpus(prometheus, table, healthy, sick):
    rows = table(view(prometheus, "fleet", node=[healthy, sick]), "GPUs, worst first")
    assert [(row["Node"], row["Verdict"]) for row in rows] == [(sick, "failed")] * 8 + [(healthy, "ok")] * 8
    assert all(row["UUID"].startswith(f"GPU-{row['Node']}") for row in rows)
    alone = view(prometheus, "fleet", node=healthy)
    assert (alone.stat("GPUs"), alone.stat("Failed"), alone.lines("Power")["limit"][-1]) == (8, 0, 8 * 700)
    assert alone.options["gpu"] == [f"GPU-{healthy}-{index}" for index in range(8)]


def test_a_nodes_own_problems_are_shown_for_that_node_alone(prometheus, table):
    fleet = view(prometheus, "fleet", node=["east", "west", "stalled"])
    assert [(row["Instance"], row["Verdict"], row["Problem"]) for row in table(fleet, "Node problems")] == [
        ("pushed", "failed", "nvswitch_fatal"),
        ("stalled", "degraded", "driver_stalled"),
    ]
    assert fleet.stat("Node faults") == 2
    assert ("stalled", "1", "check_logs") in [
        (row["Node"], row["Step"], row["Action"]) for row in table(fleet, "Next steps")
    ]
    problems = [table(view(prometheus, "gpu", node=node), "Node problems") for node in ("east", "west")]
    assert [[row["Problem"] for row in rows] for rows in problems] == [["none"], ["nvswitch_fatal"]]


@pytest.mark.parametrize("name", ["workloads", "job"])
def test_without_the_rules_only_totals_are_missing_and_they_say_why(name):
    with prometheus_with(node_history(demo_samples(name), "n", "n", (0, 30, 60))) as prometheus:
        shown = View(prometheus, name, START + 60, step_seconds=30)
        empty = shown.empty_panels() - MAY_BE_EMPTY
    assert "GPU-hours" in empty
    for title in empty:
        assert "records.yml" in shown.panels[title]["fieldConfig"]["defaults"]["noValue"], title


def test_the_fleet_stays_readable_at_1000_gpus(table):
    demo, times = demo_samples("fleet"), (0, 30)
    nodes = [node_history(demo, f"n{number}", f"n{number}", times) for number in range(124)]
    nodes.append(node_history(demo, "sick", "sick", times, health_status=2, temperature_celsius=99))
    with prometheus_with(sample for node in nodes for sample in node) as prometheus:
        fleet = View(prometheus, "fleet", START + 30, step_seconds=30)
        rows = table(fleet, "GPUs, worst first")
        graphs = {title: fleet.lines(title) for title, panel in fleet.panels.items() if panel["type"] == "timeseries"}
    assert len({row["UUID"] for row in rows}) == len(rows) == 1000
    assert [row["Node"] for row in rows[:8]] == ["sick"] * 8
    assert max(map(len, graphs.values())) == 10
    assert {f"sick GPU {index}" for index in range(8)} < set(graphs["The 10 hottest GPUs"])
