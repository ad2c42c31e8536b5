// Tests pausing, stopping, pacing and repeating a run, and downloading its model.
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { expect } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { runPage } from "./run-page";
import { test } from "./server";

test("a run is paused, resumed and stopped, and its model is downloaded", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun();
  await page.goto(server.linkTo(run));
  await view.expectGrowth();
  await view.button("Pause").click();
  await expect(view.state).toHaveText("paused");
  await view.button("Checkpoint").click();
  await expect(page.getByText(/Checkpoint saved at step \d+/)).toBeVisible();
  await page.reload();
  const { step } = await server.call<Run>("GET", `/runs/${run.id}`);
  await expect(page.getByRole("region", { name: "Checkpoints" })).toContainText(`Step ${step}`);
  await view.button("Resume").click();
  await view.expectGrowth();

  await view.button("Stop").click();
  await view.button("Cancel").click();
  await view.expectGrowth();
  await view.button("Stop").click();
  await view.button("Stop the run").click();
  await expect(view.state).toHaveText("stopped");
  await expect(view.connection).toBeEmpty();

  const [download] = await Promise.all([page.waitForEvent("download"), view.button("Latest weights").click()]);
  const sha256 = createHash("sha256").update(await readFile(await download.path()));
  const stopped = await server.call<Run>("GET", `/runs/${run.id}`);
  expect(sha256.digest("hex")).toBe(stopped.weights_sha256);
  await expect.poll(view.chartedStep).toBe(stopped.step);
});

test("the read-only token shows a run, and nothing that would steer it", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun();
  const { read_token } = await server.call<{ read_token: string }>("GET", "/session");
  await page.goto(`${server.origin}/#/runs/${run.id}?token=${encodeURIComponent(read_token)}`);
  await view.expectGrowth();
  await expect(view.button("Download the model")).toBeVisible();
  const steering = /Pause|Stop|Checkpoint|again|pace|Add|Set count|Drain|Kill|command|Drop|Rename|this step/;
  await expect(page.getByRole("button", { name: steering })).toHaveCount(0);
  await expect(page.getByRole("link", { name: "Clone" })).toBeHidden();
});

test("the step at which a run will pause is shown, lifted and set", async ({ page, server }) => {
  const run = await server.createRun({ pause_at_step: 50_000 });
  await page.goto(server.linkTo(run));
  await expect(page.getByText("Pauses at step 50,000")).toBeVisible();
  const view = runPage(page);
  await view.button("Do not pause").click();
  await expect(page.getByText("Pauses at step")).toBeHidden();
  const target = (await server.call<Run>("POST", `/runs/${run.id}/pause`)).step + 5;
  await page.getByLabel("Step to pause at").fill(String(target));
  await view.button("Run to this step").click();
  await expect.poll(view.chartedStep).toBe(target);
  await expect(view.state).toHaveText("paused");
});

test("the pace is lifted, set, and restored to the last that the run had", async ({ page, server }) => {
  const view = runPage(page);
  await page.goto(server.linkTo(await server.createRun({ epochs: 1_000_000, max_steps_per_second: 0.5 })));
  await view.button("Lift the pace").click();
  await expect(page.getByText("Full speed")).toBeVisible();
  await expect.poll(view.chartedStep).toBeGreaterThan(200);
  await view.button("Restore the pace").click();
  await expect(page.getByText("Paced at 0.5 steps a second")).toBeVisible();

  await page.getByLabel("Steps a second").fill("7");
  await view.button("Set the pace").click();
  await expect(page.getByText("Paced at 7 steps a second")).toBeVisible();
  await view.button("Lift the pace").click();
  await expect(page.getByText("Full speed")).toBeVisible();
  await page.reload();
  await view.button("Restore the pace").click();
  await expect(page.getByText("Paced at 7 steps a second")).toBeVisible();
});

test("a run is repeated to the same bits, even with a seed too large for a JavaScript number", async ({
  page,
  server,
}) => {
  const view = runPage(page);
  const spec = JSON.stringify({ id: "first", dataset: await server.uploadPoints(), max_steps: 3 });
  await page.goto(
    server.linkTo(await server.call<Run>("POST", "/runs", spec.replace("{", '{"seed":9007199254740993,'))),
  );
  await expect(view.state).toHaveText("completed");
  const { weights_sha256 } = await server.call<Run>("GET", "/runs/first");

  await view.button("Run again").click();
  await expect(page.getByRole("heading", { level: 1 })).not.toHaveText("first");
  await expect(page.getByText(weights_sha256 ?? "no hash")).toBeVisible();
});

test.describe("the demo", () => {
  test.use({ command: "demo" });

  test("ends once its pace is lifted, and starts again at a click", async ({ page, server }) => {
    const view = runPage(page);
    await page.goto(server.link);
    await view.expectGrowth();
    const first = page.url();
    await view.button("Lift the pace").click();
    await expect(view.state).toHaveText("completed", { timeout: 150_000 });

    await view.button("Run again").click();
    await expect(page).not.toHaveURL(first);
    await expect(view.state).toHaveText("running");
    await expect(view.button("Lift the pace")).toBeVisible();
    await view.expectGrowth();
  });
});
