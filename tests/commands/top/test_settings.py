import pytest

from nvgpu_exporter.commands.top import TopSettings
from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import load


@pytest.mark.parametrize(
    ("flags", "gib"),
    [
        (["--free"], 0),
        (["--free", "40"], 40),
        (["--free=40GB"], 40),
        (["--free", "1.5 GiB"], 1.5),
        (["--free=512Mi"], 0.5),
    ],
)
def test_sizes(flags, gib):
    assert load(TopSettings, flags).free == gib * 2**30


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("--free lots", "--free: 'lots' is not a size"),
        ("--exporter ,", "--exporter: there is no address"),
        ("--exporter http://u:se,cret@a", "--exporter: a URL with a login must stand alone"),
        ("--by pod", "--by: .*'gpu' or 'node'"),
        ("--prometheus a --exporter b", "cannot be used together"),
        ("--demo --exporter b", "--demo cannot be used with"),
        ("--context staging", "need --kubernetes"),
        ("--sick --free", "cannot be used together"),
        ("--kubernetes --sick", "add --prometheus or --exporter"),
        ("--kubernetes --idle", "add --prometheus or --exporter"),
    ],
)
def test_flags_that_cannot_work(line, said):
    with pytest.raises(UserError, match=said):
        load(TopSettings, line.split())
