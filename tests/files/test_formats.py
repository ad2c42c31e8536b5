"""A table gives the same data set whichever program saved it, and in whichever format."""

import bz2
import datetime
import decimal
import gzip
import io
import json
import lzma
import os
import re
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from harness.commands import ENV, run
from harness.files import column_kinds, grey_png, inspect, predict, refusal, train, write_file, write_folder, zipped

pytestmark = pytest.mark.usefixtures("in_tmp_path")

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "price": np.where(np.arange(60) % 7 == 3, np.nan, rng.normal(1200, 900, 60).round(2)),
        "rate": rng.uniform(1, 9, 60).round(3),
        "visits": rng.integers(30, size=60),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=60), "D"),
        "member": rng.random(60) < 0.5,
        "city": rng.choice(["Zürich", 'the "Hub", east', "São Paulo"], 60),
        "churn": rng.choice(["yes", "no"], 60),
    }
)
CSV = FRAME.to_csv(index=False).encode()
TABLE = pa.Table.from_pandas(FRAME)


def bytes_written_by(write, **options):
    write(file := io.BytesIO(), **options)
    return file.getvalue()


def write_arrow_stream(table, file):
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=7)


def deflate64(contents):
    """Relabels an uncompressed Deflate zip as Deflate64. Stored blocks are the same in both methods."""
    archive = bytearray(zipped({"a.csv": contents}, level=0))
    archive[8] = archive[archive.rindex(b"PK\1\2") + 10] = 9
    return bytes(archive)


def jsonl(frame):
    return frame.to_json(orient="records", lines=True, date_format="iso").encode()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"Q{number + 1}")
        for row in rows:
            sheet.append([None if pd.isna(cell) else cell for cell in row])
    return bytes_written_by(book.save)


def rows_of(frame):
    return [list(frame), *frame.astype(object).to_numpy().tolist()]


def with_commas(frame):
    return frame.assign(price=frame["price"].map(lambda price: f"{price:.2f}".replace(".", ","), na_action="ignore"))


def with_text_cells(day="%Y-%m-%d", truth=str):
    return FRAME.assign(day=FRAME["day"].dt.strftime(day), member=FRAME["member"].map(str).map(truth))


