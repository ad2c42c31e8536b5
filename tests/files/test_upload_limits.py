"""Files that would take far more memory than their size, sent to a server that has 1 GB."""

import gzip
import io
import resource
import struct

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest

from harness import oversized
from harness.data import blobs_csv
from harness.files import zipped
from harness.oversized import BYTE_ARRAY, GZIP, MIB, RLE_DICTIONARY, data_page, dictionary_page, parquet, repeated

NEWLINE = gzip.compress(b"\n")
# This is longer than the sample from which the dialect is guessed.
TABLE = gzip.compress(b"a,y\n" + b"1.5,p\n2.5,q\n" * 12_000)
SPACED_TABLE = gzip.compress(b"a y\n" + b"1.5 p\n2.5 q\n" * 12_000)
FOUR_NUMBERS = struct.pack("<4i", 0, 1, 0, 1)


def repeated_long_value():
    """Returns a Parquet file in which all 256 rows of both columns refer to one dictionary value of 20 MiB."""
    value = struct.pack("<I", 20 * MIB) + b"x" * (20 * MIB)
    indexes = b"\1" + oversized.varint(2 * 256) + b"\0"
    return parquet(dictionary_page(value, 1) + data_page(indexes, 256, encoding=RLE_DICTIONARY), 256, kind=BYTE_ARRAY)


def long_footer_list():
    """Returns a Parquet file whose footer declares five million row groups."""
    start = oversized.thrift({1: 1, 2: [{4: b"table", 5: 1}, {1: 1, 3: 0, 4: b"c"}], 3: (0,)})[1][:-1]
    return oversized.with_footer(b"\x15", start + b"\x19\xfc" + oversized.varint(5_000_000) + bytes(5_000_001))


def large_arrow_batch():
    zeros = pa.array(np.zeros(MIB))
    table = pa.table({f"c{column}": zeros for column in range(70)})
    pyarrow.feather.write_feather(table, file := io.BytesIO(), compression="zstd", chunksize=MIB)
    return file.getvalue()


def workbook_with(name, mebibytes):
    return zipped({"xl/workbook.xml": b"<workbook/>", name: b"x" * (mebibytes * MIB)}, level=1)


# Each case has a function that makes the file, what its refusal says, and the most memory that it may take, in MiB.
REFUSED = {
    "rows of commas": (lambda: (repeated(b",", 30) + NEWLINE) * 3, "limit of 1000000 delimiters", 30),
    "thirty rows of commas": (lambda: (repeated(b",", 30) + NEWLINE) * 30, "limit of 1000000 delimiters", 30),
    "longer rows of commas": (lambda: (repeated(b",", 300) + NEWLINE) * 3, "limit of 1000000 delimiters", 30),
    "commas after a table": (lambda: TABLE + repeated(b",", 30), "line 24002: the row is past the limit", 60),
    "commas between quoted lines": (lambda: TABLE + repeated(b'"\n"' + b"," * 999, 30), "1000000 delimiters", 60),
    "spaces after a table": (lambda: SPACED_TABLE + repeated(b"1 ", 30), "limit of 1000000 delimiters", 100),
    "a quote with no end": (lambda: TABLE + gzip.compress(b'"') + repeated(b"x\n", 300), "limit of 32 MiB", 150),
    "a LIBSVM line": (lambda: gzip.compress(b"1 ") + repeated(b"1:1 ", 300), "limit of 32 MiB", 100),
    "an IDX header": (lambda: gzip.compress(b"\0\0\x08\3" + b"\xff" * 12), "1 to 1048576 values", 30),
    "a NumPy header": (lambda: b"\x93NUMPY\2\0\xff\xff\xff\xff", "the limit is 4096", 30),
    "a Parquet page": (
        lambda: parquet(data_page(gzip.compress(FOUR_NUMBERS), 4, size=2000 * MIB), 4, codec=GZIP),
        "limit of 128 MiB",
        30,
    ),
    "a Parquet page that understates its size": (
        lambda: parquet(data_page(repeated(b"\0", 2000), 4, size=16), 4, codec=GZIP),
        "a page is longer than its header says",
        30,
    ),
    "a Parquet dictionary": (lambda: parquet(dictionary_page(FOUR_NUMBERS, 2**31 - 1), 4), "limit of 128 MiB", 30),
    "a Parquet value that repeats": (repeated_long_value, "limit of 32 MiB", 200),
    "Parquet nesting": (lambda: oversized.nested_parquet(100_000), "limit of 64 levels", 30),
    "Parquet names": (lambda: oversized.nested_parquet(1, b"x" * MIB, 2000), "limit of 8 MiB", 30),
    "Parquet row groups": (long_footer_list, "limit of 500000 columns times row groups", 30),
    "an Arrow batch": (large_arrow_batch, "limit of 512 MiB", 30),
    "a workbook's strings": (lambda: workbook_with("xl/sharedStrings.xml", 257), "limit of 256 MiB", 30),
    "a sheet's cell": (lambda: workbook_with("xl/worksheets/sheet1.xml", 33), "limit of 32 MiB", 30),
    "a line of JSON": (lambda: gzip.compress(b'{"a": "') + repeated(b"x", 300), "limit of 32 MiB", 100),
    "a zip's files": (lambda: oversized.zip_directory(4_000_000, b"a"), "limit of 2000000 files", 30),
    "a zip's paths": (lambda: oversized.zip_directory(2200, b"a" * 65_000), "limit of 128 MiB", 200),
    "a wide image": (lambda: oversized.zip_of_classes(oversized.png(250 * MIB, 1)), "1000000 pixels a side", 30),
    "a progressive JPEG": (
        lambda: oversized.zip_of_classes(oversized.progressive_jpeg(9400), "jpg"),
        "512 MiB for decoding",
        30,
    ),
}


