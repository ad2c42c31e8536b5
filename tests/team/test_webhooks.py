"""Messages to the configured URLs."""

import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.waiting import until


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn and then with 200. It answers nothing while `may_answer` is clear."""

    def __init__(self):
        self.requests = []
        self.statuses = []
        self.may_answer = threading.Event()
        self.may_answer.set()
        super().__init__(("127.0.0.1", 0), Handler)
        self.config = f'[[webhooks]]\nurl = "http://127.0.0.1:{self.server_port}/secret-path"\n'

    def until_messages(self, count):
        until(lambda: len(self.requests) >= count, f"{count} messages")
        return [json.loads(body) for _, body in self.requests]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
        self.server.may_answer.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        yield receiver
        receiver.may_answer.set()
        receiver.shutdown()


@pytest.mark.parametrize("secret", [None, "shared secret"])
def test_a_message_is_signed_and_sent_again_until_it_is_taken(start_server, receiver, secret):
    receiver.statuses = [503, 429]
    server = start_server(receiver.config + (f'secret = "{secret}"' if secret else ""))
    server.train(1, "manual").call("POST", "stop")
    server.train(1, id="done", name="<!channel> a&b\n", max_steps=3).finish()
    first, *again = receiver.until_messages(3)
    assert again == [first] * 2 and (first["event"], first["run"]["name"]) == ("completed", "<!channel> a&b\n")
    assert first["text"] == "server's run &lt;!channel&gt; a&amp;b  (done) has completed at step 3"
    headers, body = receiver.requests[-1]
    key = secret or server.call("GET", "/session")["webhook_secret"]
    assert headers["shoal-signature"] == f"sha256={hmac.new(key.encode(), body, hashlib.sha256).hexdigest()}"
    assert "tried again" in server.log() and "secret-path" not in server.log()


def test_a_run_that_is_deleted_as_soon_as_it_ends_is_reported(start_server, receiver):
    server = start_server(receiver.config)
    for name in "abcd":
        server.train(1, id=name, max_steps=2).finish()
        server.call("DELETE", f"/runs/{name}")
    assert sorted(message["run"]["id"] for message in receiver.until_messages(4)) == list("abcd")


def test_a_webhook_that_hangs_holds_up_no_run_and_no_shutdown(start_server, receiver):
    receiver.may_answer.clear()
    server = start_server(receiver.config)
    server.train(1, max_steps=1).finish()
    receiver.until_messages(1)
    server.train(1, max_steps=1).finish()
    assert server.stop() == 0


def test_a_failure_and_each_kind_of_stall_are_reported_once(start_server, receiver):
    broken = '[providers.broken]\ntype = "ray"\naddress = "http://127.0.0.1:9"\n'
    server = start_server(f'[timeouts]\nstalled = "1s"\n{broken}{receiver.config}')
    server.train(1, id="paused", pause_at_step=1)
    waiting = server.train(1, "shared", id="waiting")
    server.train(1, "broken", id="gave-up", parallel={"fault_tolerance": {"retries": 0}})
    server.train(1, id="diverged", optimizer={"type": "sgd", "lr": 1e30})
    receiver.until_messages(3)
    server.train(1, id="last", max_steps=1).finish()
    found = {message["run"]["id"]: message["event"] for message in receiver.until_messages(4)}
    assert found == {"waiting": "stalled", "gave-up": "stalled", "diverged": "failed", "last": "completed"}
    assert len(receiver.requests) == 4 and waiting.view()["stalled"]


@pytest.mark.parametrize(
    ("table", "cause"),
    [('url = "ftp://a"', r"webhooks\[0\].url"), ('url = "http://127.0.0.1:9"\non = ["x"]', "stalled")],
)
def test_a_bad_webhook_is_refused_at_the_start(start_server, table, cause):
    with pytest.raises(AssertionError, match=cause):
        start_server(f"[[webhooks]]\n{table}")
