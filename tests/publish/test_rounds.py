import logging
import threading

import pytest

from nvgpu_exporter.publish import rounds
from nvgpu_exporter.publish.rounds import Publisher, PublishError, Publishers
from nvgpu_exporter.runtime.logs import RepeatFilter
from tests.publish.snapshots import snapshot
from tests.support.waiting import wait_for


class Source:
    """A source of snapshots that answers when the test lets it."""

    def __init__(self):
        self.asked, self.may_answer = threading.Event(), threading.Event()

    def snapshot(self, max_age_seconds):
        self.max_age_seconds, self.thread = max_age_seconds, threading.current_thread()
        self.asked.set()
        self.may_answer.wait()
        return snapshot()


def test_a_bug_fails_one_round_and_not_the_next(caplog):
    divisors = iter([0])
    publisher = Publisher("etcd", "", lambda _: 1 / next(divisors, 1), 0.01, Source())
    with Publishers([publisher]):
        wait_for(lambda: publisher.counts.successes)
    assert publisher.counts.failures == 1
    assert "ZeroDivisionError" in caplog.text


def test_a_read_that_ends_after_the_stop_is_not_sent():
    source, sent = Source(), []
    publisher = Publisher("etcd", "", lambda read: sent.append(read()), 90, source)
    with Publishers([publisher]):
        source.asked.wait()
    source.may_answer.set()
    source.thread.join()
    assert (sent, publisher.counts) == ([], (0, 0, None))
    assert source.max_age_seconds == 1


@pytest.mark.parametrize(
    ("one_outage_seconds", "said"),
    [
        (0, ["refused", "works again", "refused", "works again", "silent", "works again"]),
        (3600, ["refused", "works again", "silent", "works again"]),
    ],
    ids=["far apart", "flapping"],
)
def test_each_outage_is_logged_once(caplog, monkeypatch, one_outage_seconds, said):
    monkeypatch.setattr(rounds, "_ONE_OUTAGE_SECONDS", one_outage_seconds)
    monkeypatch.setattr(rounds.log, "filters", [RepeatFilter()])
    caplog.set_level(logging.INFO, rounds.log.name)
    causes = iter(["refused", "refused", "", "refused", "refused", "", "silent"])

    def send(_):
        if cause := next(causes, ""):
            raise PublishError(cause)

    publisher = Publisher("etcd", "", send, 0.001, Source())
    with Publishers([publisher]):
        wait_for(lambda: publisher.counts.successes >= 3)
    assert [line.partition("etcd")[2].strip(": ") for line in caplog.messages[1:]] == said
