// The list of runs, and what every page owes its reader.
import { expect } from "@playwright/test";
import { runPage } from "./run-page";
import { test } from "./server";

test("an empty list shows how to start a run, and then follows that run", async ({ page, server }) => {
  await page.goto(server.link);
  await expect(page.getByText(`curl ${server.origin}/api/v1/runs`)).toBeVisible();
  const run = await server.createRun({ name: "points" });
  const row = page.getByRole("row", { name: /points/ });
  await expect(row).toContainText("running");
  await server.call("POST", `/runs/${run.id}/pause`);
  await expect(row).toContainText("paused");
  await row.getByRole("link").click();
  await expect(page.getByRole("heading", { name: "points" })).toBeVisible();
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

test("a name and a tag that hold HTML stay text", async ({ page, server }) => {
  const [name, tag] = ['<img src="x" class="injected"> & co', '<b class="injected">bold</b>'];
  await server.createRun({ name, tags: [tag] });
  await page.goto(server.link);
  await expect(page.getByText(tag)).toBeVisible();
  await page.getByRole("link", { name }).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText(name);
  await expect(page.getByText(tag)).toBeVisible();
  await expect(page.locator(".injected")).toHaveCount(0);
});

test("an unknown run is named, with a way back", async ({ page, server }) => {
  await page.goto(server.linkTo({ id: "no-such-run" }));
  await expect(page.getByRole("alert")).toContainText("no-such-run");
  await page.getByRole("link", { name: "See all runs" }).click();
  await expect(page.getByRole("heading", { name: "No runs yet" })).toBeVisible();
});

test("both pages fit a phone, and ask nothing of another host", async ({ page, server }) => {
  const origins = new Set<string>();
  page.on("request", (request) => origins.add(new URL(request.url()).origin));
  const overflow = () => page.evaluate(() => document.documentElement.scrollWidth - innerWidth);
  await page.setViewportSize({ width: 390, height: 800 });
  const spec = { name: "long".repeat(50), tags: ["tag".repeat(60)], param_servers: { count: 1 } };
  await page.goto(server.linkTo(await server.createRun(spec)));
  await runPage(page).expectGrowth();
  expect(await overflow()).toBeLessThanOrEqual(0);
  await page.getByRole("link", { name: "Runs" }).click();
  await expect(page.getByRole("table", { name: "Runs" })).toBeVisible();
  expect(await overflow()).toBeLessThanOrEqual(0);
  expect([...origins]).toEqual([server.origin]);
});
