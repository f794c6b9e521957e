"""What a release has made public stays public."""

import pytest

from tests.released.interface import LISTS, pinned
from tests.support.simulator import DEMO


@pytest.mark.parametrize("listing", LISTS, ids=lambda listing: listing.__name__)
def test_no_released_name_has_disappeared(listing):
    now = listing()
    gone = {
        thing: words - now[thing] if thing in now else "all of it"
        for thing, words in pinned(listing.__name__).items()
        if thing not in now or not words <= now[thing]
    }
    assert gone == {}


def test_every_released_route_answers(start_exporter):
    exporter = start_exporter(*DEMO, "--read-timeout=60s")
    routes = ("/", "/metrics", "/healthz", "/livez", "/health", "/-/healthy", "/-/ready", "/api/v1/snapshot")
    assert {route: exporter.get(route).status for route in routes} == dict.fromkeys(routes, 200)
