"""GPUs that no report has shown: any mix of readings, at the edges of what their units allow.

An exception after the read would fail the scrape for every GPU, so no such mix may raise one.
"""

import json
import math
import random

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from nvgpu_exporter.catalogue import READINGS, Gpm
from nvgpu_exporter.health.rules import RULES
from nvgpu_exporter.metrics.collector import Exposition
from nvgpu_exporter.metrics.compat.dcgm import dcgm_scheme
from nvgpu_exporter.metrics.compat.nvidia_smi import nvidia_smi_scheme
from nvgpu_exporter.metrics.native import native_scheme
from nvgpu_exporter.model import Owner, Status
from nvgpu_exporter.model.json import encode
from tests.state.node import Node

UNITS = {
    row.key: row.unit
    for row in READINGS
    if row.key.count(".") == len(row.labels) and not isinstance(row.sources[0], Gpm)
}


class OddNode(Node):
    def __init__(self, seed):
        super().__init__("ab")
        self.random = random.Random(seed)
        self.owners = {"a": [Owner(user="ada")]}

    def _raw(self, index, name):
        draw = self.random
        if draw.random() < 0.1:
            return super()._raw(index, name)._replace(status=draw.choice(list(Status)), readings=None)
        readings, failed, skipped = {}, [], []
        weights = [draw.random() ** 3 for _ in range(4)]
        for key, unit in UNITS.items():
            (outcome,) = draw.choices(["read", failed, skipped, []], weights)
            if outcome == "read":
                number = draw.choice([unit.low, unit.high, draw.randint(unit.low, min(unit.high, 120))])
                readings[key] = number * unit.times / unit.per
            else:
                outcome.append(key)
        gpu = super()._raw(index, name)
        return gpu._replace(readings=readings, failed_readings=tuple(failed), skipped_readings=tuple(skipped))

    def snapshots(self, count):
        for _ in range(count):
            self.wait(self.random.choice([-15, 0, 600]))  # a read moves the clocks on by 15 s
            self.random.choice([self.restart, self.release, self.reboot, *[lambda: None] * 9])()
            yield self.read()


@pytest.mark.parametrize("seed", range(5))
def test_any_readings_give_valid_metrics_and_json(seed):
    exposition = Exposition([native_scheme, dcgm_scheme, nvidia_smi_scheme])
    for snapshot in OddNode(seed).snapshots(10):
        body, _ = exposition.render(snapshot, "application/openmetrics-text; version=1.0.0")
        samples = [sample for family in text_string_to_metric_families(body.decode()) for sample in family.samples]
        assert [sample for sample in samples if not math.isfinite(sample.value)] == []
        assert len({(sample.name, frozenset(sample.labels.items())) for sample in samples}) == len(samples)
        assert len(json.loads(json.dumps(encode(snapshot), allow_nan=False))["gpus"]) == 2


def test_no_rule_raises_on_readings_that_set_off_most_of_them():
    snapshots = list(OddNode(0).snapshots(200))
    assert [snapshot.rule_errors for snapshot in snapshots] == [0] * 200
    verdicts = [gpu.verdict for snapshot in snapshots for gpu in snapshot.gpus if gpu.verdict]
    assert len({problem.reason for verdict in verdicts for problem in verdict.problems}) > len(RULES) / 2
