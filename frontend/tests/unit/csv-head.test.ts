// Tests that the preview of predictions reads truncated CSV.
import { expect, test } from "@playwright/test";
import { csvHead } from "../../src/pages/run/csv-head";

test("quoted cells keep their commas, quotes and line breaks, and a row that is cut short is dropped", () => {
  expect(csvHead('a,b\r\n"x,""y""\nz",\n1,"2', 9)).toEqual([
    ["a", "b"],
    ['x,"y"\nz', ""],
  ]);
});

test("wherever the text is truncated, exactly the complete rows are returned", () => {
  const lines = ["a,b\n", '"x,""y""\nz",\n', '1,"2"\n'];
  const rows = [
    ["a", "b"],
    ['x,"y"\nz', ""],
    ["1", "2"],
  ];
  const text = lines.join("");
  for (let length = 0; length <= text.length; length++) {
    const complete = rows.filter((_, index) => lines.slice(0, index + 1).join("").length <= length);
    expect(csvHead(text.slice(0, length), 9), `the first ${length} characters`).toEqual(complete);
  }
  expect(csvHead(text, 2)).toEqual(rows.slice(0, 2));
});
