// Tests continuing a run from one of its checkpoints, and the page of the fork that this makes.
import { stat } from "node:fs/promises";
import { AxeBuilder } from "@axe-core/playwright";
import { expect } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { runPage } from "./run-page";
import { test } from "./server";

test("a finished run is continued from its checkpoint, and the fork outlives it", async ({ page, server }) => {
  const view = runPage(page);
  const parent = await server.runToCompletion({ name: "base", batch_size: 32 });
  const { step } = parent;
  await page.goto(server.linkTo(parent));

  const download = page.waitForEvent("download");
  await view.button(`Download the checkpoint of step ${step}`).click();
  const file = await download;
  expect(file.suggestedFilename()).toBe(`${parent.id}-${step}.checkpoint`);
  const { size } = await stat(await file.path());
  expect(await server.list(`/runs/${parent.id}/checkpoints`)).toContainEqual(
    expect.objectContaining({ step, bytes: size }),
  );

  await view.button(`Continue from step ${step}`).click();
  const epochs = page.getByLabel("Epochs");
  await expect(epochs).toHaveValue("6");
  await epochs.fill("3");
  await view.button("Start the new run").click();
  await expect(epochs).toHaveAccessibleDescription(/the checkpoint has done 3 of them/);
  expect((await new AxeBuilder({ page }).include("dialog").setLegacyMode().analyze()).violations).toEqual([]);
  await epochs.fill("5");
  await page.getByLabel("Learning rate").and(page.getByRole("textbox")).fill("0.002");
  await view.button("Start the new run").click();

  await expect(page.getByRole("heading", { level: 1 })).toHaveText("base continued");
  await expect(view.state).toHaveText("completed");
  const fork = await server.call<Run>("GET", new URL(page.url()).hash.slice(1));
  expect(fork).toMatchObject({ forked_from: { run: parent.id, step }, spec: { epochs: 5, optimizer: { lr: 0.002 } } });
  await expect.poll(view.chartedStep).toBe(fork.step);
  await expect(view.markers("fork").getByTitle(`Continued from ${parent.id} at step ${step}`)).toBeVisible();
  await expect(page.getByRole("link", { name: "base", exact: true })).toHaveAttribute("href", `#/runs/${parent.id}`);

  await server.call("DELETE", `/runs/${parent.id}`);
  await expect(page.getByText(`Continues ${parent.id} (deleted)`)).toBeVisible();
  await page.goto(server.linkToPage(`/runs/${fork.id}?from=1&to=${step}`));
  await page.reload();
  await expect(page.getByText(`Continues ${parent.id} (deleted) from step ${step}`)).toBeVisible();
  await expect.poll(view.chartedStep).toBe(step);
  await view.button("Run again").click();
  await expect(page.getByRole("dialog")).toContainText("again from step 0?");

  await page.goto(server.linkToPage("/team"));
  await expect(page.getByRole("row", { name: /^fork run/ })).toContainText(fork.id);
});

test("a viewer downloads a checkpoint, and cannot continue from it", async ({ page, server }) => {
  const { id, step } = await server.runToCompletion();
  const { read_token } = await server.call<{ read_token: string }>("GET", "/session");
  await page.goto(server.linkToPage(`/runs/${id}`, read_token));
  const view = runPage(page);
  await Promise.all([page.waitForEvent("download"), view.button(`Download the checkpoint of step ${step}`).click()]);
  await expect(page.getByRole("button", { name: "Continue" })).toHaveCount(0);
});
