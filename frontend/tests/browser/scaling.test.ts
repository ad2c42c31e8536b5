// Tests the page of a run whose batch size grows with its number of workers.
import { expect } from "@playwright/test";
import { runPage } from "./run-page";
import { test } from "./server";

test("a run with linear scaling shows its settings, a shard for each worker, and no total of steps", async ({
  page,
  server,
}) => {
  const view = runPage(page);
  const run = await server.createRun({
    scaling: { type: "linear", reference_workers: 2, warmup_steps: 10 },
    optimizer: { type: "sgd", clip_norm: 1.5, schedule: { type: "cosine" } },
    max_steps: 40,
    pause_at_step: 10,
  });
  await page.goto(server.linkTo(run));
  const figures = page.getByRole("region", { name: "Key figures" });
  await expect(view.state).toContainText("paused");
  await view.expectShards("Worker 1: shard 0", "Worker 2: shard 1");
  await expect(figures).toContainText("Step10no fixed total");
  await expect(figures).toContainText("16 per worker per step");
  await expect(page.getByRole("progressbar")).toHaveAttribute("aria-valuenow", "25");
  const model = page.getByRole("region", { name: "Model" });
  await expect(model).toContainText(/cosine to 0.*to norm 1\.5.*linear from 2 workers, 10 steps of warm-up/);
  await expect(model).not.toContainText(/Mode(?!l)|Compression/);
  await expect(page.getByText("--ca")).toBeHidden();

  await view.button("Drain worker 1").click();
  await view.expectShards("Worker 2: shard 0");
  await view.button("Add worker").click();
  await view.expectShards("Worker 2: shard 0", "Worker 3: shard 1");
  await server.call("POST", `/runs/${run.id}/resume`);
  await expect(figures).toContainText("Workers2in the largest group");
  await page.getByRole("link", { name: "Runs" }).click();
  await expect(page.getByRole("table", { name: "Runs" })).toContainText("100% · 40 steps");
});
