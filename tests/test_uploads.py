"""An upload's guesses, its preview, reading it again, and its conversion."""

import gzip
import socket

import httpx

from harness.data import customers
from harness.waiting import until

# It takes seconds to convert, and next to no time to send.
SLOW = gzip.compress(b"a,b,y\n") + gzip.compress(b"1.5,2,x\n2.5,3,z\n" * 1_000_000) * 400


def files(lab):
    return sorted(path for folder in ("datasets", "shoal.tmp") for path in (lab.state / folder).rglob("*"))


def test_an_upload_shows_its_guesses_and_is_read_again_without_a_second_upload(lab):
    path = f"/datasets/{lab.upload(customers(100), ignore='visits')}"
    first = lab.call("GET", path)
    assert [(column["kind"], column["missing"]) for column in first["columns"]] == [
        *[(kind, 0) for kind in ("ignored", "date", "category", "category")],
        ("number", 2),
        *[(kind, 0) for kind in ("ignored", "number", "category")],
    ]
    assert (first["target"], first["reading"]["delimiter"]) == ("churn", ",") and "customer id" in str(
        first["warnings"]
    )
    assert first["features"] == 5
    preview = lab.call("GET", f"{path}/preview")
    assert preview["columns"][0] == "customer id" and preview["rows"][7][4] == "NA"

    assert lab.call("POST", f"{path}/reread", first["reading"])["sha256"] == first["sha256"]
    second = lab.call("POST", f"{path}/reread", {"target": 7})
    assert (second["task"], second["target"], second["columns"][5]["kind"]) == ("regression", "spend", "ignored")
    lab.call("DELETE", path)
    path = f"/datasets/{second['id']}"
    assert (
        lab.call("POST", f"{path}/reread", {"ignore": None, "categorical": ["visits"]})["columns"][5]["kind"]
        == "category"
    )
    before = files(lab)
    for change, cause in (({"target": "spent"}, "spend"), ({"heder": True}, "heder"), ({"decimal": ";"}, "decimal")):
        response = lab.http.post(f"{path}/reread", json=change)
        assert response.status_code == 422 and cause in response.json()["detail"]
    assert files(lab) == before


def test_conversions_queue_show_their_progress_and_leave_nothing_when_aborted(serve):
    lab = serve("[limits]\nconversions = 1")
    before = files(lab)

    def later(file):
        response = lab.http.post("/datasets", files={"file": ("t.csv", file)}, headers={"Prefer": "respond-async"})
        assert response.status_code == 202
        return response.headers["location"].removeprefix("/api/v1")

    slow = later(SLOW)
    until(lambda: 0 < lab.call("GET", slow)["progress"] < 1, "some progress")
    good, bad, unwanted = later(customers(50)), later(b"a,y\n1,0\n2\n"), later(customers(50))
    assert [lab.call("GET", path)["state"] for path in (slow, good)] == ["converting", "queued"]
    assert "being converted" in lab.http.post("/runs", json={"dataset": good.split("/")[-1]}).json()["detail"]
    for path in (unwanted, slow):
        lab.call("DELETE", path)
    until(
        lambda: [lab.http.get(path).status_code for path in (slow, good, bad, unwanted)] == [404, 200, 422, 404], "ends"
    )
    assert "t.csv: line 3" in lab.http.get(bad).json()["detail"]
    lab.call("DELETE", good)
    until(lambda: files(lab) == before, "the files to go")


def test_a_client_that_leaves_aborts_its_conversion(lab):
    before, request = files(lab), lab.http.build_request("POST", "/datasets", files={"file": ("t.csv", SLOW)})
    head = "POST /api/v1/datasets HTTP/1.1\r\n" + "".join(
        f"{key}: {value}\r\n" for key, value in request.headers.items()
    )
    with socket.create_connection(("127.0.0.1", httpx.URL(lab.url).port)) as client:
        client.sendall(f"{head}\r\n".encode() + request.read())
        until(lambda: list((lab.state / "shoal.tmp").glob("*/converted")), "the conversion to begin")
    until(lambda: files(lab) == before, "the files to go")
    assert len(lab.items("/datasets")) == 2


def test_an_upload_past_the_limit_after_decompression_is_refused(serve):
    response = serve('[limits]\ndecompressed = "1MB"').http.post("/datasets", files={"file": ("t.csv", SLOW)})
    assert response.status_code == 422 and "limit" in response.json()["detail"]


def test_reading_options_are_fields_of_an_upload(lab):
    rows = [
        f"2024{month:02}{month + 1:02},{month if month > 2 else 'nil'},{month},{month % 2}" for month in range(1, 13)
    ]
    file = "\n".join(["a,b,c,d", "day,size,id,y", *rows]).encode()
    options = {"skip_rows": "1", "date_format": "%Y%m%d", "na": "nil", "numeric": "id"}
    columns = lab.call("GET", f"/datasets/{lab.upload(file, **options)}")["columns"]
    assert [(column["name"], column["kind"], column["missing"]) for column in columns[:3]] == [
        ("day", "date", 0),
        ("size", "number", 2),
        ("id", "number", 0),
    ]
