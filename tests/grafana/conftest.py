import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.programs import TOOLS, missing, require


@pytest.fixture(scope="session")
def node_modules():
    if not (TOOLS / "grafana" / "installed").exists():
        missing("Grafana's libraries", "sudo .ci/install grafana")
    return TOOLS / "grafana" / "node_modules"


@pytest.fixture(scope="session")
def ask_grafana(node_modules):
    with subprocess.Popen(
        [require("node"), Path(__file__).with_name("libraries.cjs")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"NODE_PATH": str(node_modules)},
    ) as node:

        def ask(what, **request):
            print(json.dumps({"ask": what, **request}), file=node.stdin, flush=True)
            reply = json.loads(node.stdout.readline())
            assert "error" not in reply, reply["error"]
            return reply["answer"]

        yield ask


@pytest.fixture
def table(ask_grafana):
    """A table panel's rows, as the text that Grafana's code gives each cell, and the row's `link`."""
    return lambda view, title: ask_grafana("table", panel=view.panels[title], results=view.results(title))
