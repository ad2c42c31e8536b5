// Tests the list of runs and the list of data sets.
import { expect } from "@playwright/test";
import { test } from "./server";

test("an empty list shows how to start a run, and then follows that run", async ({ page, server }) => {
  await page.goto(server.link);
  await expect(page.getByRole("link", { name: "New run" })).toBeVisible();
  const run = await server.createRun({ name: "points" });
  const row = page.getByRole("row", { name: /points/ });
  await expect(row).toContainText("running");
  await server.call("POST", `/runs/${run.id}/pause`);
  await expect(row).toContainText("paused");
  await row.getByRole("link").click();
  await expect(page.getByRole("heading", { name: "points", exact: true })).toBeVisible();
});

test("older runs are shown on request, newest first", async ({ page, server }) => {
  const dataset = await server.uploadPoints();
  const names = Array.from({ length: 27 }, (_, index) => `run ${index}`);
  for (const name of names) await server.call("POST", "/runs", { name, dataset, workers: { provider: "manual" } });
  await page.goto(server.link);
  const links = page.getByRole("table").getByRole("link");
  await expect(links).toHaveCount(25);
  await page.getByRole("button", { name: "Show more" }).click();
  await expect(links).toHaveText(names.toReversed());
  await server.call("POST", "/runs", { name: "latest", dataset, max_steps: 1 });
  await expect(links).toHaveText(["latest", ...names.toReversed()]);
  await expect(page.getByRole("button", { name: "Show more" })).toBeHidden();
});

test("a search, a filter and an order reach every run, and stay in the link", async ({ page, server }) => {
  const dataset = await server.uploadPoints();
  await server.runToCompletion({ name: "fit sharp", dataset, optimizer: { type: "adam", lr: 0.1 } });
  await server.runToCompletion({ name: "fit blunt", dataset, optimizer: { type: "adam", lr: 1e-9 } });
  for (let index = 0; index < 25; index++)
    await server.call("POST", "/runs", { dataset, workers: { provider: "manual" } });
  await page.goto(server.link);
  const links = page.getByRole("table").getByRole("link");
  await page.getByLabel("Search runs").fill("FIT");
  await expect(links).toHaveText(["fit blunt", "fit sharp"]);
  await page.getByLabel("Sort").selectOption("Best score first");
  await page.reload();
  await expect(links).toHaveText(["fit sharp", "fit blunt"]);
  await page.getByLabel("Filter by state").selectOption("Waiting");
  await page.getByRole("button", { name: "Show all runs" }).click();
  await expect(links).toHaveCount(25);
  await expect(page.getByText("25 of 27 runs")).toBeVisible();
});

test("runs are deleted after a confirmation, and one that has not ended stays", async ({ page, server }) => {
  await server.runToCompletion({ name: "done" });
  const busy = await server.createRun({ name: "busy", pause_at_step: 0 });
  await page.goto(server.link);
  await expect(page.getByRole("row", { name: /busy/ })).toContainText("paused");
  await page.getByLabel("Select done").check();
  await page.getByLabel("Select busy").check();
  await page.getByRole("button", { name: "Delete" }).click();
  await page.getByRole("dialog", { name: "Delete 2 runs?" }).press("Escape");
  await expect(page.getByRole("button", { name: "Delete" })).toBeFocused();
  expect((await server.call<{ items: unknown[] }>("GET", "/runs")).items).toHaveLength(2);

  await page.keyboard.press("Enter");
  await page.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
  await expect(page.getByRole("alert")).toContainText("busy was not deleted");
  await expect(page.getByRole("table").getByRole("link")).toHaveText(["busy"]);
  await server.call("POST", `/runs/${busy.id}/stop`);
  await expect(page.getByRole("alert"), "the refusal ends with its reason").toBeHidden();
});

test("a data set in use names its runs, and goes once they have ended", async ({ page, server }) => {
  const run = await server.createRun({ name: "busy", pause_at_step: 0 });
  await page.goto(server.linkToPage("/datasets"));
  async function remove() {
    await page.getByRole("button", { name: "Delete points.csv" }).click();
    await page.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
  }
  await remove();
  await expect(page.getByRole("alert").getByRole("link")).toHaveText("busy");
  await server.call("POST", `/runs/${run.id}/stop`);
  await server.call("GET", `/runs/${run.id}?wait=60`);
  await expect(page.getByRole("alert"), "the refusal ends with its reason").toBeHidden();
  await remove();
  await expect(page.getByText("No data sets yet")).toBeVisible();
});

test("an unknown run is named, with a way back", async ({ page, server }) => {
  await page.goto(server.linkTo({ id: "no-such-run" }));
  await expect(page.getByRole("alert")).toContainText("no-such-run");
  await page.getByRole("link", { name: "See all runs" }).click();
  await expect(page.getByRole("heading", { name: "No runs yet" })).toBeVisible();
});
