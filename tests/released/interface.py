"""Lists the public names of this checkout. At a release, pin them with `python -m tests.released.interface`.

Each list maps a thing, such as a metric, to its words, such as its type and labels. Later releases may add both.
"""

import importlib
import json
import re
import tempfile
from collections import defaultdict
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from nvgpu_exporter.catalogue import GROUPS_OFF, PREFIX, READINGS, kind_of
from nvgpu_exporter.metrics.names import NAMES
from nvgpu_exporter.settings.base import flags, variable
from tests.support.exporter import run
from tests.support.programs import ROOT
from tests.support.simulator import DEMO

GOLDEN = Path(__file__).parent / "golden"
_EVERYTHING = (*DEMO, "--read-timeout=60s", "--demo.fault=overheat:1")
_EVERY_READING = (*_EVERYTHING, "--collector.processes", f"--collector.enable={','.join(GROUPS_OFF)}")
_COMMANDS = ("serve", "snapshot", "check", "top", "nomad")


def _scraped(*flags):
    found = defaultdict(set)
    for family in text_string_to_metric_families(run("snapshot", *_EVERY_READING, *flags).stdout):
        for sample in family.samples:
            found[sample.name] |= {f"type={family.type}", *sample.labels}
    return found


def native_metrics():
    """Those that the demo serves, and those that are declared for other machines."""
    found = _scraped()
    declared = [(name, row.labels) for name, row in NAMES.items()]
    for name, labels in declared + [(row.metric, row.labels) for row in READINGS if row.exported]:
        found[PREFIX + name] |= {f"type={kind_of(name)}", *labels}
    return found


def dcgm_metrics():
    return _scraped("--compat=dcgm", "--compat.only")


def nvidia_smi_metrics():
    return _scraped("--compat=nvidia_smi", "--compat.only")


def _add_keys(found, path, value):
    if isinstance(value, list):
        for item in value:
            _add_keys(found, f"{path}[]", item)
    elif isinstance(value, dict):
        found[path] |= set(value)
        for key, item in value.items():
            _add_keys(found, f"{path}.{key}", item)
    return found


def json_keys():
    found = defaultdict(set)
    for command, options in (("snapshot", _EVERY_READING), ("check", _EVERYTHING), ("top", _EVERYTHING)):
        _add_keys(found, command, json.loads(run(command, *options, "--format=json").stdout))
    return found


def flags_and_variables():
    found = {}
    for command in _COMMANDS:
        module = importlib.import_module(f"nvgpu_exporter.commands.{command.replace('nomad', 'nomad.command')}")
        settings = getattr(module, f"{command.title()}Settings")
        for name, _, flag in flags(settings):
            found[f"{command}:{flag.name}"] = {variable(name), *flag.aliases, *flag.variables}
    return found


def exit_codes():
    with tempfile.TemporaryDirectory() as folder:
        absent = str(Path(folder) / "absent")
        cases = {
            "version": ("--version",),
            "serve:wrong-flag": ("--no-such-flag",),
            "snapshot:ok": ("snapshot", *DEMO, "--collector.disable=gpm", "--read-timeout=60s"),
            "snapshot:driver-down": ("snapshot", *DEMO, "--demo.fault=driver-down"),
            "snapshot:missing-file": ("snapshot", "--replay", absent),
            "check:ok": ("check", *DEMO, "--read-timeout=60s"),
            "check:degraded": ("check", *_EVERYTHING),
            "check:failed": ("check", *_EVERYTHING, "--demo.fault=lost"),
            "check:too-few-gpus": ("check", *_EVERYTHING, "--expect-gpus=9"),
            "check:driver-down": ("check", *DEMO, "--demo.fault=driver-down"),
            "check:wrong-flag": ("check", "--no-such-flag"),
            "top:driver-down": ("top", *DEMO, "--demo.fault=driver-down"),
            "top:wrong-flag": ("top", "--no-such-flag"),
        }
        return {name: {str(run(*arguments).returncode)} for name, arguments in cases.items()}


def deployment_names():
    alerts = re.findall(r"alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yml").read_text())
    values = yaml.safe_load((ROOT / "deploy/helm/nvgpu-exporter/values.yaml").read_text())
    return _add_keys(defaultdict(set, {f"alert:{name}": set() for name in alerts}), "values", values)


LISTS = (
    native_metrics,
    dcgm_metrics,
    nvidia_smi_metrics,
    json_keys,
    flags_and_variables,
    exit_codes,
    deployment_names,
)


def pinned(name):
    lines = [line.split() for line in (GOLDEN / f"{name}.txt").read_text().splitlines()]
    return {thing: set(words) for thing, *words in lines}


if __name__ == "__main__":
    for listing in LISTS:
        text = "".join(" ".join([thing, *sorted(words)]) + "\n" for thing, words in sorted(listing().items()))
        (GOLDEN / f"{listing.__name__}.txt").write_text(text)
