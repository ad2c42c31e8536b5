// Tests resizing a run from its page.
import { expect } from "@playwright/test";
import type { Page as List, Worker } from "../../src/api/types";
import { runPage } from "./run-page";
import { test } from "./shell";
import { startSlowRelay } from "./slow-relay";

test("the table, the shards and the chart follow a worker that is added and one that is removed", async ({
  page,
  server,
}) => {
  const view = runPage(page);
  await page.goto(server.linkTo(await server.createRun()));
  await view.expectShards("Worker 1: shards 0–3", "Worker 2: shards 4–7");
  await view.expectGrowth();
  await expect(view.markers("join")).toHaveCount(1);

  await page.getByLabel("Provider").selectOption("process");
  await view.button("Add worker").click();
  await expect(view.worker(3)).toContainText(/active.*process pid \d+.*6–7/);
  await view.expectShards("Worker 1: shards 0–2", "Worker 2: shards 3–5", "Worker 3: shards 6–7");
  await expect(view.markers("join")).toHaveCount(2);
  await expect(view.worker(3)).toContainText(/[1-9][\d,]*[1-9][\d.K]* passes/);
  await view.expectGrowth();

  await view.button("Drain worker 1").click();
  await expect(view.worker(1)).toContainText("removed");
  await view.expectShards("Worker 2: shards 0–3", "Worker 3: shards 4–7");
  await expect(view.markers("leave")).toHaveCount(1);
  await expect(view.snapshots).toContainText(["Worker 1 left", "Worker 3 joined", "joined", "joined"]);
  for (const title of ["Loss", "Validation accuracy", "Throughput"]) await view.expectGrowth(title);
});

test("a worker is killed from the page, and training goes on", async ({ page, server }) => {
  const view = runPage(page);
  await page.goto(server.linkTo(await server.createRun({ workers: { count: 2, provider: "process" } })));
  await view.expectGrowth();
  await view.button("Kill worker 2").click();
  await expect(page.getByRole("table", { name: "Workers" })).toContainText("killed");
  await view.expectShards("Worker 1: shards 0–7");
  await expect(view.snapshots.first()).toContainText("Worker 2 was killed");
  await view.expectGrowth();
  await view.worker(2).getByRole("button", { name: "Worker 2" }).click();
  await page.reload();
  const details = page.getByRole("dialog", { name: "Worker 2" });
  await expect(details).toContainText("it was killed on request");
  await expect(details.getByRole("listitem").first()).toContainText("Worker 2 was killed → out of the group");
  await expect(details.getByRole("group", { name: "Log" })).not.toBeEmpty();
  await page.keyboard.press("Escape");
  await expect(view.snapshots.first()).toContainText("Worker 2 was killed");
  await expect(page).not.toHaveURL(/worker=/);
});

test("a worker that dies is marked as a failure, and its replacement takes over", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun({ workers: { count: 2, provider: "process" } });
  await page.goto(server.linkTo(run));
  await view.expectShards("Worker 1: shards 0–3", "Worker 2: shards 4–7");
  await view.expectGrowth();
  const pid = (await server.call<List<Worker>>("GET", `/runs/${run.id}/workers`)).items[0]?.pid;
  if (!pid) throw new Error("the first worker has no process");
  process.kill(pid, "SIGKILL");
  await expect(view.worker(1)).toContainText("failed");
  await expect(view.markers("failure")).toHaveCount(1);
  await view.expectShards("Worker 2: shards 0–3", "Worker 3: shards 4–7");
});

test("a worker beyond the number of shards is shown as a spare", async ({ page, server }) => {
  const view = runPage(page);
  await page.goto(server.linkTo(await server.createRun({ shards: 2, workers: { count: 3 } })));
  await view.expectShards("Worker 1: shard 0", "Worker 2: shard 1");
  await expect(view.worker(3)).toContainText("spare");
  await expect(page.getByText("1 spare, with no shard to own")).toContainText("Worker 3");
});

