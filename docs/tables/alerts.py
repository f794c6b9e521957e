"""The table of docs/alerts.md."""

from pathlib import Path

import yaml

_RULE_FILE = Path(__file__).parents[2] / "deploy" / "prometheus" / "alerts.yml"
_SEVERITIES = ("critical", "warning", "info")


def summary(table):
    rules = [rule for group in yaml.safe_load(_RULE_FILE.read_text())["groups"] for rule in group["rules"]]
    rows = (
        (f"[{rule['alert']}](#{rule['alert'].lower()})", severity, rule.get("for", "at once"))
        for severity in _SEVERITIES
        for rule in rules
        if rule.get("labels", {}).get("severity") == severity
    )
    return table(("alert", "severity", "fires after"), rows)