def upload(server, max_mebibytes, file, labels=None, **options):
    """Uploads a file and returns the response. It checks that the server took little memory, and still works."""
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (1_024_000_000, 1_024_000_000))
    before = server.peak_rss()
    files = {"file": ("data", file)} | ({"labels": ("labels", labels)} if labels else {})
    response = server.http.post("/datasets", files=files, data=options)
    assert server.peak_rss() - before < max_mebibytes * MIB
    server.upload(blobs_csv(30))
    return response


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_past_a_limit_is_refused_by_name_in_little_memory(server, case):
    make, limit, max_mebibytes = REFUSED[case]
    response = upload(server, max_mebibytes, make())
    assert response.status_code == 422 and limit in response.json()["detail"]


def test_a_long_header_and_a_long_label_are_refused(server):
    header = gzip.compress(b"a,") + repeated(b"x", 9) + NEWLINE + TABLE
    assert "limit of 8 MiB" in upload(server, 100, header, delimiter=",", header="true").json()["detail"]
    refusal = upload(server, 100, b"a,b\n1,2\n3,5\n", labels=repeated(b"\xff", 30)).json()["detail"]
    assert "line 1: the label is longer than the limit" in refusal


def test_parquet_columns_that_do_not_fit_in_memory_together_are_read(server):
    file = parquet(data_page(FOUR_NUMBERS + bytes(4 * MIB), 4), 4, columns=300)
    dataset = upload(server, 60, file).json()
    assert (dataset["rows"], len(dataset["columns"]), dataset["classes"]) == (4, 300, ["0", "1"])


def test_long_cells_in_many_columns_are_not_held_in_memory(server):
    cell = gzip.compress(b"x" * (MIB // 4))
    columns = 100
    header = gzip.compress(",".join([*(f"c{column}" for column in range(columns)), "y\n"]).encode())
    start = gzip.compress(b"".join(b"w," * columns + b"%d\n" % (row % 2) for row in range(1000)))
    rows = [
        gzip.compress(b"w," * row) + cell + gzip.compress(b"," * (columns - row) + b"1\n") for row in range(columns)
    ]
    assert upload(server, 25, header + start + b"".join(rows), task="classification").status_code == 201
