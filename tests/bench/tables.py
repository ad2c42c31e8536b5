"""Held-out scores of `shoal train` with no spec on public tables, beside scikit-learn's `HistGradientBoosting`."""

import argparse
import json
import statistics
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import ShuffleSplit

from harness.server import binary


@dataclass
class Table:
    file: str
    target: str | int
    task: str
    left_out: list[str | int] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)


TABLES = [
    Table("penguins.csv", "species", "classification"),
    Table("adult.data", 14, "classification", [], {"header": None, "skipinitialspace": True, "na_values": "?"}),
    Table("optdigits.tra", "Class", "classification"),
    Table("winequality-red.csv", "quality", "regression", [], {"sep": ";"}),
    Table("auto-mpg.data", 0, "regression", [8], {"header": None, "sep": r"\s+", "na_values": "?"}),
    Table("bike-day.csv", "cnt", "regression", ["casual", "registered"]),
]


def read(folder: Path, table: Table) -> pd.DataFrame:
    """Reads a table, and moves its target to the last column."""
    frame = pd.read_csv(folder / table.file, **table.options).drop(columns=table.left_out)
    frame["target"] = frame.pop(table.target)
    return frame.rename(columns=lambda name: name if isinstance(name, str) else f"c{name}")


def shoal_score(program: Path, task: str, train: pd.DataFrame, test: pd.DataFrame) -> float:
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments: str) -> str:
            return subprocess.run([program, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout

        train.to_csv(Path(folder, "train.csv"), index=False)
        test.to_csv(Path(folder, "test.csv"), index=False)
        run("train", "train.csv", "--task", task, "--out", "model")
        return float(json.loads(run("evaluate", "model", "test.csv"))["r2" if task == "regression" else "accuracy"])


def peer_score(task: str, train: pd.DataFrame, test: pd.DataFrame) -> float:
    words = train.drop(columns="target").select_dtypes(exclude="number")
    # A date or an id has more values than the peer takes as categories.
    unusable = ["target", *(name for name in words if words[name].nunique() > 255)]
    kinds = {name: pd.CategoricalDtype(words[name].dropna().unique()) for name in words if name not in unusable}

    def inputs(frame: pd.DataFrame) -> pd.DataFrame:
        known = {name: frame[name].where(frame[name].isin(kind.categories)) for name, kind in kinds.items()}
        return frame.drop(columns=unusable).assign(**known).astype(kinds)

    model = (HistGradientBoostingRegressor if task == "regression" else HistGradientBoostingClassifier)(random_state=0)
    return float(model.fit(inputs(train), train["target"]).score(inputs(test), test["target"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {', '.join(table.file for table in TABLES)}")
    parser.add_argument("--against", type=Path, help="another build of shoal, to score beside this one")
    options = parser.parse_args()
    programs = [binary("release"), *([options.against.resolve()] if options.against else [])]
    print("| table | rows | Shoal |", "the other build |" * bool(options.against), "`HistGradientBoosting` |")
    print("|---" * (3 + len(programs)) + "|")
    for table in TABLES:
        frame = read(options.folder, table)
        splits = ShuffleSplit(5, test_size=0.2, random_state=0).split(frame)
        parts = [(frame.iloc[train], frame.iloc[test]) for train, test in splits]
        scores = [[shoal_score(program, table.task, *part) for part in parts] for program in programs]
        scores.append([peer_score(table.task, *part) for part in parts])
        means = " | ".join(f"{statistics.mean(each):.4f}" for each in scores)
        print(f"| `{table.file}` | {len(frame):,} | {means} |", flush=True)


if __name__ == "__main__":
    main()
