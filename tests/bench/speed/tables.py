"""Markdown tables of medians, ranges and ratios."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import median

from bench.speed.workloads import Workload

Results = Mapping[str, Sequence[float]]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"| {' | '.join(head)} |\n{'|---' * len(head)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def spread(values: Sequence[float], form: str = ",.0f") -> list[str]:
    """Returns two cells: the median, and the range."""
    return [f"{median(values):{form}}", f"{min(values):{form}} to {max(values):{form}}"]


def speeds(workload: Workload, results: Results, peak: Sequence[float] = ()) -> None:
    """Prints each contender's speed. Given measurements of the FMA peak, it adds the share of it that each reaches."""
    head = [f"`{workload.name}`, batch {workload.batch:,}", "samples a second", "range"]
    rows = [[name, *spread(values)] for name, values in results.items()]
    if peak:
        middle, extremes = spread([flop / 1e9 for flop in peak])
        print(f"{workload.flop / 1e6:.3g} MFLOP a sample. The FMA peak is {middle} GFLOP/s ({extremes}).\n")
        head.append("of the FMA peak")
        for row, values in zip(rows, results.values(), strict=True):
            row.append(f"{median(values) * workload.flop / median(peak):.0%}")
    table(head, rows)


def ratio(label: str, results: Results, ours: str, theirs: str) -> list[str]:
    """Returns a row for `ratios`."""
    each_round = [one / other for one, other in zip(results[ours], results[theirs], strict=True)]
    of_medians = median(results[ours]) / median(results[theirs])
    return [label, ours, theirs, f"{of_medians:.2f}", spread(each_round, ".2f")[1]]


def ratios(rows: Sequence[Sequence[str]]) -> None:
    if rows:
        table(["", "this", "against", "ratio of medians", "within a round"], rows)
