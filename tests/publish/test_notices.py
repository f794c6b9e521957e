"""Notices: what is told and when, and delivery to a real HTTP server on loopback."""

import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nvgpu_exporter.model import DriverState, Owner, Status
from nvgpu_exporter.model.raw import LoggedFault
from nvgpu_exporter.publish import chat as chat_module
from nvgpu_exporter.publish.chat import Chat, NoticeSender
from nvgpu_exporter.publish.notices import Conversation, with_news
from nvgpu_exporter.publish.rounds import PublishError
from tests.state.machine import Machine
from tests.state.node import started
from tests.support.exporter import run
from tests.support.programs import ROOT, free_port
from tests.support.waiting import wait_for

HOT = {"temperature_celsius": 91, "temperature_threshold_celsius.gpu_max": 87}
TOKEN = "s3cret-token"


class Listener:
    """Follows a made-up node, and collects what a chat would be told."""

    def __init__(self, node):
        self.node, self.conversation = node, Conversation()

    def hear(self, reads=1, driver=DriverState.UP):
        before = len(self.conversation.waiting)
        for _ in range(reads):
            snapshot = self.node.read(driver)
            self.conversation = with_news(self.conversation, snapshot, 3 * 3600, self.node.now.unix_seconds)
        return list(self.conversation.waiting[before:])


def test_a_failure_says_what_since_when_who_and_what_to_do_and_its_end_is_told():
    node = started()
    node.owners["b"], chat = [Owner("erin")], Listener(node)
    assert chat.hear() == []
    node.xid("b", 48)
    assert chat.hear(3) == [
        "`node-a`: GPU 1 has failed.\nXid 48: double-bit ECC error. Since 2027-01-15 08:00:30 UTC.\n"
        "Affected: `user erin`.\nNext: Stop the GPU's jobs, then run: sudo nvgpu-exporter reset 1"
    ]
    node.reset("b")
    assert chat.hear(3, DriverState.RELEASED) == []
    assert chat.hear(3) == ["`node-a`: GPU 1 has recovered."]


def test_a_gpu_that_shares_its_index_with_a_missing_one_is_named_by_its_uuid():
    node = started()
    chat = Listener(node)
    del node.slots["a"]
    node.xid("b", 48)
    told = "\n".join(chat.hear(3))
    assert all(words in told for words in ("GPU a has failed", "GPU b has failed", "nvgpu-exporter reset b")), told


def test_a_failed_node_names_everyone_on_it():
    node = started()
    node.owners, chat = {"a": [Owner("erin")], "c": [Owner("ada")]}, Listener(node)
    assert chat.hear() == []
    node.report(LoggedFault("nvswitch_fatal", "0000:85:00.0", node.now.unix_seconds))
    (paragraph,) = chat.hear(3)
    assert ("The node has failed" in paragraph, "erin" in paragraph, "ada" in paragraph) == (True, True, True)


def test_a_fault_that_flaps_for_a_day_makes_few_messages_and_the_last_is_true():
    node = started()
    chat, heard = Listener(node), []
    for _ in range(100):
        for node.faults["a"] in (HOT, {}):
            heard += chat.hear(2)
            node.wait(400)
    assert len(heard) <= 20
    node.faults["a"] = HOT
    assert "GPU 0 is degraded" in [*heard, *chat.hear()][-1]


def test_a_storm_on_many_gpus_is_one_paragraph():
    node = started([f"gpu-{number}" for number in range(80)])
    for name in node.slots:
        for code in (13, 48, 119):
            node.xid(name, code)
    (paragraph,) = Listener(node).hear(3)
    assert paragraph.startswith("`node-a`: GPU 0, GPU 1, GPU 2, GPU 3, GPU 4 and 75 more have failed.")


def test_a_driver_that_stays_down_is_told_once_and_a_slow_start_is_not():
    chat = Listener(started())
    assert chat.hear(3, DriverState.DOWN) + chat.hear() == []
    (paragraph,) = chat.hear(20, DriverState.DOWN)
    assert "The node has failed.\nThe driver is down" in paragraph


def test_an_idle_tenant_is_told_once_even_over_a_restart_and_again_after_it_has_worked():
    node = started()
    node.owners, chat = {"a": [Owner("ada")], "b": [Owner("ada")], "c": [Owner("bob")]}, Listener(node)

    def idle_for(hours):
        node.faults = {name: {"utilization_ratio": 0.0} for name in "ab"}
        return [text for _ in range(hours * 12) for text in (node.wait(285), chat.hear())[1]]

    assert idle_for(2) == []
    (paragraph,) = idle_for(2)
    assert paragraph.startswith("`node-a`: `user ada` has held GPU 0, GPU 1 for 3 h")
    node.restart()
    assert idle_for(4) == []
    node.faults = {}
    assert (chat.hear(2), len(idle_for(4))) == ([], 1)


