// Tests how scripts' settings are compared.
import { expect, test } from "@playwright/test";
import { paramRows } from "../../src/pages/compare/differences";

test("settings differ by their type, and a null differs from a missing key", () => {
  const rows = paramRows([
    { name: "a", size: 1, warmup: null, net: { layers: [1, 2] } },
    { name: "", size: "1", net: { layers: [1, 2] } },
  ]);
  expect(rows).toEqual([
    { label: "params.name", cells: ["a", '""'], differs: true },
    { label: "params.net.layers", cells: ["[1,2]", "[1,2]"], differs: false },
    { label: "params.size", cells: ["1", '"1"'], differs: true },
    { label: "params.warmup", cells: ["null", "–"], differs: true },
  ]);
});
