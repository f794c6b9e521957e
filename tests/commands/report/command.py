import contextlib
import io
import json
from typing import NamedTuple

from nvgpu_exporter.commands import main
from tests.grafana.history import START


class Printed(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def rows(self):
        """By the value of the label, or by a tuple of several."""
        bill = self.json()
        keys = [tuple(row[label] for label in bill["by"]) for row in bill["rows"]]
        return {key if len(key) > 1 else key[0]: row for key, row in zip(keys, bill["rows"], strict=True)}


def report(server, *arguments, start=None, end=None):
    """Runs the command in this process. `start` and `end` are seconds from START."""
    times = [f"--{flag}={START + time}" for flag, time in (("from", start), ("to", end)) if time is not None]
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(["report", "--prometheus", getattr(server, "url", server), *times, *map(str, arguments)])
    return Printed(status, out.getvalue(), err.getvalue())