test("a slow worker loses its shards to a rebalance, which is marked and explained", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun({
    workers: { count: 2, provider: "manual" },
    parallel: { optimization: { load_balancing: true, work_stealing: false } },
    pause_at_step: 0,
  });
  await page.goto(server.linkTo(run));
  server.runCommand(`shoal worker --join ${server.origin} --run ${run.id}`);
  await view.expectShards("Worker 1: shards 0–7");
  server.runCommand(`shoal worker --join ${await startSlowRelay(server.origin)} --run ${run.id}`);
  await view.expectShards("Worker 1: shards 0–3", "Worker 2: shards 4–7");

  await view.button("Resume").click();
  await view.expectShards("Worker 1: shards 0–7");
  await expect(view.snapshots.first()).toContainText(/Shards rebalanced.*2 workers/);
  await expect(view.markers("rebalance")).not.toHaveCount(0);
  await expect(view.worker(2)).toContainText(/active.*spare/);
  await expect(page.getByText("1 spare, with no shard until that would shorten the step")).toContainText("Worker 2");
  await expect(page.getByRole("region", { name: "Model" })).toContainText("Load balancingonWork stealingoff");
});

test("the server's refusal to go below the minimum is shown", async ({ page, server }) => {
  const view = runPage(page);
  await page.goto(server.linkTo(await server.createRun({ workers: { count: 1, min: 1 } })));
  await expect(view.worker(1)).toContainText("active");
  await view.button("Drain worker 1").click();
  await expect(page.getByRole("alert")).toContainText("workers.min");
  await expect(view.worker(1)).toContainText("active");
});

test("the count is set, the copied command adds a worker, and past snapshots show the shards move", async ({
  page,
  server,
  runInShell,
}) => {
  const view = runPage(page);
  await page.goto(server.linkTo(await server.createRun({ workers: { count: 1 } })));
  await page.getByLabel("Number of workers").fill("2");
  await page.keyboard.press("Enter");
  await view.expectShards("Worker 1: shards 0–3", "Worker 2: shards 4–7");

  await view.button("Show the command").click();
  runInShell(await page.getByText("shoal worker --join").innerText());
  await expect(view.worker(3)).toContainText(/active.*manual/);

  await view.button("Previous snapshot").click();
  await view.expectShards("Worker 1: shards 0–3", "Worker 2: shards 4–7");
  await view.button("Worker 1 joined").click();
  await page.reload();
  await view.expectShards("Worker 1: shards 0–7");
  await view.button("Back to the latest").click();
  await view.expectShards("Worker 1: shards 0–2", "Worker 2: shards 3–5", "Worker 3: shards 6–7");
});

test("the page says that another kind of device ends reproducibility, before it is added", async ({ page, server }) => {
  const warning = page.getByText("stops being reproducible");
  await page.goto(server.linkTo(await server.createRun()));
  await runPage(page).expectGrowth();
  await expect(warning).toBeHidden();
  await page.getByLabel("Device").selectOption("GPU");
  await expect(warning).toContainText("If you add a GPU worker");

  await page.goto(server.linkTo(await server.createRun({ name: "loose", reproducible: false })));
  await expect(page.getByRole("heading", { name: "loose" })).toBeVisible();
  await runPage(page).expectGrowth();
  await page.getByLabel("Device").selectOption("GPU");
  await expect(warning).toBeHidden();
});

test("a GPU worker is added from the page, and the hardware page lists its adapter", async ({ page, server }) => {
  const view = runPage(page);
  await page.goto(server.linkTo(await server.createRun({ workers: { count: 1 } })));
  await page.getByLabel("Provider").selectOption("process");
  await page.getByLabel("Device").selectOption("GPU");
  await view.button("Add worker").click();
  await view.expectShards("Worker 1: shards 0–3", "Worker 2: shards 4–7");
  await expect(view.worker(2)).toContainText(/active.*GPU process/);
  await expect(page.getByText(/not reproducible.*computes on GPU/)).toBeVisible();
  await view.expectGrowth();

  await page.getByRole("link", { name: "Hardware" }).click();
  await expect(page.getByRole("region", { name: "GPUs" })).toContainText(/llvmpipe.* software/);
});
