"""Small files that declare, or decompress to, far more than they hold."""

import gzip
import io
import struct
import zipfile
import zlib
from typing import Any

from harness.files import png_file

MIB = 1 << 20


def repeated(piece: bytes, mebibytes: int) -> bytes:
    """Returns a gzip that unpacks to about this much of `piece`. Concatenated gzips are read as one."""
    return gzip.compress(piece * (MIB // len(piece))) * mebibytes


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def thrift(value: Any) -> tuple[int, bytes]:
    """Returns a value's type code and its encoding in Thrift's compact protocol.

    An int is an i32, a tuple of one int is an i64, and a dict is a struct whose keys are the ids of its fields.
    """
    match value:
        case int():
            return 5, varint(2 * value)
        case tuple():
            return 6, varint(2 * value[0])
        case bytes():
            return 8, varint(len(value)) + value
        case list():
            items = [thrift(item) for item in value]
            return 9, bytes([0xF0 | items[0][0]]) + varint(len(items)) + b"".join(body for _, body in items)
    encoded = b""
    previous = 0
    for field, item in value.items():
        kind, body = thrift(item)
        encoded += bytes([(field - previous) << 4 | kind]) + body
        previous = field
    return 12, encoded + b"\0"


# These are Parquet's numbers for types, codecs and encodings.
INT32 = 1
BYTE_ARRAY = 6
UNCOMPRESSED = 0
GZIP = 2
PLAIN = 0
RLE = 3
RLE_DICTIONARY = 8


def data_page(body: bytes, rows: int, size: int | None = None, encoding: int = PLAIN) -> bytes:
    return thrift({1: 0, 2: size or len(body), 3: len(body), 5: {1: rows, 2: encoding, 3: RLE, 4: RLE}})[1] + body


def dictionary_page(body: bytes, values: int, size: int | None = None) -> bytes:
    return thrift({1: 2, 2: size or len(body), 3: len(body), 7: {1: values, 2: PLAIN}})[1] + body


def with_footer(pages: bytes, footer: bytes) -> bytes:
    return b"PAR1" + pages + footer + struct.pack("<I", len(footer)) + b"PAR1"


def parquet(pages: bytes, rows: int, columns: int = 2, kind: int = INT32, codec: int = UNCOMPRESSED) -> bytes:
    """Returns a Parquet file with one row group, whose columns are all these same pages."""
    names = [b"c%d" % column for column in range(columns)]
    size = (len(pages),)
    chunks = [
        {2: (4,), 3: {1: kind, 2: [PLAIN], 3: [name], 4: codec, 5: (rows,), 6: size, 7: size, 9: (4,)}}
        for name in names
    ]
    schema = [{4: b"table", 5: columns}, *({1: kind, 3: 0, 4: name} for name in names)]
    return with_footer(pages, thrift({1: 1, 2: schema, 3: (rows,), 4: [{1: chunks, 2: size, 3: (rows,)}]})[1])


def nested_parquet(depth: int, name: bytes = b"group", columns: int = 1) -> bytes:
    groups = [{3: 0, 4: name, 5: 1}] * (depth - 1) + [{3: 0, 4: name, 5: columns}]
    leaves = [{1: INT32, 3: 0, 4: b"c"}] * columns
    return with_footer(b"\x15", thrift({1: 1, 2: [{4: b"table", 5: 1}, *groups, *leaves], 3: (0,)})[1])


def png(width: int, height: int, colour_type: int = 0, pixel: bytes = b"\0") -> bytes:
    compressor = zlib.compressobj(1)
    row = b"\0" + pixel * width
    rows = b"".join(compressor.compress(row) for _ in range(height)) + compressor.flush()
    return png_file(width, height, 8, colour_type, rows)


def progressive_jpeg(side: int) -> bytes:
    """Returns a JPEG that has the headers of a colour image at full resolution, and almost no data."""

    def segment(marker: int, body: bytes) -> bytes:
        return bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body

    quantization = segment(0xDB, b"\0" + b"\1" * 64)
    frame = segment(0xC2, struct.pack(">BHHB", 8, side, side, 3) + bytes([1, 0x11, 0, 2, 0x11, 0, 3, 0x11, 0]))
    huffman = segment(0xC4, b"\0\1" + bytes(16))
    scan = segment(0xDA, bytes([3, 1, 0, 2, 0, 3, 0, 0, 0, 0]))
    return b"\xff\xd8" + quantization + frame + huffman + scan + bytes(64) + b"\xff\xd9"


def zip_of_classes(image: bytes, extension: str = "png") -> bytes:
    """Returns a zip that has the image in the class `a`, and a tiny one in the class `b`."""
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"a/1.{extension}", image)
        archive.writestr("b/1.png", png(1, 1))
    return file.getvalue()


def zip_directory(files: int, name: bytes) -> bytes:
    """Returns a zip whose directory lists one empty file this many times."""
    local = struct.pack("<4s5H3I2H", b"PK\3\4", 20, 0, 0, 0, 33, 0, 0, 0, len(name), 0) + name
    entry = struct.pack("<4s6H3I5H2I", b"PK\1\2", 20, 20, 0, 0, 0, 33, 0, 0, 0, len(name), 0, 0, 0, 0, 0, 0) + name
    size = len(entry) * files
    end64 = struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, files, files, size, len(local))
    locator = struct.pack("<4sIQI", b"PK\6\7", 0, len(local) + size, 1)
    end = struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, 0xFFFF, 0xFFFF, 0xFFFFFFFF, 0xFFFFFFFF, 0)
    return local + entry * files + end64 + locator + end
