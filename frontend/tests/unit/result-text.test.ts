// Tests the numbers of a scatter plot, and the list of columns to copy into predictions.
import { expect, test } from "@playwright/test";
import { parseColumnNames } from "../../src/pages/run/column-names";
import { scatterTicks } from "../../src/pages/run/scatter-ticks";

test("a tick's label is its value, however large the values are or close together", () => {
  expect(scatterTicks(-1.1, 1.1).labels).toEqual(["-1", "-0.5", "0", "0.5", "1"]);
  for (const [low, high] of [
    [1e9, 1e9 + 1],
    [1_234_000, 1_291_000],
    [0.999_99, 1.000_01],
    [1e-9, 3e-9],
    [-4e20, 9e20],
  ] as const) {
    const { ticks, labels } = scatterTicks(low, high);
    const errors = labels.map((label, index) => Math.abs(Number(label.replaceAll(",", "")) - (ticks[index] ?? NaN)));
    expect(Math.max(...errors), labels.join(" ")).toBeLessThan((high - low) / 1e4);
  }
});

test("a name in quotes keeps its commas and quotes", () => {
  expect(parseColumnNames(' id ,, "Name, full" ,"a ""b""", 5" disk')).toEqual(["id", "Name, full", 'a "b"', '5" disk']);
});
