import importlib
import shlex

import pytest

from nvgpu_exporter.commands import COMMANDS
from nvgpu_exporter.settings.base import flags, load, variable
from tests.support.exporter import run


@pytest.fixture(params=["serve", *COMMANDS, "nomad.command"])
def command(request):
    """Its settings and its usage."""
    module = importlib.import_module(f"nvgpu_exporter.commands.{request.param}")
    return getattr(module, f"{request.param.removesuffix('.command').title()}Settings"), module._USAGE


def printed(command, flag, capsys):
    with pytest.raises(SystemExit, match="0"):
        load(command[0], [flag], command[1])
    return capsys.readouterr().out


def test_help_fits_80_lines_and_columns_and_its_examples_are_valid(command, capsys):
    settings, usage = command
    text = printed(command, "--help", capsys)
    assert len(text.splitlines()) <= 80
    assert [line for line in text.splitlines() if len(line) > 80 and not line.startswith(f"  {usage.program}")] == []
    assert usage.examples
    for arguments in usage.examples:
        assert f"{usage.program} {arguments}".strip() in text
        words = shlex.split(arguments, comments=True)
        load(settings, words[: next((at for at, word in enumerate(words) if word in ("|", ">", "--")), None)], usage)


def test_help_all_has_every_flag_and_variable(command, capsys):
    words = set(printed(command, "--help-all", capsys).translate(str.maketrans("[],", "   ")).split())
    for name, _, flag in flags(command[0]):
        assert {flag.name, variable(name)} <= words


def test_help_names_the_commands_and_the_defaults_even_if_a_variable_is_bad():
    result = run("-h", env={"NVGPU_READ_TIMEOUT": "soon"})
    text = " ".join(result.stdout.split())
    assert result.returncode == 0
    assert "snapshot print one reading" in text
    assert "[default 3s]" in text
    assert "--kafka.sasl" not in text
