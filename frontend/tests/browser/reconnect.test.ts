// Tests that pages reconnect after the server restarts.
import { expect } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { runPage } from "./run-page";
import { test } from "./server";

test("a run's page catches up by itself after the server restarts", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun();
  await page.goto(server.linkTo(run));
  await expect(view.connection).toHaveText("Live");
  await view.expectGrowth();

  await server.stop();
  await expect(view.connection).toHaveText("Reconnecting…");
  await server.start();
  await expect(view.connection).toHaveText("Live");
  await view.expectGrowth();
  await expect(view.markers("restart")).toHaveCount(1);

  await view.button("Pause").click();
  await expect(view.state).toHaveText("paused");
  const behind = async () => (await server.call<Run>("GET", `/runs/${run.id}`)).step - (await view.chartedStep());
  await expect.poll(behind).toBe(0);
  const { items } = await server.call<{ items: unknown[] }>("GET", `/runs/${run.id}/snapshots`);
  await expect(view.snapshots).toHaveCount(items.length);
});

test("the list goes on showing new runs after the server restarts", async ({ page, server }) => {
  const { connection } = runPage(page);
  await page.goto(server.link);
  await expect(connection).toHaveText("Live");
  await server.stop();
  await expect(connection).toHaveText("Reconnecting…");
  await server.start();
  await server.createRun({ name: "after the restart" });
  await expect(page.getByRole("link", { name: "after the restart" })).toBeVisible();
});
