// Tests that the list of runs follows the server, and keeps what the user has chosen.
import { expect } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { test } from "./server";

test("a long list follows deletions, and keeps its selection and its place through Reload and Back", async ({
  page,
  server,
}) => {
  const dataset = await server.uploadPoints();
  const oldest = await server.runToCompletion({ name: "oldest", dataset });
  const searchedAway = await server.runToCompletion({ name: "searched away", dataset });
  for (let index = 0; index < 28; index++) {
    await server.call("POST", "/runs", { name: `run ${index}.`, dataset, workers: { provider: "manual" } });
  }
  await page.goto(server.link);
  const links = page.getByRole("table").getByRole("link");
  await page.getByRole("button", { name: "Show more" }).click();
  await page.getByLabel("Select oldest").check();
  await page.getByLabel("Select searched away").check();
  await page.getByLabel("Select run 0.").check();
  await expect(page.getByRole("link", { name: "Compare" })).toBeInViewport();
  await expect(page.getByRole("button", { name: "Delete" })).toBeInViewport();

  async function expectSamePlace() {
    await expect(page.getByLabel("Select oldest")).toBeChecked();
    await expect(page.getByLabel("Select oldest")).toBeInViewport();
    await expect(page.getByText("3 selected")).toBeVisible();
  }
  await page.reload();
  await expectSamePlace();
  await page.getByRole("link", { name: "Compare" }).click();
  await expect(page.getByRole("heading", { name: "Compare" })).toBeVisible();
  await page.goBack();
  await expectSamePlace();

  await server.call("DELETE", `/runs/${oldest.id}`);
  await expect(links).toHaveCount(29);
  await expect(page.getByText("2 selected", { exact: true })).toBeVisible();
  await server.call("DELETE", `/runs/${searchedAway.id}`);
  await page.getByLabel("Filter by state").selectOption("Not ended");
  await expect(links.first()).toHaveText("run 27.");
  await expect(page.getByText("1 selected, 1 not shown")).toBeVisible();
  await page.getByLabel("Select all 25 shown").check();
  await expect(page.getByText("26 selected, 1 not shown")).toBeVisible();
  await page.getByRole("button", { name: "Clear" }).click();
  await expect(page.getByRole("checkbox", { checked: true })).toHaveCount(0);
});

test("a search finds what was meant and outlives a failed request, and Delete names the runs that need one", async ({
  page,
  server,
}) => {
  const dataset = await server.uploadPoints();
  const first = await server.runToCompletion({ id: "a2a2", name: "sweep 1", tags: ["v1"], dataset });
  await server.runToCompletion({ id: "bbbb", name: "sweep 2", tags: ["v10"], dataset, init: { run: first.id } });
  await server.call<Run>("POST", "/runs", { id: "cccc", name: "script", model: { type: "external" } });
  await page.setViewportSize({ width: 1050, height: 900 });
  await page.goto(server.link);
  const links = page.getByRole("table").getByRole("link");
  await expect(links).toHaveCount(3);
  expect((await page.getByRole("rowheader").first().boundingBox())?.width).toBeGreaterThan(180);
  const table = page.locator(".run-list");
  expect(await table.evaluate((element) => element.scrollWidth - element.clientWidth)).toBe(0);

  await page.route(/search=/, (route) => route.abort(), { times: 1 });
  const searches = { "sweep 2": ["sweep 2"], points: ["sweep 2", "sweep 1"], v1: ["sweep 1"] };
  for (const [search, names] of Object.entries(searches)) {
    await page.getByLabel("Search runs").fill(search);
    await expect(links).toHaveText(names);
  }
  await page.getByLabel("Select sweep 1").check();
  await page.getByRole("button", { name: "Delete" }).click();
  await expect(page.getByRole("dialog")).toContainText("started from it can then no longer be run again: sweep 2.");
});

test("a script's metrics and settings can be columns, which stay in the link", async ({ page, server }) => {
  await server.restore("0005");
  // Only a live PyTorch script could log values now, so they are added to the stored run.
  await page.route(/\/runs\?/, async (route) => {
    const list = (await (await route.fetch()).json()) as { items: Run[] };
    const items = list.items.map((run) => ({ ...run, latest_metrics: { grad_norm: 0.5, "a, b": null } }));
    await route.fulfill({ json: { ...list, items } });
  });
  await page.goto(server.linkToPage("/?search=loop"));
  await page.getByText("Columns").click();
  for (const name of ["params.lr", "metrics.grad_norm", "metrics.a, b", "validation.accuracy"])
    await page.getByLabel(name).check();
  await page.reload();
  await expect(page.getByRole("columnheader", { name: /\./ })).toHaveText([
    "params.lr",
    "metrics.grad_normlatest",
    "metrics.a, blatest",
    "validation.accuracyat the best step",
  ]);
  await expect(page.getByRole("row", { name: /loop/ }).locator(".chosen")).toHaveText([
    "0.01",
    "0.5000",
    "not finite",
    /%$/,
  ]);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});
