"""A client for the REST API and its streams. Runs, workers and events are the API's own JSON objects."""

import json
import os
import ssl
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import httpx
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from shoal.errors import Refused

Json = dict[str, Any]
ENDED = ("completed", "stopped", "failed")
LONGEST_WAIT = 30.0


def address(url: str) -> str:
    """A server's, from any link to its dashboard or its API."""
    if not url.startswith(("http://", "https://")):
        raise ValueError(f"the server's address, {url.partition('#')[0]!r}, must start with http:// or https://")
    return url.partition("#")[0].rstrip("/").removesuffix("/api/v1")


class Client:
    """By default it reads SHOAL_URL, SHOAL_TOKEN and SHOAL_CA, a file of certificates to trust."""

    def __init__(self, url: str | None = None, token: str | None = None, ca: str | None = None) -> None:
        self.url = address(url or os.environ.get("SHOAL_URL") or "http://127.0.0.1:7420")
        if not (token := (token or os.environ.get("SHOAL_TOKEN", "")).strip()):
            raise ValueError("set SHOAL_TOKEN to the server's token")
        ca = ca or os.environ.get("SHOAL_CA")
        self._trust = ssl.create_default_context(cafile=ca) if self.url.startswith("https") else None
        self._headers = {"Authorization": f"Bearer {token}"}
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers=self._headers,
            # A large upload may rightly take long to be converted.
            timeout=httpx.Timeout(3600, connect=15),
            verify=self._trust or False,
            trust_env=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """For any route under /api/v1, with httpx's options."""
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise ConnectionError(f"cannot reach {self.url}: {error}") from error
        if not response.is_success:
            raise self._refusal(response.status_code, response.headers.get("content-type", ""), response.content)
        return response

    def _refusal(self, status: int, kind: str, body: bytes | bytearray) -> Refused:
        stranger = f"{self.url} does not answer as a Shoal server"
        return Refused(status, json.loads(body)["detail"] if "problem+json" in kind else stranger)

    def _json(self, method: str, path: str, **options: Any) -> Json:
        return dict(self.request(method, path, **options).json())

    def items(self, path: str, **query: Any) -> Iterator[Json]:
        """Every item of a list, such as "runs" or "runs/ID/steps"."""
        while True:
            page = self._json("GET", path, params=query)
            yield from page["items"]
            if page["next"] is None:
                return
            query["after"] = page["next"]

    def upload(self, file: str | Path, labels: str | Path | None = None, **reading_options: str) -> Json:
        with ExitStack() as stack:
            given = {"file": file, "labels": labels}
            files = {field: stack.enter_context(open(path, "rb")) for field, path in given.items() if path}
            return self._json("POST", "datasets", files=files, data=reading_options)

    def create(self, **spec: Any) -> Json:
        return self._json("POST", "runs", json=spec)

    def run(self, run: str) -> Json:
        return self._json("GET", f"runs/{run}")

    def wait(self, run: str, seconds: float = float("inf")) -> Json:
        """The run once it has ended, or as it is when the time is up."""
        deadline = time.monotonic() + seconds
        while True:
            left = max(0.0, deadline - time.monotonic())
            view = self._json("GET", f"runs/{run}", params={"wait": min(left, LONGEST_WAIT)})
            if view["state"] in ENDED or left <= LONGEST_WAIT:
                return view

    def pause(self, run: str) -> Json:
        return self._json("POST", f"runs/{run}/pause")

    def resume(self, run: str, until_step: int | None = None) -> Json:
        return self._json("POST", f"runs/{run}/resume", json={"until_step": until_step})

    def stop(self, run: str) -> Json:
        return self._json("POST", f"runs/{run}/stop")

    def scale(self, run: str, workers: int) -> Json:
        return self._json("PUT", f"runs/{run}/scale", json={"workers": workers})

    def add_worker(self, run: str, provider: str | None = None, device: str | None = None) -> Json:
        return self._json("POST", f"runs/{run}/workers", json={"provider": provider, "device": device})

    def remove_worker(self, run: str, worker: int, force: bool = False) -> Json:
        return self._json("DELETE", f"runs/{run}/workers/{worker}", params={"force": force})

    def weights(self, run: str, at: str = "last") -> bytes:
        """A safetensors file, of the "last" or the "best" weights."""
        return self.request("GET", f"runs/{run}/model.safetensors", params={"at": at}).content

    def stream(self, run: str, after: int | str = 0, types: Sequence[str] = (), every: float = 0) -> Iterator[Json]:
        """The run's events after the one with this `seq`, until its last."""
        query = {"after": after, "types": ",".join(types) or None, "every": every or None}
        url = httpx.URL(f"ws{self.url.removeprefix('http')}/api/v1/runs/{run}/stream")
        url = url.copy_with(params={key: value for key, value in query.items() if value is not None})
        try:
            with connect(
                str(url), additional_headers=self._headers, ssl=self._trust, proxy=None, max_size=None
            ) as socket:
                yield from map(json.loads, socket)
        except InvalidStatus as error:
            answer = error.response
            raise self._refusal(answer.status_code, answer.headers.get("content-type", ""), answer.body) from None
