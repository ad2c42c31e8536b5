// Tests the card of values that the server chose for keys that the spec left unset.
import { expect } from "@playwright/test";
import { runPage } from "./run-page";
import { test } from "./server";

test("each choice is shown with its value and its reason, and what the spec set is not", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun({ workers: {}, parallel: { hardware: { memory_bytes: 8e9 } } });
  await page.goto(server.linkTo(run));
  const card = page.getByRole("region", { name: "Chosen for this run" });
  await expect(card.getByRole("term")).toHaveText([...run.choices.map(({ key }) => key), "step"]);
  await expect(card.getByRole("definition")).toContainText(run.choices.map(({ reason }) => reason.replaceAll("`", "")));
  await expect(card).toContainText("stepfused");
  await expect(card).toContainText("parallel.strategycpu_simd");
  await expect(card).toContainText("parallel.memory.buffer_pool_bytes1 GB");
  await expect(card.getByRole("term").filter({ hasText: "hardware.memory_bytes" })).toHaveCount(0);
  await expect(view.worker(1)).toContainText("active");
  await expect(view.worker(1)).not.toContainText(/\d threads/);
});

test("a worker shows the threads that a strategy gave it", async ({ page, server }) => {
  const view = runPage(page);
  const parallel = { strategy: "cpu_optimal", hardware: { cores: 2 } } as const;
  await page.goto(server.linkTo(await server.createRun({ workers: { count: 1 }, parallel })));
  await expect(view.worker(1)).toContainText("2 threads");
  await expect(page.getByRole("region", { name: "Model" })).toContainText("Strategycpu_optimal");
  await view.button("Add worker").click();
  await expect(view.worker(2)).toContainText("2 threads");
});
