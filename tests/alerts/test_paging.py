"""The whole way: a fault, the exporter, a real Prometheus, and the shipped rules as they are."""

import re

from tests.support.programs import ROOT
from tests.support.waiting import wait_for


def test_a_gpu_that_falls_off_the_bus_pages_once_and_says_what_to_do(start_exporter, start_prometheus):
    swapped = {"changes": [{"gpu": 3, "set": {"minor_number": 2}}, {"gpu": 2, "set": {"minor_number": 3}}]}
    sick = start_exporter(
        "--demo", "--node-name=sick", "--read-timeout=30s", "--demo.fault=xid79:3,xid13:1", script=swapped
    )
    well = start_exporter("--demo", "--node-name=well", "--read-timeout=30s")
    rules = [ROOT / "deploy" / "prometheus" / "alerts.yml"]
    prometheus = start_prometheus(sick, well, rule_files=rules, job={"job_name": "any-name"})
    # The demo's idle notebook, and its pod that runs nothing, have hours to wait before they fire.
    waste = [("GpuAllocatedUnused", "pending", "ranker"), ("GpuHeldIdle", "pending", "jupyter")]
    expected = sorted([("GpuLost", "firing", ""), ("GpuXid", "firing", ""), *waste, *waste])

    def settled():
        alerts = prometheus.api("alerts")["alerts"]
        seen = [(a["labels"]["alertname"], a["state"], a["labels"].get("pod", "").split("-")[0]) for a in alerts]
        return sorted(seen) == expected and {alert["labels"]["alertname"]: alert for alert in alerts}

    alerts = wait_for(settled, f"just these alerts: {expected}")
    page, notice = alerts["GpuLost"], alerts["GpuXid"]
    assert (page["labels"]["severity"], notice["labels"]["severity"]) == ("critical", "info")
    assert page["labels"]["minor_number"] == "2"
    assert page["annotations"]["summary"] == f"GPU 3 on {sick.address} is lost."
    ending = r"node sick\. Affected: job 48213\. Problem: xid_79, since [-\d]+ \d\d:\d\d UTC\. Step 1: reboot_node\.$"
    assert re.search(ending, page["annotations"]["description"])
    uuid = page["labels"]["uuid"]
    ((info, _),) = prometheus.query(f'nvidia_gpu_info{{instance="{sick.address}",uuid="{uuid}"}}')
    assert f"{uuid}, PCI {info['pci_bus_id']}" in page["annotations"]["description"]
    assert notice["annotations"]["description"].endswith("Step 1: check_app.")
    assert not any(rule.get("lastError") for group in prometheus.api("rules")["groups"] for rule in group["rules"])