def test_a_name_stays_text():
    node = started()
    node.owners["a"] = [Owner("@everyone"), Owner("<!channel>"), Owner("` [click](http://x) \n@here")]
    node.read()
    node.faults["a"] = Status.LOST
    (paragraph,) = Listener(node).hear()
    assert not re.search(r"@\w|[<>]", paragraph)
    assert "click" in paragraph
    assert "click" not in re.sub(r"`[^`\n]*`", "", paragraph)


class ChatServer(ThreadingHTTPServer):
    """Takes only what Slack, Mattermost and Discord all document: JSON with `text`, and `content` up to 2,000."""

    def __init__(self):
        self.messages, self.status = [], 204
        super().__init__(("127.0.0.1", free_port()), self.Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/{TOKEN}?wait=true"

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_valid = self.path.startswith("/apprise") or (
                (self.path, self.headers["Content-Type"]) == (f"/hooks/{TOKEN}?wait=true", "application/json")
                and 0 < len(body["content"]) <= 2000
                and (body["text"], body["allowed_mentions"]) == (body["content"], {"parse": []})
            )
            status = self.server.status if is_valid else 400
            if status < 300:
                self.server.messages.append(body.get("text") or body["message"])
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass


@pytest.fixture
def server():
    with ChatServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_chat_that_was_down_gets_the_message_after_a_restart_and_only_once(server, start_exporter, tmp_path):
    machine, env = Machine(tmp_path), {"NVGPU_NOTIFY_URL": server.url}
    server.status = 503
    first = start_exporter(*machine.flags, "--log.level=debug", env=env)
    machine.log_xid(3, 79)
    first.scrape_until(lambda metrics: metrics.value("publish_failures_total", publisher="notify"))
    first.stop()
    server.status = 204
    second = start_exporter(*machine.flags, env=env)
    wait_for(lambda: server.messages)
    second.scrape_until(lambda metrics: metrics.value("publish_successes_total"))
    second.stop()
    machine.log_xid(5, 48)
    start_exporter(*machine.flags, env=env)
    wait_for(lambda: len(server.messages) > 1)
    assert [re.findall(r"GPU \d has \w+", text) for text in server.messages] == [
        ["GPU 3 has failed"],
        ["GPU 5 has failed"],
    ]
    stored = "".join(path.read_text(errors="replace") for path in machine.state.iterdir())
    assert "HTTP 503" in first.log
    assert TOKEN not in first.log + second.log + stored


def test_much_news_goes_in_few_messages_that_each_service_takes(server):
    node, send = started([f"gpu-{number}" for number in range(30)]), NoticeSender(Chat(server.url), None, lambda: None)
    for name in node.slots:
        node.xid(name, 48)
        send(node.read)
    assert len(server.messages) == 3
    send._limit_at = 0
    send(node.read)
    assert 1500 < len(server.messages[-1]) <= 2000


def test_format_1_is_read_and_a_newer_one_is_left_alone(server, tmp_path, monkeypatch):
    chat, node = Chat(server.url), started("a")
    node.xid("a", 79)
    file = shutil.copy(ROOT / "tests/fixtures/notices-format-1.state", tmp_path / f"notices-{chat.key}.state")
    NoticeSender(chat, None, lambda: tmp_path)(node.read)
    assert server.messages == ["`node-a`: GPU 0 has failed."]
    monkeypatch.setattr(chat_module, "FORMAT", 0)
    text, server.status = file.read_text(), 500
    with pytest.raises(PublishError):
        NoticeSender(chat, None, lambda: tmp_path)(node.read)
    assert file.read_text() == text


def test_the_test_message_goes_to_each_url_and_no_error_shows_one(server):
    urls = f"{server.url} json://127.0.0.1:{server.server_port}/apprise nope://{TOKEN} {server.url}x"
    server.status = 200
    done = run("notify", "--node-name=ws-1", env={"NVGPU_NOTIFY_URL": urls})
    assert (done.returncode, done.stdout.count("was sent"), TOKEN in done.stdout + done.stderr) == (1, 2, False)
    assert "URL 3: Apprise does not know this URL" in done.stderr
    assert "URL 4: the chat answered with HTTP 400; check --notify.url" in done.stderr
    assert [text.startswith("`ws-1`: This is a test") for text in server.messages] == [True, True]
    refused = run("notify", "--notify.url", f"hooks.example/{TOKEN}")
    assert (refused.returncode, "is not a URL" in refused.stderr, TOKEN in refused.stderr) == (2, True, False)