HEAD, *LINES = CSV.splitlines(keepends=True)
ROWS = rows_of(FRAME)
CELL_FORMATS = {
    "decimal commas": with_commas(FRAME),
    "TRUE": with_text_cells(truth=str.upper),
    "true": with_text_cells(truth=str.lower),
    **{day: with_text_cells(day) for day in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y/%m/%d")},
}
ENCODED_TABLES = {
    "gzip with padding": lambda: gzip.compress(CSV) + bytes(700),
    "zstd": lambda: pa.compress(CSV, "zstd", asbytes=True),
    "xz": lambda: lzma.compress(CSV),
    "bzip2 in two streams": lambda: bz2.compress(CSV[:500]) + bz2.compress(CSV[500:]),
    "Deflate64": lambda: deflate64(CSV),
    "parts": lambda: zipped({"1.csv": HEAD, "2.csv": HEAD + b"".join(LINES[:9]), "3.csv": HEAD + b"".join(LINES[9:])}),
    "parts with one header": lambda: zipped(
        {"part-0": b"", "part-1": HEAD + LINES[0], "part-2.gz": gzip.compress(b"".join(LINES[1:])), "_SUCCESS": b""}
    ),
    "parts in another order": lambda: zipped(
        {"a.csv": HEAD + b"".join(LINES[:30]), "b.csv": FRAME.iloc[30:, ::-1].to_csv(index=False).encode()}
    ),
    "Brotli": lambda: FRAME.to_parquet(compression="brotli"),
    **{
        f"Feather with {codec}": lambda codec=codec: bytes_written_by(FRAME.to_feather, compression=codec, chunksize=16)
        for codec in ("uncompressed", "lz4", "zstd")
    },
    "Arrow stream": lambda: bytes_written_by(lambda file: write_arrow_stream(TABLE, file)),
    "Arrow parts": lambda: zipped(
        {
            f"data-{start:02}.arrow": bytes_written_by(
                lambda file, start=start: write_arrow_stream(TABLE.slice(start, 30), file)
            )
            for start in (0, 30)
        }
        | {"state.json": b"{}"}
    ),
    "CSV with semicolons": lambda: FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "CSV with tabs and CR": lambda: FRAME.to_csv(index=False, sep="\t", lineterminator="\r").encode(),
    "CSV with a title": lambda: b"Sales report\r\n\r\n" + HEAD + b",,,,,,\r\n".join(LINES),
    "CSV in UTF-16": lambda: CSV.decode().encode("utf-16"),
    "JSON Lines": lambda: jsonl(FRAME),
    "JSON Lines with CRLF and gaps": lambda: b"\xef\xbb\xbf\r\n" + jsonl(FRAME).replace(b"\n", b"\r\n\r\n{}\r\n"),
    "JSON Lines with NaN": lambda: "\n".join(map(json.dumps, with_text_cells().to_dict("records"))).encode(),
    "JSON Lines in zstd": lambda: pa.compress(jsonl(FRAME), "zstd", asbytes=True),
    "JSON Lines without nulls": lambda: jsonl(FRAME).replace(b'"price":null,', b""),
    "xlsx": lambda: bytes_written_by(FRAME.to_excel, index=False),
    "xlsx with an index": lambda: bytes_written_by(FRAME.to_excel),
    "xlsx with margins": lambda: bytes_written_by(FRAME.to_excel, index=False, startrow=3, startcol=2),
    "xlsx with a title": lambda: workbook([["Sales report"], [], *ROWS[:9], [], [], *ROWS[9:]]),
    "xlsx with a total": lambda: workbook([*ROWS, ["Total", *FRAME[["rate", "visits"]].sum()]]),
    **{
        f"CSV with {variant}": lambda frame=frame: frame.to_csv(index=False).encode()
        for variant, frame in CELL_FORMATS.items()
    },
    **{f"JSON Lines with {variant}": lambda frame=frame: jsonl(frame) for variant, frame in CELL_FORMATS.items()},
    **{f"xlsx with {variant}": lambda frame=frame: workbook(rows_of(frame)) for variant, frame in CELL_FORMATS.items()},
}


@pytest.mark.parametrize("variant", ENCODED_TABLES)
def test_a_table_is_stored_as_its_clean_csv_is(variant):
    assert (
        inspect(write_file("data", ENCODED_TABLES[variant]()))["sha256"]
        == inspect(write_file("clean.csv", CSV))["sha256"]
    )


@pytest.mark.parametrize(
    "save", [lambda frame: frame.to_csv(index=False), jsonl, lambda frame: workbook(rows_of(frame))]
)
@pytest.mark.parametrize(
    ("cells", "option", "value"),
    [(["1,234", "5,678"], "decimal", ","), (["01/02/2024", "03/04/2024"], "date_format", "%d/%m/%Y")],
)
def test_an_ambiguous_cell_names_the_option_that_settles_it(save, cells, option, value):
    name = write_file("data", save(pd.DataFrame({"a": cells * 3, "y": ["p", "q"] * 3})))
    assert f"`{option}`" in refusal("inspect", name)
    assert inspect(name, f"--{option}", value)["reading"][option] == value


@pytest.mark.parametrize(
    "text",
    [CSV.decode(), FRAME.to_json(orient="records", lines=True, force_ascii=False, date_format="iso")],
    ids=["csv", "jsonl"],
)
def test_bytes_that_are_not_utf8_name_their_line_and_the_option_that_reads_them(text):
    line = next(number for number, line in enumerate(text.splitlines(), 1) if not line.isascii())
    message = refusal("inspect", write_file("data", text.encode("cp1252")))
    assert f"line {line}:" in message and "--encoding" in message
    clean = inspect(write_file("clean.csv", CSV))["sha256"]
    assert inspect("data", "--encoding", "windows-1252")["sha256"] == clean
    assert inspect(write_file("marked", text.encode("utf-8-sig")), "--encoding", "shift_jis")["sha256"] == clean
    assert "not a label" in refusal("inspect", "data", "--encoding", "klingon")


def test_a_workbook_with_several_sheets_needs_one_named_and_a_fault_gives_its_row():
    with_bad_cell = [*ROWS[:2], [*ROWS[2][:5], "two\nlines", "no"], *ROWS[3:8], ["n/k", *ROWS[8][1:]], *ROWS[9:]]
    write_file("book.xlsx", workbook(ROWS, with_bad_cell))
    assert 'it has 2 sheets ("Q1", "Q2"); give one as `--sheet`' in refusal("inspect", "book.xlsx")
    assert inspect("book.xlsx", "--sheet", "Q1")["rows"] == inspect("book.xlsx", "--sheet", "2")["rows"] == 60
    assert 'row 9: column "price": "n/k"' in refusal("inspect", "book.xlsx", "--sheet", "Q2")
    assert '"Q1", "Q2"' in refusal("inspect", "book.xlsx", "--sheet", "Q9")


def test_typed_numbers_keep_their_point_for_a_model_that_was_trained_on_decimal_commas():
    train(write_file("train.csv", FRAME.to_csv(index=False, sep=";", decimal=",")), epochs=1)
    expected = predict("train.csv")
    for variant in ("xlsx", "JSON Lines", "Arrow stream"):
        assert predict(write_file("data", ENCODED_TABLES[variant]())) == expected, variant


@pytest.mark.parametrize(
    "variant",
    ["zstd", "xz", "bzip2 in two streams", "xlsx", "Feather with lz4", "Arrow stream", "Brotli", "JSON Lines"],
)
def test_a_file_that_is_cut_short_says_so_and_leaves_nothing(variant):
    whole = ENCODED_TABLES[variant]()
    os.mkdir("scratch")
    message = run("inspect", write_file("data", whole[:-30]), code=1, env=ENV | {"TMPDIR": "scratch"}).stderr
    assert any(word in message for word in ("truncated", "damaged", "EOF while parsing")), message
    assert os.listdir("scratch") == []


def test_a_file_that_unpacks_past_the_limit_is_refused_and_leaves_nothing(start_server):
    server = start_server('[limits]\ndecompressed = "1MB"\n')
    text = b"a,y\n" + b"1,p\n2,q\n" * 500_000
    with zipfile.ZipFile(io.BytesIO(workbook(ROWS))) as book:
        sheet = {name: book.read(name) for name in book.namelist()} | {"xl/worksheets/sheet2.xml": b" " * 2_000_000}
    zeros = pd.DataFrame(np.zeros((300_000, 2)), columns=["a", "y"])
    files = [
        pa.compress(text, "zstd", asbytes=True),
        lzma.compress(text, preset=0),
        bz2.compress(text, 1),
        zipped({f"{part}.csv.gz": gzip.compress(text[:800_004]) for part in range(9)}),
        zipped(sheet),
        bytes_written_by(zeros.to_feather),
        bytes_written_by(lambda file: np.savez_compressed(file, X=zeros.to_numpy(), y=zeros["y"].to_numpy())),
    ]
    before = sorted(server.state.glob("*/*"))
    for file in files:
        assert (
            "the limit of 1000000 bytes"
            in server.http.post("/datasets", files={"file": ("data", file)}).json()["detail"]
        )
    assert sorted(server.state.glob("*/*")) == before


def test_an_npz_pairs_its_rows_with_their_labels_and_keeps_its_splits_apart():
    x = rng.normal(size=(40, 3))
    y = np.arange(40) % 2
    np.save("x.npy", x)
    np.save("y.npy", y)
    expected = inspect("x.npy", "--labels", "y.npy")["sha256"]
    for arrays in (
        {"X": x, "y": y},
        {"arr_0": x, "arr_1": y},
        {"x_train": x, "y_train": y, "x_test": x[:4], "y_test": y[:4]},
    ):
        np.savez_compressed("data.npz", **arrays)
        assert inspect("data.npz")["sha256"] == expected
    train("data.npz", epochs=1)
    assert len(predict("data.npz")) == 4
    np.savez("data.npz", wine=x, grade=y)
    assert "(grade, wine)" in refusal("inspect", "data.npz")
    assert inspect("data.npz", "--target", "grade")["classes"] == ["0", "1"]


TYPED_WRITERS = [pq.write_table, pyarrow.feather.write_feather]


@pytest.mark.parametrize("write", TYPED_WRITERS)
def test_a_column_of_images_is_an_input(write):
    images = [{"bytes": grey_png(200 * (row % 2) + row), "path": None} for row in range(50)]
    write(pa.table({"image": images, "label": [row % 2 for row in range(50)]}), "data")
    train("data", epochs=20)
    assert [row["prediction"] for row in predict("data")] == ["0", "1"] * 25
    assert predict(write_file("one.png", grey_png(230)))[0]["prediction"] == "1"
    images[3]["bytes"] = b"text"
    images[8] = None
    write(pa.table({"image": images, "label": [row % 2 for row in range(50)]}), "data")
    assert all(part in refusal("inspect", "data") for part in ("row 4:", "row 9:"))
    assert inspect("data", "--skip-bad-images")["rows"] == 48


def test_a_list_of_floats_is_an_input_and_any_other_list_is_ignored():
    vectors = rng.normal(size=(300, 5)).astype(np.float32)
    lists = [None if row == 7 else vector.tolist() for row, vector in enumerate(vectors)]
    columns = {"emb": lists, "ragged": [[0.5] * (row % 3 + 1) for row in range(300)], "tokens": [[1, 2]] * 300}
    frame = pd.DataFrame(columns | {"y": np.where(vectors[:, 2] > 0, "up", "down")})
    fixed = pa.Table.from_pandas(frame).set_column(0, "emb", pa.array(lists, pa.list_(pa.float32(), 5)))
    lines = "\n".join(map(json.dumps, frame.to_dict("records")))
    files = [
        frame.to_parquet(row_group_size=70),
        bytes_written_by(frame.to_feather),
        bytes_written_by(lambda file: write_arrow_stream(fixed, file)),
        lines,
    ]
    found = [inspect(write_file(f"data{number}", file)) for number, file in enumerate(files)]
    assert len({each["sha256"] for each in found}) == 1 and found[0]["features"] == 5
    assert all(list(column_kinds(each).values()) == ["number", "ignored", "ignored", "category"] for each in found)
    train("data0", epochs=20)
    assert np.mean([row["prediction"] == row["y"] for row in predict("data3", "--keep", "y")]) > 0.93
    frame.at[280, "emb"] = [1.0]
    assert 'row 281: column "emb": this is not a list of 5' in refusal(
        "inspect", write_file("data", frame.to_parquet())
    )


@pytest.mark.parametrize("write", TYPED_WRITERS)
def test_far_dates_and_wide_decimals_read_as_in_csv(write):
    columns = {
        "until": [datetime.date(2024, 1, 31), datetime.date(9999, 12, 31)] * 3,
        "at": [datetime.datetime(1500, 1, 1, 8), datetime.datetime(9999, 12, 31, 23, 59, 59)] * 3,
        "amount": pa.array([decimal.Decimal("-1234.5"), decimal.Decimal("99.25")] * 3, pa.decimal256(70, 45)),
        "y": ["p", "q"] * 3,
    }
    write(pa.table(columns), "data")
    text = "until,at,amount,y\n" + "2024-01-31,1500-01-01 08:00,-1234.5,p\n9999-12-31,9999-12-31 23:59:59,99.25,q\n" * 3
    assert inspect("data")["sha256"] == inspect(write_file("clean.csv", text))["sha256"]


@pytest.mark.parametrize("write", TYPED_WRITERS)
def test_an_index_or_a_folders_key_is_never_the_default_target(write):
    for index in (["city", "visits"], "visits", pd.Index(range(60, 0, -1), name="__null_dask_index__")):
        Path("data/year=2024").mkdir(parents=True, exist_ok=True)
        name = "data/year=2024/part." + ("parquet" if write is pq.write_table else "feather")
        write(pa.Table.from_pandas(FRAME.set_index(index), preserve_index=True), name)
        assert inspect(name)["target"] == inspect("data")["target"] == "churn"


@pytest.mark.parametrize(
    ("kind", "log"),
    [("Delta", "_delta_log/0.json"), ("Hudi", ".hoodie/hoodie.properties"), ("Iceberg", "metadata/v1.metadata.json")],
)
def test_a_table_that_keeps_its_old_files_is_refused(kind, log):
    files = {"data/old.parquet": FRAME.to_parquet(), "data/new.parquet": FRAME.to_parquet(), log: b"{}"}
    for name in (write_folder("table", files), write_file("table.zip", zipped(files))):
        assert f"{kind} table" in refusal("inspect", name)


def test_json_rows_may_hold_a_list_of_floats(server):
    frame = pd.DataFrame({"emb": [[0.5, 1.0], [-0.5, 3.0]] * 20, "y": ["p", "q"] * 20})
    trained = server.create({"dataset": server.upload(frame.to_parquet()), "epochs": 20})
    trained.finish()
    rows = [{"emb": [-0.5, 3], "note": {"a": 1}}, {"emb": [0.5, 1]}]
    answers = trained.call("POST", "predict", {"rows": rows, "keep": ["note"]})["rows"]
    assert [(row["prediction"], row["note"].replace(" ", "")) for row in answers] == [("q", '{"a":1}'), ("p", "")]


def test_splits_may_be_in_different_formats_and_other_files_are_not_pooled_silently():
    few = HEAD + b"".join(LINES[:20])
    write_folder("both", {"train.csv": CSV, "train.parquet": FRAME.to_parquet(), "test.csv": few})
    assert [inspect("both", "--split", split)["rows"] for split in ("train", "test")] == [60, 20]
    assert inspect(write_folder("kaggle", {"data.csv": CSV, "sample_submission.csv": few}))["rows"] == 60
    assert "copies" in refusal("inspect", write_folder("copies", {"data.csv": CSV, "data.csv.gz": gzip.compress(CSV)}))
    assert "`labels`" in refusal("inspect", write_folder("pair", {"X_train.csv": CSV, "y_train.csv": b"y\n1\n"}))
    assert (
        '["east.csv", "west.csv"]'
        in inspect(write_folder("regions", {"east.csv": CSV, "west.csv": few}))["warnings"][0]
    )


def test_numbered_parts_are_read_in_the_order_of_their_numbers():
    found = inspect(
        write_folder("dask", {f"part.{part}.csv": HEAD + b"".join(LINES[5 * part :][:5]) for part in range(12)})
    )
    assert (found["sha256"], found["warnings"]) == (inspect(write_file("clean.csv", CSV))["sha256"], [])


def test_columns_that_pandas_numbered_from_0_match_an_arrays_by_position():
    rows = np.column_stack([rng.normal(size=(80, 3)).round(3), np.arange(80) % 2])
    np.save("rows.npy", rows)
    train("rows.npy", epochs=3)
    for frame in (pd.DataFrame(rows).rename(columns=str), pd.DataFrame(rows[:, :3]).rename(columns=str)):
        assert (
            predict(write_file("data", frame.to_parquet()))
            == predict(write_file("text", frame.to_csv()))
            == predict("rows.npy")
        )


@pytest.mark.parametrize("write", TYPED_WRITERS)
def test_class_labels_are_their_names_and_durations_their_seconds(write):
    expected = inspect(write_file("clean.csv", "wait,label\n" + "90,no\n3600,yes\n" * 3 + "5,\n"))["sha256"]
    for names, unit in ((["no", "yes"], "ms"), (["yes", "no"], "ns")):
        waits = pa.array([datetime.timedelta(seconds=wait) for wait in [90, 3600] * 3 + [5]], pa.duration(unit))
        metadata = {
            "huggingface": json.dumps({"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}})
        }
        write(
            pa.table({"wait": waits, "label": [names.index("no"), names.index("yes")] * 3 + [-1]}, metadata=metadata),
            "data",
        )
        assert inspect("data")["sha256"] == expected


def test_merged_cells_are_filled_and_formulas_that_were_never_calculated_are_missing():
    by_city = FRAME.sort_values("city").set_index(["city", "visits"])
    assert (
        inspect(write_file("book", bytes_written_by(by_city.to_excel)))["sha256"]
        == inspect(write_file("clean.csv", by_city.to_csv()))["sha256"]
    )
    with zipfile.ZipFile(
        io.BytesIO(workbook([["a", "y"], [1, 2.5], [4, 3.5], ["=SUM(A2:A3)", "=SUM(B2:B3)"]]))
    ) as book:
        files = {name: re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", book.read(name)) for name in book.namelist()}
    assert b"</f><v>0</v>" in files["xl/worksheets/sheet2.xml"]
    found = inspect(write_file("book", zipped(files)))
    assert found["rows"] == 2 and "2 formulas seem never to have been calculated" in found["warnings"][0]
