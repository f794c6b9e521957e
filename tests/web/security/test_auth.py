import logging
import queue
import threading

import bcrypt
import pytest

from nvgpu_exporter.web.routes import LIVENESS_PATHS
from tests.support.waiting import wait_for
from tests.web.security.configs import login, write_config
from tests.web.served import request, until_closed

USERS = {"ada": "secret", "zoë": "pa:ss wörd", "long": "x" * 100}
ADA = login("ada", "secret")


class Hashing:
    """The real bcrypt, but each check waits for a permit."""

    def __init__(self, monkeypatch):
        self.begun = queue.Queue()
        self.permits = threading.Semaphore(0)
        self._check = bcrypt.checkpw
        monkeypatch.setattr(bcrypt, "checkpw", self)

    def __call__(self, password, known_hash):
        self.begun.put(password.decode())
        self.permits.acquire(timeout=60)
        return self._check(password, known_hash)


def ask(served, user, password, source="127.0.0.1"):
    header = "authorization: " + login(user, password)["Authorization"]
    return served.connect(request("/metrics", header, "connection: close"), source)


def test_everything_but_the_probes_needs_a_password(secured):
    served = secured(users=USERS)
    for path in ("/metrics", "/", "/healthz", "/api/v1/snapshot", "/?file=status.js", "/livez/", "/anything"):
        response = served.get(path, {"Accept": "text/html"})
        assert response.status == 401
        assert response.headers["www-authenticate"].startswith("Basic ")
    assert [served.get(path).status for path in LIVENESS_PATHS] == [200] * 4
    assert served.source.max_ages == []
    assert [served.get("/metrics", login(*pair)).status for pair in USERS.items()] == [200] * 3


def test_wrong_logins_are_refused_and_never_logged(secured, caplog):
    caplog.set_level(logging.DEBUG, "nvgpu_exporter")
    served = secured(users=USERS)
    assert served.get("/metrics", ADA).status == 200
    wrong = [("ada", "Secret"), ("ada", ""), ("ada", "secret\0"), ("eve", "secret"), ("zoë", "secret"), ("", "")]
    malformed = ["Basic", "Basic !!!", "Basic YWRh", "Basic /zpzZWNyZXQ=", "Basic é", "Bearer YWRhOnNlY3JldA=="]
    for headers in [login(*pair) for pair in wrong] + [{"Authorization": text} for text in malformed]:
        assert served.get("/metrics", headers).status == 401, headers
    assert "secret" not in caplog.text.lower()
    assert "$2y$" not in caplog.text


def test_a_slow_check_holds_up_neither_known_logins_nor_probes(secured, monkeypatch):
    served = secured(users=USERS)
    assert served.get("/metrics", ADA).status == 200
    hashing = Hashing(monkeypatch)
    unknown_user = ask(served, "nobody", "guess")
    assert hashing.begun.get(timeout=60) == "guess"
    assert (served.get("/metrics", ADA).status, served.get("/livez").status) == (200, 200)
    hashing.permits.release()
    assert until_closed(unknown_user).startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize(("password", "status"), [("secret", b"200"), ("wrong", b"401")])
def test_fifty_equal_logins_cost_one_hash(secured, monkeypatch, password, status):
    served, hashing = secured(users=USERS), Hashing(monkeypatch)
    clients = [ask(served, "ada", password) for _ in range(50)]
    hashing.permits.release(50)
    assert {until_closed(client).split()[1] for client in clients} == {status}
    assert hashing.begun.qsize() == 1


def test_a_first_login_does_not_queue_behind_another_address_s_guesses(secured, monkeypatch, servers):
    served, hashing = secured(users=USERS), Hashing(monkeypatch)
    for n in range(100):
        servers.enter_context(ask(served, "ada", f"guess {n}", source="127.0.0.2"))
    assert hashing.begun.get(timeout=60).startswith("guess")
    prometheus = ask(served, "ada", "secret")
    for _ in range(2):  # The second is accepted only after the login above has joined the queue.
        served.get("/livez")
    hashing.permits.release(2)
    assert until_closed(prometheus).startswith(b"HTTP/1.1 200")
    assert hashing.begun.get(timeout=60) == "secret"
    hashing.permits.release(100)


def test_a_changed_password_counts_without_a_restart(secured, config_file):
    served = secured(users=USERS)
    assert served.get("/metrics", ADA).status == 200
    write_config(config_file, users={"ada": "new"})
    wait_for(lambda: served.get("/metrics", ADA).status == 401)
    assert served.get("/metrics", login("ada", "new")).status == 200


@pytest.mark.parametrize(
    ("text", "logged"), [("", "turning off basic auth needs a restart"), ("{", "not valid YAML"), (None, "cannot read")]
)
def test_a_spoiled_file_never_opens_the_door(secured, config_file, caplog, text, logged):
    served = secured(users=USERS)
    config_file.unlink() if text is None else config_file.write_text(text)
    wait_for(lambda: served.get("/metrics").status != 401 or logged in caplog.text)
    assert (served.get("/metrics").status, served.get("/metrics", ADA).status) == (401, 200)


def test_configured_headers_are_on_every_answer(secured):
    served = secured(users=USERS, http_server_config={"headers": {"X-Frame-Options": "deny"}})
    assert [served.get("/metrics", headers).headers["x-frame-options"] for headers in (ADA, {})] == ["deny"] * 2


def test_the_rate_limit_counts_neither_unknown_users_nor_probes(secured):
    served = secured(users=USERS, rate_limit={"interval": "1h", "burst": 3})
    assert [served.get("/metrics").status for _ in range(5)] == [401] * 5
    assert [served.get("/metrics", ADA).status for _ in range(5)] == [200, 200, 200, 429, 429]
    assert served.get("/livez").status == 200


def test_the_rate_limit_refills(secured):
    served = secured(rate_limit={"interval": "300ms", "burst": 1})
    wait_for(lambda: served.get("/metrics").status == 429)
    wait_for(lambda: served.get("/metrics").status == 200)
