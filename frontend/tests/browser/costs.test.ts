// Tests that a run's page says what each change of its membership has cost.
import { expect } from "@playwright/test";
import { runPage } from "./run-page";
import { test } from "./server";

test("a change's cost appears once a step has followed it, and is there after a reload", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun({ pause_at_step: 20 });
  await page.goto(server.linkTo(run));
  await expect(view.state).toHaveText("paused");
  await view.button("Kill worker 2").click();
  await expect(view.snapshots.first()).toContainText("Worker 2 was killed");
  await expect(view.snapshots.first()).not.toContainText("Cost");

  const cost = /Worker 2 was killed.*Cost .*s · a step took .*s/;
  await view.button("Resume").click();
  await expect(view.snapshots.first()).toContainText(cost);
  await page.reload();
  await expect(view.snapshots.first()).toContainText(cost);
});
