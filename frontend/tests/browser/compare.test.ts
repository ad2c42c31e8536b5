// Tests the page that compares runs.
import { expect } from "@playwright/test";
import { test } from "./server";

test("selected runs are overlaid, with what differs in their specs and their validation rows", async ({
  page,
  server,
}) => {
  await server.runToCompletion({ name: "slow" });
  await server.runToCompletion({ name: "fast", optimizer: { type: "adam", lr: 0.1 } });
  const other = await server.runToCompletion({ name: "other rows", validation: { fraction: 0.25, seed: 7 } });
  await page.goto(server.link);
  await page.getByLabel("Select slow").check();
  await page.getByLabel("Select fast").check();
  await page.getByRole("link", { name: "Compare" }).click();

  const differences = page.getByRole("region", { name: "Specs" }).getByRole("rowheader");
  await expect(differences).toHaveText(["dataset", "optimizer.lr"]);
  await expect(page.getByText("the same validation rows"), "two uploads of one file hold the same rows").toBeVisible();
  await page.getByLabel("Horizontal axis").selectOption("time");
  await page.getByLabel("Log scale").check();
  await page.getByLabel("Add a run").selectOption(other.id);
  await page.getByRole("button", { name: "Add", exact: true }).click();
  await page.reload();
  await expect(page.getByRole("img", { name: "Validation accuracy of 3 runs, by time" })).toBeVisible();
  await expect(page.getByRole("region", { name: "Training loss" }).getByRole("definition")).toHaveText([
    /\d/,
    /\d/,
    /\d/,
  ]);
  await expect(differences).toHaveText(["dataset", "optimizer.lr", "validation.seed"]);
  await expect(page.getByText("may not be comparable")).toBeVisible();

  await page.goto(`${server.origin}/#/compare?runs=gone,${other.id}`);
  await expect(page.getByRole("alert")).toContainText("gone");
  await expect(page.getByRole("img", { name: "Training loss of 1 run, by step" })).toBeVisible();
});
