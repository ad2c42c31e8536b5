// The preview of predictions reads CSV that is cut short.
import { expect, test } from "@playwright/test";
import { csvHead } from "../../src/pages/run/csv-head";

test("quoted cells keep their commas, quotes and line breaks, and a row that is cut short is dropped", () => {
  expect(csvHead('a,b\r\n"x,""y""\nz",\n1,"2', 9)).toEqual([
    ["a", "b"],
    ['x,"y"\nz', ""],
  ]);
});
