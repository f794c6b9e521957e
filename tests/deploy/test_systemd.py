"""The unit, as systemd's own analyser reads it. test_image.py starts it."""

import json
import shutil
import sys

import pytest

from tests.deploy.rendered import UNITS, output


@pytest.fixture
def unit(tmp_path):
    """A copy whose program exists, which the analyser insists on."""
    path = tmp_path / "nvgpu-exporter.service"
    path.write_text((UNITS / path.name).read_text().replace("/opt/nvgpu-exporter", sys.prefix))
    return path


def test_systemd_accepts_the_unit_and_its_drop_in(unit):
    drop_ins = unit.with_suffix(".service.d")
    drop_ins.mkdir()
    shutil.copy(UNITS / "container-names.conf", drop_ins)
    assert output("systemd-analyze", "verify", "--recursive-errors=no", unit) == ""


def test_it_is_hardened_but_still_sees_devices_processes_and_the_kernel_log(unit):
    output("systemd-analyze", "security", "--offline=true", "--threshold=30", unit)
    findings = json.loads(output("systemd-analyze", "security", "--offline=true", "--json=short", unit))
    findings = {finding["json_field"]: finding for finding in findings}
    hiding = ("PrivateDevices", "PrivateUsers", "ProtectProc", "ProcSubset", "ProtectKernelLogs", "PrivateNetwork")
    assert [setting for setting in hiding if findings[setting]["set"]] == []
    for device in ("char-195:rw", "char-nvidia*:rw", "/dev/kmsg:r"):
        assert device in findings["DeviceAllow"]["description"]
