"""Measures each format's conversion: its time beside pandas', its growth from N rows to 10 N, and its memory."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from bench.ingest import measure_command

PARTS_ROWS = 10_000
# These formats get fewer rows. A sheet has at most 1,048,576 rows, and openpyxl writes few a second.
ROW_DIVISORS = {"xlsx": 10, "csv.xz": 10}

Write = Callable[[pd.DataFrame, Path], object]
Read = Callable[[Path], object]


def table(rows: int) -> pd.DataFrame:
    """Returns a table of six decimals, two whole numbers, a category and a class."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 6)).round(5)).add_prefix("x")
    frame[["n0", "n1"]] = rng.integers(5000, size=(rows, 2))
    frame["kind"] = rng.choice([f"kind-{number}" for number in range(40)], rows)
    frame["y"] = np.where(frame["x0"] > frame["x1"], "yes", "no")
    return frame


def write_parts(frame: pd.DataFrame, folder: Path) -> None:
    folder.mkdir()
    for start in range(0, len(frame), PARTS_ROWS):
        frame[start : start + PARTS_ROWS].to_csv(folder / f"part-{start:09}.csv", index=False)


def write_lists(frame: pd.DataFrame, path: Path) -> None:
    pd.DataFrame({"emb": list(frame.select_dtypes("number").to_numpy("f4")), "y": frame["y"]}).to_parquet(path)


def write_npz(frame: pd.DataFrame, path: Path) -> None:
    np.savez_compressed(path, X=frame.select_dtypes("number").to_numpy(), y=frame["y"].to_numpy("U3"))


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    frame.to_csv(path, index=False)


FORMATS: dict[str, tuple[Write, Read]] = {
    **dict.fromkeys(("csv", "csv.zst", "csv.xz", "csv.bz2"), (write_csv, pd.read_csv)),
    "parts": (write_parts, lambda folder: pd.concat(map(pd.read_csv, sorted(folder.iterdir())))),
    "jsonl": (
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        lambda path: pd.read_json(path, lines=True),
    ),
    "xlsx": (lambda frame, path: frame.to_excel(path, index=False), pd.read_excel),
    "feather": (pd.DataFrame.to_feather, pd.read_feather),
    "brotli.parquet": (
        lambda frame, path: frame.to_parquet(path, compression="brotli", compression_level=4),
        pd.read_parquet,
    ),
    "lists.parquet": (write_lists, pd.read_parquet),
    "npz": (write_npz, lambda path: dict(np.load(path))),
}


def seconds_of(read: Read, path: Path) -> float:
    started = time.perf_counter()
    read(path)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="of the larger file")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=FORMATS)
    options = parser.parse_args()
    print("| format | rows | seconds | times those of a tenth | memory, a tenth and all | pandas' time over Shoal's |")
    print("|---|---|---|---|---|---|")
    for name in options.only:
        write, read = FORMATS[name]
        rows = options.rows // ROW_DIVISORS.get(name, 1)
        figures = []
        with tempfile.TemporaryDirectory() as folder:
            for count in (rows // 10, rows):
                write(table(count), path := Path(folder, f"{count}.{name}"))
                rounds = [measure_command("inspect", path) for _ in range(options.rounds)]
                figures.append(list(map(statistics.median, zip(*rounds, strict=True))))
            peer = seconds_of(read, path)
        (tenth, least), (seconds, most) = figures
        memory = f"{least:.0f} and {most:.0f} MB"
        print(
            f"| `{name}` | {rows:,} | {seconds:.2f} | {seconds / tenth:.1f} | {memory} | {peer / seconds:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
