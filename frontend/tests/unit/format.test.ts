// Tests that numbers are rounded without overflowing their unit.
import { expect, test } from "@playwright/test";
import * as format from "../../src/format";

test("a figure that rounds up moves to the next unit", () => {
  expect([0, 999, 999_600].map(format.bytes)).toEqual(["0 B", "999 B", "1 MB"]);
  expect([0.9996, 59.6, 3599.7].map(format.duration)).toEqual(["1.0 s", "1 min 0 s", "1 h 0 min"]);
});

test("a loss of any size stays readable", () => {
  expect([0, 2.30259, 0.00001234, 1e9, null].map(format.decimal)).toEqual([
    "0.0000",
    "2.303",
    "1.23e-5",
    "1.00e+9",
    "–",
  ]);
});
