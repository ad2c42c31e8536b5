// Tests a run's results, its downloads and its predictions.
import { readFile } from "node:fs/promises";
import { expect, type Page } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { runPage } from "./run-page";
import { test, type TestServer } from "./server";

const MARKUP = ["<img src=x onerror=alert(1)>", "<b>bold</b>"];

async function train(server: TestServer, target: (row: number) => string | number): Promise<Run> {
  const rows = Array.from({ length: 400 }, (_, row) => `${(row % 2) + Math.sin(row) / 4},${target(row)}`);
  const form = new FormData();
  form.set("file", new Blob([["x,target", ...rows].join("\n")]), "rows.csv");
  const { id } = await server.call<{ id: string }>("POST", "/datasets", form);
  const spec = { dataset: id, validation: { dataset: id }, model: { type: "linear" }, max_steps: 20 };
  return server.call<Run>("POST", "/runs", spec);
}

async function downloaded(page: Page, button: string): Promise<string> {
  const [download] = await Promise.all([page.waitForEvent("download"), runPage(page).button(button).click()]);
  return readFile(await download.path(), "latin1");
}

test("class names that hold HTML stay text, from the confusion matrix to the predictions", async ({ page, server }) => {
  await page.goto(server.linkTo(await train(server, (row) => MARKUP[row % 2] ?? "")));
  await expect(runPage(page).state).toHaveText("completed");
  for (const name of ["Confusion matrix", "Figures by class"]) {
    await expect(page.getByRole("table", { name }).getByRole("rowheader")).toHaveText(MARKUP.toSorted());
  }

  const drop = (name: string, text: string) =>
    page.getByLabel("Drop a file").setInputFiles({ name, mimeType: "text/csv", buffer: Buffer.from(text) });
  await drop("wrong.csv", "other,columns\n1,2\n");
  await expect(page.getByRole("alert")).toContainText("wrong.csv");
  await page.getByLabel("Columns to copy").fill("id");
  await drop("new.csv", "id,x\nfirst,0\nsecond,1\n");
  await expect(page.getByRole("table", { name: "First predictions" })).toContainText("p_<b>bold</b>");
  await expect(page.locator("main :is(img, b)")).toHaveCount(0);
  expect(await downloaded(page, "Download predictions")).toMatch(/^id,prediction,p_.*\nfirst,<.*\nsecond,</);
  expect(await downloaded(page, "Download the model")).toMatch(/^PK.*model\.safetensors/s);
  expect((await downloaded(page, "History as CSV")).split("\n").length).toBeGreaterThan(20);
});

test("a regression shows its error, and predicted against actual", async ({ page, server }) => {
  await page.goto(server.linkTo(await train(server, (row) => Math.sin(row))));
  await expect(page.getByRole("img", { name: "Predicted against actual" }).locator("circle")).toHaveCount(200);
  await expect(page.getByRole("region", { name: "Key figures" })).toContainText("Best RMSE");
  await expect.poll(() => runPage(page).chartedStep("Validation error")).toBe(20);
});
