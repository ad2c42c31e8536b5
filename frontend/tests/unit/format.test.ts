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

test("large or close values keep the digits that tell them apart", () => {
  expect(format.precise(1_234_567, 2e6)).toBe("1,234,567");
  expect(format.precise(1.000012, 0.0002)).toBe("1.00001");
  expect(format.precise(2.30259, 2)).toBe("2.303");
  expect(format.precise(0, 0)).toBe("0.0000");
  expect(format.ticks([1_000_100, 1_000_200, 1_000_300])).toEqual(["1,000,100", "1,000,200", "1,000,300"]);
  expect(format.ticks([0, 0.1 + 0.2, 0.6])).toEqual(["0", "0.3", "0.6"]);
  expect(format.ticks([-2500, 0, 2500])).toEqual(["-2.5K", "0", "2.5K"]);
  expect(format.ticks([1e-5, 1e20])).toEqual(["1e-5", "1e+20"]);
});
