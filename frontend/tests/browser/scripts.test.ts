// Tests external runs, whose model comes from a script.
import { expect } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { test } from "./server";

test("a run that awaits its script says how to start one", async ({ page, server }) => {
  await page.goto(server.linkTo(await server.call<Run>("POST", "/runs", { model: { type: "external" } })));
  await expect(page.getByRole("region", { name: "Join from another machine" })).toContainText("python SCRIPT");
  await expect(page.getByRole("button", { name: "Add worker" })).toHaveCount(0);
});

test("a script's run shows its metrics, gives its weights, and can be compared", async ({ page, server }) => {
  await server.restore("0002");
  await page.goto(server.linkTo({ id: "script" }));
  await expect(page.getByRole("region", { name: "Results" })).toContainText(/Accuracy.*margin/);
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download the model" }).click();
  expect((await download).suggestedFilename()).toMatch(/\.safetensors$/);

  await page.getByRole("link", { name: "Compare" }).last().click();
  await expect(page.getByRole("region", { name: "Results" })).toContainText(/the script’s validation set.*margin/);
});
