// Tests that data sets can be told apart in their list.
import { expect } from "@playwright/test";
import type { Dataset } from "../../src/api/types";
import * as format from "../../src/format";
import { test } from "./server";

test("a data set shows its whole size and how it was read, and can be renamed", async ({ page, server }) => {
  const original = await server.uploadPoints();
  const corrected = await server.call<Dataset>("POST", `/datasets/${original}/reread`, { ignore: ["y"] });
  await page.goto(server.linkToPage("/datasets"));
  const row = page.getByRole("row", { name: corrected.id });
  await expect(row).toContainText("Read with ignore: y");
  expect(corrected.upload_bytes).toBeGreaterThan(0);
  await expect(row).toContainText(format.bytes(corrected.bytes + corrected.upload_bytes));

  await row.getByRole("button", { name: "Rename" }).click();
  await page.keyboard.type("without y");
  await page.keyboard.press("Enter");
  await expect(row.getByRole("button", { name: "Rename without y" })).toBeFocused();
  await expect(row.getByRole("rowheader")).toContainText(/^without y.*points\.csv/);
  await server.call("DELETE", `/datasets/${original}`);
  await expect(page.getByRole("rowheader")).toHaveCount(1);
});
