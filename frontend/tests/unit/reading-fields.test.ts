// Tests the fields for a file's reading options.
import { readFileSync } from "node:fs";
import { expect, test } from "@playwright/test";
import { optionsNamedIn, targetMenu, UPLOAD_FIELDS } from "../../src/forms/reading-fields";
import type { OpenApi } from "../../src/pages/reference/openapi";

test("every reading option has a field, and every format is in its menu", () => {
  const { schemas } = (JSON.parse(readFileSync(new URL("../../openapi.json", import.meta.url), "utf8")) as OpenApi)
    .components;
  const keys = Object.keys(schemas.ReadingOptions?.properties ?? {});
  expect(new Set(UPLOAD_FIELDS.map(({ key }) => key))).toEqual(new Set(keys));
  expect(new Set(UPLOAD_FIELDS.find(({ key }) => key === "format")?.options)).toEqual(new Set(schemas.Format?.enum));
});

test("a message names an option as a key or as a flag", () => {
  const message = "the sheet is bad; give `split`, `--skip-bad-images` or `--utc-offset -08:00`";
  expect(optionsNamedIn(message)).toEqual(["split", "skip_bad_images", "utc_offset"]);
});

test("a target whose name is empty or repeated is sent by its position", () => {
  expect(targetMenu(["a", "", "b", "b"]).map(({ value }) => value)).toEqual(["a", "2", "3", "4"]);
});
