import importlib

import pytest

from nvgpu_exporter.commands.serve import ServeSettings
from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import flags, load, variable
from tests.support.exporter import run


def settings_of(command):
    return getattr(importlib.import_module(f"nvgpu_exporter.commands.{command}"), f"{command.title()}Settings")


def test_a_flag_wins_over_its_variable_which_wins_over_the_default(monkeypatch):
    assert load(ServeSettings, []).read_timeout == 3
    monkeypatch.setenv("NVGPU_READ_TIMEOUT", "1m30s")
    assert load(ServeSettings, []).read_timeout == 90
    assert load(ServeSettings, ["--read-timeout", "500ms"]).read_timeout == 0.5


def test_the_node_is_named_by_our_variable_then_by_kubernetes(monkeypatch):
    monkeypatch.setenv("NODE_NAME", "theirs")
    assert load(ServeSettings, []).node_name == "theirs"
    monkeypatch.setenv("NVGPU_NODE_NAME", "ours")
    assert load(ServeSettings, []).node_name == "ours"


def test_variables_that_kubernetes_injects_or_leaves_empty_are_ignored(monkeypatch):
    monkeypatch.setenv("NVGPU_EXPORTER_PORT", "tcp://10.0.0.1:9445")
    monkeypatch.setenv("NVGPU_READ_TIMEOUT", "")
    settings = load(ServeSettings, [])
    assert (settings.web_listen_address, settings.read_timeout) == (":9445", 3)


def test_lists_take_commas_and_repeats(monkeypatch):
    monkeypatch.setenv("NVGPU_COLLECTOR_ENABLE", "pcie_sampled, nvlink_links")
    groups = load(ServeSettings, ["--collector.disable=gpm,fans", "--collector.disable", "mig"]).groups
    assert {"pcie_sampled", "nvlink_links", "power"} <= groups
    assert not {"gpm", "fans", "mig", "ecc_locations"} & groups


@pytest.mark.parametrize(("arguments", "seconds"), [([], 10), (["2m"], 120), (["off"], None)])
def test_exit_after_driver_down_may_stand_alone(arguments, seconds):
    assert load(ServeSettings, ["--exit-after-driver-down", *arguments]).exit_after_driver_down == seconds


def test_every_variable_is_named_after_its_flag():
    for name, _, flag in flags(ServeSettings):
        assert variable(name) == "NVGPU_" + flag.name[2:].upper().replace(".", "_").replace("-", "_")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--read-timeout=soon"], "--read-timeout: 'soon' is not a duration"),
        (["--read-timeout=0s"], "--read-timeout: the duration must be more than zero"),
        (["--collector.disable=gmp"], "--collector.disable: there is no group 'gmp'"),
        (["--log.level=loud"], "--log.level: Input should be"),
        (["--demo", "--replay=x"], "--demo and --replay cannot be used together"),
        (["--dem"], "unrecognized arguments: --dem"),
    ],
)
def test_a_bad_flag_is_named(arguments, message):
    with pytest.raises(UserError) as error:
        load(ServeSettings, arguments)
    assert message in str(error.value)


def test_a_variable_with_another_command_s_value_is_refused_unless_a_flag_wins(monkeypatch):
    monkeypatch.setenv("NVGPU_FORMAT", "table")
    with pytest.raises(UserError, match="NVGPU_FORMAT: Input should be 'text' or 'json'"):
        load(settings_of("check"), [])
    assert load(settings_of("check"), ["--format=json"]).format == "json"


def test_a_flag_with_another_command_s_value_is_refused():
    with pytest.raises(UserError, match="--format: Input should be 'text' or 'json'"):
        load(settings_of("check"), ["--format=table"])


def test_a_flag_wins_over_a_variable_that_it_cannot_be_used_with(monkeypatch):
    monkeypatch.setenv("NVGPU_PROMETHEUS", "prometheus.invalid")
    assert load(settings_of("top"), ["--demo"]).prometheus == ""
    monkeypatch.setenv("NVGPU_DEMO", "true")
    assert load(settings_of("check"), ["--exporter=localhost"]).source == "nvml"
    with pytest.raises(UserError, match=r"cannot be used .* \(NVGPU_PROMETHEUS is set\) \(NVGPU_DEMO is set\)"):
        load(settings_of("top"), [])


@pytest.mark.parametrize(
    "arguments",
    [("top", "--prometheus"), ("top", "--exporter"), ("snapshot", "--replay"), ("snapshot", "--path.procfs")],
)
def test_an_empty_place_is_not_taken_for_the_default(arguments):
    result = run(*arguments, "")
    assert result.returncode != 0
    assert f"{arguments[1]}: is empty" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "is_read"),
    [([], False), (["--compat=dcgm"], True), (["--compat=dcgm", "--collector.disable=compat"], False)],
)
def test_readings_that_only_other_exporters_names_need_are_read_with_them(arguments, is_read):
    assert ("compat" in load(ServeSettings, arguments).groups) is is_read
