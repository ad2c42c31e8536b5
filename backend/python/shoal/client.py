"""A client for the REST API and its streams. Runs, workers and events are the API's own JSON objects."""

import json
import os
import secrets
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, Self

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from shoal._backoff import Backoff
from shoal._stream import receive_events
from shoal.errors import Refused

Json = dict[str, Any]
ENDED = ("completed", "stopped", "failed")
# `wait` asks the server to hold one request for at most this many seconds.
LONGEST_WAIT = 30.0


def address(url: str) -> str:
    """Returns a server's base URL, given any link to its dashboard or its API."""
    if not url.startswith(("http://", "https://")):
        raise ValueError(f"the server's address, {url.partition('#')[0]!r}, must start with http:// or https://")
    return url.partition("#")[0].rstrip("/").removesuffix("/api/v1")


def checked_token(token: str) -> str:
    """Returns the token, stripped. One that cannot be sent is refused here, since httpx's error would show it."""
    token = token.strip()
    if not all("!" <= character <= "~" for character in token):
        raise ValueError("SHOAL_TOKEN must be printable ASCII, with no spaces")
    return token


class Client:
    """A connection to a Shoal server.

    `url`, `token` and `ca` default to SHOAL_URL, SHOAL_TOKEN and SHOAL_CA. `ca` is a file of certificates to trust.
    `stream` and `wait` try for `reconnect` seconds to reach a server that they have lost.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, ca: str | None = None, reconnect: float = 300
    ) -> None:
        self.url = address(url or os.environ.get("SHOAL_URL") or "http://127.0.0.1:7420")
        if not (token := checked_token(token or os.environ.get("SHOAL_TOKEN", ""))):
            raise ValueError("set SHOAL_TOKEN to the server's token")
        self._reconnect_seconds = reconnect
        ca = ca or os.environ.get("SHOAL_CA")
        self._ssl_context = ssl.create_default_context(cafile=ca) if self.url.startswith("https") else None
        self._headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers=self._headers,
            # The server may need a long time to convert a large upload.
            timeout=httpx.Timeout(3600, connect=15),
            verify=self._ssl_context or False,
            trust_env=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    @contextmanager
    def _open(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """Yields a successful response whose body has not been read."""
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    raise self._refusal(response.status_code, response.headers.get("content-type", ""), response.read())
                yield response
        except httpx.TransportError as error:
            raise ConnectionError(f"cannot reach {self.url}: {error}") from error

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Sends a request to any route under /api/v1. `options` are those of httpx."""
        with self._open(method, path, **options) as response:
            response.read()
        return response

    def download(self, path: str, to: str | Path | IO[bytes], **query: Any) -> None:
        """Writes a route's answer, such as that of "runs/ID/model.zip", to a file as it arrives.

        A file that is given by its name is replaced only once the whole answer is there.
        """
        if isinstance(to, str | Path):
            partial = Path(to).with_name(f".shoal-{secrets.token_hex(8)}.partial")
            with partial.open("xb") as file:
                try:
                    self.download(path, file, **query)
                    os.fsync(file.fileno())
                    partial.replace(to)
                except BaseException:
                    partial.unlink(missing_ok=True)
                    raise
            return
        with self._open("GET", path, params=query or None) as response:
            for chunk in response.iter_bytes():
                to.write(chunk)
        to.flush()

    def _refusal(self, status: int, content_type: str, body: bytes | bytearray) -> Refused:
        not_shoal = f"{self.url} does not answer as a Shoal server"
        return Refused(status, json.loads(body)["detail"] if "problem+json" in content_type else not_shoal)

    def _json(self, method: str, path: str, **options: Any) -> Json:
        return dict(self.request(method, path, **options).json())

    def items(self, path: str, **query: Any) -> Iterator[Json]:
        """Yields every item of a paged list, such as "runs" or "runs/ID/steps"."""
        while True:
            page = self._json("GET", path, params=query)
            yield from page["items"]
            if page["next"] is None:
                return
            query["after"] = page["next"]

    def upload(self, file: str | Path, labels: str | Path | None = None, **reading_options: str) -> Json:
        with ExitStack() as stack:
            paths = {"file": file, "labels": labels}
            files = {field: stack.enter_context(open(path, "rb")) for field, path in paths.items() if path}
            return self._json("POST", "datasets", files=files, data=reading_options)

    def create(self, **spec: Any) -> Json:
        return self._json("POST", "runs", json=spec)

    def fork(self, run: str, step: int | None = None, **changes: Any) -> Json:
        """Creates a run that goes on from a checkpoint of `run`, by default its newest. `changes` go to its spec."""
        return self._json("POST", f"runs/{run}/fork", json=changes | {"step": step})

    def run(self, run: str) -> Json:
        return self._json("GET", f"runs/{run}")

    def wait(self, run: str, seconds: float = float("inf")) -> Json:
        """Returns the run once it has ended, or as it is after `seconds`."""
        deadline = time.monotonic() + seconds
        view = self.run(run)
        backoff = Backoff(self._reconnect_seconds)
        while view["state"] not in ENDED and (left := deadline - time.monotonic()) > 0:
            try:
                # During an outage the request does not wait, so that the server's return is noticed at once.
                view = self._refresh_run(view, wait=0 if backoff.is_retrying else min(left, LONGEST_WAIT))
                backoff.reset()
            except (ConnectionError, Refused) as error:
                if time.monotonic() >= deadline:
                    raise
                backoff.sleep_or_raise(error)
        return view

    def _refresh_run(self, known: Json, **query: Any) -> Json:
        """Fetches the run again. Raises a 404 if it was deleted, even if a later run has taken its id."""
        view = self._json("GET", f"runs/{known['id']}", params=query)
        if view["created_at"] != known["created_at"]:
            raise Refused(404, f"the run {known['id']} was deleted, and another has its id")
        return view

    def pause(self, run: str) -> Json:
        return self._json("POST", f"runs/{run}/pause")

    def resume(self, run: str, until_step: int | None = None) -> Json:
        # A null would lift the spec's `pause_at_step` too.
        return self._json("POST", f"runs/{run}/resume", json={} if until_step is None else {"until_step": until_step})

    def stop(self, run: str) -> Json:
        return self._json("POST", f"runs/{run}/stop")

    def scale(self, run: str, workers: int) -> Json:
        return self._json("PUT", f"runs/{run}/scale", json={"workers": workers})

    def add_worker(self, run: str, provider: str | None = None, device: str | None = None) -> Json:
        return self._json("POST", f"runs/{run}/workers", json={"provider": provider, "device": device})

    def remove_worker(self, run: str, worker: int, force: bool = False) -> Json:
        return self._json("DELETE", f"runs/{run}/workers/{worker}", params={"force": force})

    def weights(self, run: str, at: str = "last") -> bytes:
        """Returns the "last" or the "best" weights as a safetensors file. Use `download` to keep it out of memory."""
        return self.request("GET", f"runs/{run}/model.safetensors", params={"at": at}).content

    def stream(self, run: str, after: int | str = 0, types: Sequence[str] = (), every: float = 0) -> Iterator[Json]:
        """Yields the run's events whose `seq` is above `after`, to the end. It reconnects with no gap or repeat."""
        view = self.run(run)
        if after == "latest":
            # With "latest" as the cursor, a reconnection before the first event would skip the events in between.
            newest = self._json("GET", f"runs/{run}/events", params={"order": "newest", "limit": 1})["items"]
            after = newest[0]["seq"] if newest else 0
        query = {"types": ",".join(types) or None, "every": every or None}
        backoff = Backoff(self._reconnect_seconds)
        has_connected = False
        while True:
            try:
                with self._subscribe(run, after=after, **query) as socket:
                    if has_connected:
                        self._refresh_run(view)
                    has_connected = True
                    for event in receive_events(socket, on_alive=backoff.reset):
                        after = event["seq"]
                        yield event
                return
            except (ConnectionError, Refused) as error:
                if not has_connected:
                    raise
                backoff.sleep_or_raise(error)

    @contextmanager
    def _subscribe(self, run: str, **query: Any) -> Iterator[ClientConnection]:
        url = httpx.URL(f"ws{self.url.removeprefix('http')}/api/v1/runs/{run}/stream")
        url = url.copy_with(params={key: value for key, value in query.items() if value is not None})
        options: Json = {"ssl": self._ssl_context, "proxy": None, "max_size": None, "ping_interval": None}
        with ExitStack() as stack:
            try:
                socket = stack.enter_context(connect(str(url), additional_headers=self._headers, **options))
            except InvalidStatus as error:
                answer = error.response
                raise self._refusal(answer.status_code, answer.headers.get("content-type", ""), answer.body) from None
            except (OSError, WebSocketException) as error:
                raise ConnectionError(f"cannot reach {self.url}: {error}") from error
            yield socket
