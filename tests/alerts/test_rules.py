"""The shipped rules, in real promtool."""

import json
import re
import subprocess

import pytest
import yaml

from nvgpu_exporter.catalogue import READINGS
from nvgpu_exporter.health.actions import ACTIONS
from nvgpu_exporter.health.rules import RULES
from nvgpu_exporter.health.xids import XID_CLASSES, XIDS
from nvgpu_exporter.metrics.names import NAMES
from nvgpu_exporter.model import Health
from tests.support.programs import ROOT, require

RULE_FILE = ROOT / "deploy" / "prometheus" / "alerts.yml"
CASE_FILE = RULE_FILE.with_name("alerts_test.yml")
ALERTS = [rule for group in yaml.safe_load(RULE_FILE.read_text())["groups"] for rule in group["rules"]]

_XIDS = {code: XID_CLASSES[XIDS[code].class_name] for code in (13, 48, 54, 63, 64, 79, 92, 95, 119, 140, 142, 151)}
PROBLEMS = [(rule.reason, rule.action, rule.health) for rule in RULES] + [
    (f"xid_{code}", row.action, row.health) for code, row in _XIDS.items()
]


def promtool(*arguments):
    result = subprocess.run([require("promtool"), *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, (result.stdout + result.stderr)[:5000]


def test_the_rules_are_valid():
    promtool("check", "rules", "--lint-fatal", RULE_FILE)


def test_each_alert_fires_and_stays_quiet_as_its_cases_say():
    promtool("test", "rules", CASE_FILE)


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert["alert"])
def test_an_alert_has_a_severity_a_case_and_a_runbook(alert):
    name = alert["alert"]
    assert alert["labels"]["severity"] in ("critical", "warning", "info")
    assert f'alertname="{name}"' in CASE_FILE.read_text()
    assert alert["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"
    assert alert["annotations"]["runbook_url"] == f"http://localhost:9090/user/alerts.md#{name.lower()}"
    runbook = (ROOT / "docs" / "alerts.md").read_text()
    assert f"\n### {name}\n" in runbook
    assert f"(#{name.lower()}) | {alert['labels']['severity']} | {alert.get('for', 'at once')} |" in runbook


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert["alert"])
def test_an_alert_links_to_a_dashboard_that_has_its_variables(alert):
    link = alert["annotations"]["dashboard_url"]
    name = re.match(r"http://localhost:3000/d/nvgpu-(\w+)", link)[1]
    dashboard = json.loads((ROOT / "grafana" / f"{name}.json").read_text())
    assert dashboard["uid"] == f"nvgpu-{name}"
    assert set(re.findall(r"var-(\w+)=", link)) <= {variable["name"] for variable in dashboard["templating"]["list"]}


def test_the_rules_ask_only_for_metrics_that_exist():
    exported = {*NAMES, *(row.metric for row in READINGS if row.exported)}
    asked = set(re.findall(r"nvidia_gpu_(\w+)", RULE_FILE.read_text()))
    assert {name for name in asked - exported if not name.startswith(("publish_", "asleep"))} == set()


def test_no_alert_calls_a_gpu_by_its_minor_number():
    assert [alert["alert"] for alert in ALERTS if "minor_number" in str(alert["annotations"])] == []


def test_every_action_has_a_runbook():
    assert set(ACTIONS) <= set(re.findall(r"^### `(\w+)`$", (ROOT / "docs" / "alerts.md").read_text(), re.MULTILINE))


def test_every_problem_alerts_once_and_no_two_problems_of_a_failed_gpu_alert_twice(tmp_path):
    fatal = [problem for problem in PROBLEMS if problem[2] is Health.FAILED]
    gpus = [{problem} for problem in PROBLEMS] + [{one, other} for one in fatal for other in PROBLEMS if other > one]
    gpus += [set(PROBLEMS) - set(fatal) | {one} for one in fatal]
    series, expected = [], []
    for number, problems in enumerate(gpus):
        labels, health = f'instance="node-{number}",uuid="a"', max(health for _, _, health in problems)
        series.append({"series": f"nvidia_gpu_health_status{{{labels}}}", "values": f"{int(health)}x5"})
        for reason, action, _ in problems:
            name = f'nvidia_gpu_health_problem{{{labels},reason="{reason}",action="{action}"}}'
            series.append({"series": name, "values": "1x5"})
        if health is not Health.OK:
            severity = "critical" if health is Health.FAILED else "warning"
            expected.append({"labels": f'{{instance="node-{number}",severity="{severity}"}}', "value": 1})
    check = {
        "expr": 'count by (instance, severity) (ALERTS{alertstate="firing"})',
        "eval_time": "5m",
        "exp_samples": expected,
    }
    case = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    cases = {"rule_files": [str(RULE_FILE)], "evaluation_interval": "5m", "tests": [case]}
    (tmp_path / "cases.yml").write_text(json.dumps(cases))
    promtool("test", "rules", tmp_path / "cases.yml")
