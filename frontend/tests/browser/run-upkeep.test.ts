// Tests renaming, exporting, deleting and resuming a run, and that its page stays true when its server falters.
import { readFile } from "node:fs/promises";
import { AxeBuilder } from "@axe-core/playwright";
import { expect } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { runPage } from "./run-page";
import { test } from "./server";

test("an ended run is reported on, renamed, exported and deleted, and its descendant runs again", async ({
  page,
  server,
}) => {
  const view = runPage(page);
  const parent = await server.runToCompletion();
  const child = await server.runToCompletion({ name: "child", dataset: parent.spec.dataset, init: { run: parent.id } });
  await page.goto(server.linkTo(parent));
  await expect(page.getByRole("region", { name: "Report" })).toContainText(/Queued.*Computing.*Transferring.*Stalled/);

  await view.button("Rename or tag").click();
  await page.getByLabel("Name", { exact: true }).fill("<b>base</b>");
  await page.getByLabel("Tags").fill("a, b\n\nc");
  expect((await new AxeBuilder({ page }).include("dialog").setLegacyMode().analyze()).violations).toEqual([]);
  await view.button("Save").click();
  const title = page.getByRole("heading", { level: 1 });
  await expect(title).toHaveText("<b>base</b>");
  expect((await server.call<Run>("GET", `/runs/${parent.id}`)).tags).toEqual(["a, b", "c"]);
  await server.call("PATCH", `/runs/${parent.id}`, { name: "renamed elsewhere" });
  await expect(title).toHaveText("renamed elsewhere");

  const [file] = await Promise.all([page.waitForEvent("download"), view.button("History with validations").click()]);
  expect((await readFile(await file.path(), "utf8")).split("\n")[0]).toContain("validation.loss");

  await view.button("Delete").click();
  await expect(page.getByRole("dialog")).toContainText(/1 run started from its weights.*: child/);
  await view.button("Delete the run").click();
  await expect(page).toHaveURL(/#\/$/);
  await page.goto(server.linkTo(child));
  await view.button("Run again").click();
  await expect(page.getByRole("dialog")).toContainText(`${parent.id}, which has been deleted`);
  await view.button("Start from new weights").click();
  await expect(page).not.toHaveURL(new RegExp(child.id));
  await expect(view.state).toHaveText("completed");
});

test("the history's download, a folded reading and a share each say what they cover", async ({ page, server }) => {
  await server.configure("[history]\nkeep_steps = 1024");
  const { id } = await server.createRun({
    workers: { count: 1 },
    shards: 1,
    max_steps_per_second: null,
    validation: null,
    pause_at_step: 2_200,
  });
  const run = () => server.call<Run>("GET", `/runs/${id}`);
  await expect.poll(async () => (await run()).state).toBe("paused");
  const firstStep = async () => (await server.list<{ step: number }>(`/runs/${id}/steps?limit=1`))[0]?.step;
  // Steps are folded only once no kept checkpoint is older than they are.
  await expect(async () => {
    await server.call("POST", `/runs/${id}/resume`, { until_step: (await run()).step + 1 });
    await server.call("POST", `/runs/${id}/checkpoints`);
    expect(await firstStep()).toBe(1_025);
  }).toPass({ intervals: [50] });
  await page.goto(server.linkToPage(`/runs/${id}?from=100&to=200`));
  await expect(page.getByRole("region", { name: "Use it" })).toContainText("begin at step 1,025");
  await expect(page.getByRole("region", { name: "Loss", exact: true })).toContainText("mean of steps 1–1,024");
  await runPage(page).button("Share").click();
  await expect(page.getByRole("dialog")).toContainText("no other run and no data set");
});

test("a warning ends, a drain keeps the focus, a machine is charted, and a waiting run resumes", async ({
  page,
  server,
}) => {
  const view = runPage(page);
  const run = await server.createRun({
    shards: 2,
    workers: { count: 3, provider: "manual" },
    parallel: { fault_tolerance: { on_worker_loss: "wait" } },
  });
  await page.goto(server.linkTo(run));
  for (const id of [1, 2, 3]) {
    server.runCommand(`shoal worker --join ${server.origin} --run ${run.id}`);
    await expect(view.worker(id)).toContainText("active");
  }
  const warning = page.locator(".notice[data-kind=idle_spares]");
  await expect(warning).toBeVisible();
  await view.button("Drain worker 3").press("Enter");
  await expect(view.button("Kill worker 3")).toBeHidden();
  await expect(page.getByRole("table", { name: "Workers" })).toBeFocused();
  await expect(warning).toBeHidden();

  await view.worker(1).getByRole("button", { name: "Worker 1", exact: true }).click();
  await expect(page.getByRole("region", { name: "CPU" })).toContainText(/load[\d.]+%.*step/);
  await expect(page.getByRole("region", { name: "Memory", exact: true })).toContainText(/in use[\d.]+ [MGT]B.*step/);
  await view.button("Close").click();

  const { pid } = await server.call<{ pid: number }>("GET", `/runs/${run.id}/workers/2`);
  process.kill(pid, "SIGKILL");
  await expect(view.state).toHaveText("waiting");
  await expect(page.getByRole("region", { name: "Bottleneck" })).toBeHidden();
  await view.button("Resume").click();
  await expect(view.state).toHaveText("running");
});

test("a frozen server is not live, and a crash shows as a rewind", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun({ sync: { type: "async" } });
  await page.goto(server.linkTo(run));
  await expect(view.connection).toHaveText("Live");
  await view.expectGrowth();
  server.signal("SIGSTOP");
  try {
    // This deadline is shorter than a request's, whose failure would also end the connection.
    await expect(view.connection).toHaveText("Reconnecting…", { timeout: 20_000 });
  } finally {
    server.signal("SIGCONT");
  }
  await expect(view.connection).toHaveText("Live");

  server.signal("SIGKILL");
  await server.stop();
  await view.button("Checkpoint").click();
  const toast = page.locator(".toast");
  await expect(toast).toContainText("The server did not answer");
  await server.start();
  await expect(toast).toContainText("The server is answering again");
  await expect(page.locator(".notice[data-kind=rewound]")).toBeVisible();
  const [rewind] = await server.list<{ step: number }>(`/runs/${run.id}/events?types=rewound`);
  await expect(view.markers("rewind").getByTitle(`The run went back to step ${String(rewind?.step)}`)).toBeVisible();
  await expect(view.markers("restart").getByTitle(new RegExp(`step ${String(rewind?.step)}$`))).toBeVisible();
});
