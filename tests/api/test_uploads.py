"""An upload's guesses, its preview, reading it again, and its conversion."""

import gzip
import socket

import httpx

from harness.data import customers
from harness.waiting import until

# This file takes seconds to convert, and almost no time to send.
SLOW_CSV = gzip.compress(b"a,b,y\n") + gzip.compress(b"1.5,2,x\n2.5,3,z\n" * 1_000_000) * 400


def stored_files(server):
    return sorted(path for folder in ("datasets", "shoal.tmp") for path in (server.state / folder).rglob("*"))


def test_an_upload_shows_its_guesses_and_is_read_again_without_a_second_upload(server):
    path = f"/datasets/{server.upload(customers(100), ignore='visits')}"
    first = server.call("GET", path)
    assert [(column["kind"], column["missing"]) for column in first["columns"]] == [
        *[(kind, 0) for kind in ("ignored", "date", "category", "category")],
        ("number", 2),
        *[(kind, 0) for kind in ("ignored", "number", "category")],
    ]
    assert (first["target"], first["reading"]["delimiter"]) == ("churn", ",") and "customer id" in str(
        first["warnings"]
    )
    assert first["features"] == 5
    preview = server.call("GET", f"{path}/preview")
    assert preview["columns"][0] == "customer id" and preview["rows"][7][4] == "NA"

    assert server.call("POST", f"{path}/reread", first["reading"])["sha256"] == first["sha256"]
    second = server.call("POST", f"{path}/reread", {"target": 7})
    assert (second["task"], second["target"], second["columns"][5]["kind"]) == ("regression", "spend", "ignored")
    server.call("DELETE", path)
    path = f"/datasets/{second['id']}"
    assert (
        server.call("POST", f"{path}/reread", {"ignore": None, "categorical": ["visits"]})["columns"][5]["kind"]
        == "category"
    )
    before = stored_files(server)
    for change, cause in (({"target": "spent"}, "spend"), ({"heder": True}, "heder"), ({"decimal": ";"}, "decimal")):
        response = server.http.post(f"{path}/reread", json=change)
        assert response.status_code == 422 and cause in response.json()["detail"]
    assert stored_files(server) == before


def test_conversions_queue_show_their_progress_and_leave_nothing_when_aborted(start_server):
    server = start_server("[limits]\nconversions = 1")
    before = stored_files(server)

    def upload_async(file):
        response = server.http.post("/datasets", files={"file": ("t.csv", file)}, headers={"Prefer": "respond-async"})
        assert response.status_code == 202
        return response.headers["location"].removeprefix("/api/v1")

    slow = upload_async(SLOW_CSV)
    until(lambda: 0 < server.call("GET", slow)["progress"] < 1, "some progress")
    good = upload_async(customers(50))
    bad = upload_async(b"a,y\n1,0\n2\n")
    unwanted = upload_async(customers(50))
    assert [server.call("GET", path)["state"] for path in (slow, good)] == ["converting", "queued"]
    assert "being converted" in server.http.post("/runs", json={"dataset": good.split("/")[-1]}).json()["detail"]
    for path in (unwanted, slow):
        server.call("DELETE", path)
    until(
        lambda: [server.http.get(path).status_code for path in (slow, good, bad, unwanted)] == [404, 200, 422, 404],
        "ends",
    )
    assert "t.csv: line 3" in server.http.get(bad).json()["detail"]
    server.call("DELETE", good)
    until(lambda: stored_files(server) == before, "the files to go")


def test_a_client_that_leaves_aborts_its_conversion(server):
    before = stored_files(server)
    request = server.http.build_request("POST", "/datasets", files={"file": ("t.csv", SLOW_CSV)})
    head = "POST /api/v1/datasets HTTP/1.1\r\n" + "".join(
        f"{key}: {value}\r\n" for key, value in request.headers.items()
    )
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as client:
        client.sendall(f"{head}\r\n".encode() + request.read())
        until(lambda: list((server.state / "shoal.tmp").glob("*/converted")), "the conversion to begin")
    until(lambda: stored_files(server) == before, "the files to go")
    assert len(server.items("/datasets")) == 2


def test_an_upload_past_the_limit_after_decompression_is_refused(start_server):
    response = start_server('[limits]\ndecompressed = "1MB"').http.post(
        "/datasets", files={"file": ("t.csv", SLOW_CSV)}
    )
    assert response.status_code == 422 and "limit" in response.json()["detail"]


def test_reading_options_are_fields_of_an_upload(server):
    rows = [
        f"2024{month:02}{month + 1:02},{month if month > 2 else 'nil'},{month},{month % 2}" for month in range(1, 13)
    ]
    file = "\n".join(["a,b,c,d", "day,size,id,y", *rows]).encode()
    options = {"skip_rows": "1", "date_format": "%Y%m%d", "na": "nil", "numeric": "id"}
    columns = server.call("GET", f"/datasets/{server.upload(file, **options)}")["columns"]
    assert [(column["name"], column["kind"], column["missing"]) for column in columns[:3]] == [
        ("day", "date", 0),
        ("size", "number", 2),
        ("id", "number", 0),
    ]
