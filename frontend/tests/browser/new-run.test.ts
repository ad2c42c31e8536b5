// Tests starting a run in the browser, from a file to its predictions.
import { readFile } from "node:fs/promises";
import { expect, type Page } from "@playwright/test";
import { csvParseRows } from "d3-dsv";
import type { Dataset, Run } from "../../src/api/types";
import { dropFile, field, FISH, startRun, storedDatasetIds } from "./new-run-page";
import { runPage } from "./run-page";
import { test, TOKEN } from "./server";

/** Moves the pointer across the loss chart, and returns the widest gap between the steps that it finds. */
async function widestGap(page: Page): Promise<number> {
  const chart = page.getByRole("region", { name: "Loss", exact: true });
  await chart.scrollIntoViewIfNeeded();
  const box = await chart.locator(".u-over").boundingBox();
  if (!box) throw new Error("the chart is not on show");
  const trainingStep = chart
    .getByRole("term")
    .filter({ hasText: "training" })
    .locator("..")
    .getByText(/^at step [\d,]+$/);
  let last = 0;
  let widest = 0;
  for (let share = 0.01; share < 1; share += 0.02) {
    await page.mouse.move(box.x + box.width * share, box.y + box.height / 2);
    const step = Number((await trainingStep.innerText()).replace(/\D/g, ""));
    widest = Math.max(widest, step - last);
    last = step;
  }
  return widest;
}

test("a dropped CSV becomes predictions, through a resize and a restart of the server", async ({ page, server }) => {
  const view = runPage(page);
  await page.goto(server.link);
  await page.getByRole("link", { name: "New run" }).click();
  await dropFile(page.getByText("Drop a file here"), "fish.csv", FISH);
  await expect(page.getByRole("table", { name: "Preview" })).toContainText("sprat");
  await field(page, "Column to predict").selectOption("species");
  await field(page, "Kind of tank").selectOption("ignored");
  await field(page, "Workers").fill("1");
  await field(page, "Epochs").fill("10000");
  await page.getByText("Reproducibility and pace").click();
  await field(page, "Most steps a second").fill("20");
  const run = await startRun(page, server);
  await expect.poll(() => storedDatasetIds(server), "the superseded data sets are gone").toEqual([run.spec.dataset]);
  const dataset = await server.call<Dataset>("GET", `/datasets/${run.spec.dataset}`);
  expect(dataset).toMatchObject({ target: "species", reading: { ignore: ["tank"] } });

  await view.expectGrowth();
  await field(page, "Number of workers").fill("2");
  await view.button("Set count").click();
  await expect(view.worker(2)).toContainText("active");

  // The page is kept offline while the run continues, so that it has steps to catch up on.
  const MISSED = 60;
  const step = async () => (await server.call<Run>("GET", `/runs/${run.id}`)).step;
  await server.stop();
  await expect(view.connection).toHaveText("Reconnecting…");
  await page.context().setOffline(true);
  const seen = await view.chartedStep();
  await server.start();
  await expect.poll(step).toBeGreaterThan(seen + MISSED);
  await page.context().setOffline(false);
  await expect(view.connection).toHaveText("Live");
  await view.button("Pause").click();
  await expect(view.state).toHaveText("paused");
  await expect.poll(async () => (await step()) - (await view.chartedStep())).toBe(0);
  expect(await widestGap(page)).toBeLessThan((await step()) / 25 + MISSED / 4);

  await dropFile(page.getByText("Drop a file to get predictions"), "catch.csv", "depth,length\n40,61\n40,11\n");
  const saved = page.waitForEvent("download");
  await view.button("Download predictions").click();
  const rows = csvParseRows(await readFile(await (await saved).path(), "utf8"));
  expect(rows.map((row) => row[0])).toEqual(["prediction", "cod", "sprat"]);
});

test("a file that cannot be read says why, and goes through with an option", async ({ page, server }) => {
  await page.goto(server.linkToPage("/new"));
  await page
    .getByLabel("Drop a file here")
    .setInputFiles({ name: "fish.csv", mimeType: "text/csv", buffer: Buffer.from(`${FISH}\ncod,unknown,40,1`) });
  await expect(page.getByRole("alert")).toContainText('"unknown" is not a number');
  await field(page, "Words for a missing value").fill("unknown, lost");
  await page.getByRole("button", { name: "Upload it again" }).click();
  await expect(page.getByText("1 missing")).toBeVisible();

  await field(page, "Kind of species").selectOption("number");
  await expect(page.getByRole("alert")).toContainText('"sprat" is not a number');
  await expect(field(page, "Kind of species")).toHaveValue("category");
  await expect(field(page, "Words for a missing value"), "the error names this option").toBeVisible();
  await field(page, "Delimiter").fill("abc");
  await page.keyboard.press("Enter");
  await expect(field(page, "Delimiter")).toHaveAccessibleDescription(/one ASCII character/);
  expect(await storedDatasetIds(server)).toHaveLength(1);
});

test("a stored data set outlives its correction, and an error opens its field", async ({ page, server }) => {
  const stored = await server.uploadPoints();
  await page.goto(server.linkToPage("/new"));
  await page.getByLabel("Or use a stored data set").selectOption(stored);
  await field(page, "Column to predict").selectOption("x");
  await expect(field(page, "Predict it as")).toHaveValue("regression");

  const section = page.getByText("Optimizer", { exact: true });
  await section.click();
  await field(page, "Batch size").fill("many");
  await page.getByRole("region", { name: "Settings" }).locator("summary", { hasText: "Optimizer" }).click();
  await page.getByRole("button", { name: "Start the run" }).click();
  await expect(field(page, "Batch size")).toBeFocused();
  await expect(field(page, "Batch size")).toHaveAccessibleDescription(/^batch_size: /);
  await field(page, "Batch size").fill("16");
  await expect(page.getByText("curl")).toContainText('"batch_size": 16');
  const run = await startRun(page, server);
  expect(await storedDatasetIds(server)).toEqual([stored, run.spec.dataset]);
});

test("a clone has its original's spec, to the last bit of its seed", async ({ page, server }) => {
  const spec = {
    id: "original",
    name: "none",
    tags: ["a, b", "c"],
    dataset: await server.uploadPoints(),
    model: { type: "mlp", hidden: [] },
    optimizer: { type: "sgd", momentum: 0.5, schedule: { type: "step", step_size: 5 } },
    class_weights: { "0": 2 },
    max_steps: 1,
    reproducible: false,
  };
  await server.call("POST", "/runs", JSON.stringify(spec).replace("{", '{"seed":18446744073709551615,'));
  await page.goto(server.linkToPage("/new?clone=original"));
  const { id } = await startRun(page, server);
  async function specOf(run: string) {
    const answer = await fetch(`${server.origin}/api/v1/runs/${run}`, {
      headers: { Authorization: `Bearer ${TOKEN}` },
    });
    return /"spec":\{"id":[^,]*(.*),"choices"/.exec(await answer.text())?.[1];
  }
  expect(await specOf(id)).toContain("18446744073709551615");
  expect(await specOf(id)).toBe(await specOf("original"));
});
