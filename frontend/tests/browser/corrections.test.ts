// Tests that a run trains on what the form shows: no correction is lost, and nothing comes from another file or run.
import { expect, type Page } from "@playwright/test";
import type { Dataset, Run } from "../../src/api/types";
import {
  csvFile,
  field,
  FISH,
  shownDatasetId,
  startButton,
  startRun,
  storedDatasetIds,
  uploadFish,
  waitForNewDataset,
} from "./new-run-page";
import { test, type TestServer } from "./server";

const BROKEN = csvFile("broken.csv", `one\ntwo\nthree\n${FISH}\ncod,unknown,40,1`);

const getDataset = (server: TestServer, id: string | null | undefined) =>
  server.call<Dataset>("GET", `/datasets/${id ?? ""}`);

const pickTarget = (page: Page, name: string) =>
  waitForNewDataset(page, () => field(page, "Column to predict").selectOption(name));

/**
 * Corrects twice and waits until the intermediate data set is deleted. By then `kept` would have been deleted too, if
 * it were a draft.
 */
async function expectKeptThroughCorrections(page: Page, server: TestServer, kept: string): Promise<void> {
  const between = await pickTarget(page, "species");
  const last = await pickTarget(page, "depth");
  await expect.poll(() => storedDatasetIds(server)).not.toContain(between);
  expect(await storedDatasetIds(server)).toEqual([kept, last]);
}

test.beforeEach(async ({ page, server }) => {
  await page.goto(server.linkToPage("/new"));
});

test("a correction keeps the data set of a run that has ended", async ({ page, server }) => {
  const dataset = await uploadFish(page);
  await server.runToCompletion({ dataset });
  await expectKeptThroughCorrections(page, server, dataset);
});

test("a correction keeps the data set of a command that was copied", async ({ page, server }) => {
  const dataset = await uploadFish(page);
  await page.getByRole("button", { name: "Copy the command" }).click();
  await expectKeptThroughCorrections(page, server, dataset);
});

test("a correction keeps the data set that the validation menu holds", async ({ page, server }) => {
  const dataset = await uploadFish(page);
  await page.getByText("Validation and stopping").click();
  await field(page, "Validation").selectOption("dataset");
  await field(page, "Validation data set").selectOption(dataset);
  await expectKeptThroughCorrections(page, server, dataset);
});

test("a typed reading option holds Start back until it is applied or undone", async ({ page, server }) => {
  await uploadFish(page);
  await page.getByText("Reading options").click();
  await field(page, "Lines above the table").fill("3");
  await expect(startButton(page)).toBeDisabled();
  await page.getByRole("button", { name: "Undo the change" }).click();
  await expect(startButton(page)).toBeEnabled();

  await field(page, "Words for a missing value").fill("lost");
  await pickTarget(page, "species");
  await expect(field(page, "Words for a missing value")).toHaveValue("lost");
  await expect(startButton(page)).toBeDisabled();
  await waitForNewDataset(page, () => page.getByRole("button", { name: "Read the file again" }).click());
  const { spec } = await startRun(page, server);
  expect(await getDataset(server, spec.dataset)).toMatchObject({ target: "species", reading: { na: ["lost"] } });
});

test("hidden layers of 1,024 are refused, and not read as two", async ({ page, server }) => {
  await uploadFish(page);
  await field(page, "Model").selectOption("mlp");
  await field(page, "Hidden layers").fill("1,024");
  await startButton(page).click();
  await expect(field(page, "Hidden layers")).toHaveAccessibleDescription(/without a separator/);
  expect(await server.list("/runs")).toEqual([]);
});

test("a clone holds only what its original asked for, so that defaults follow a change", async ({ page, server }) => {
  const dataset = await server.uploadPoints();
  async function cloned(spec: object): Promise<unknown> {
    const { id } = await server.call<Run>("POST", "/runs", { dataset, ...spec });
    await page.goto(server.linkToPage(`/new?clone=${id}`));
    await expect(page.getByRole("link", { name: id })).toBeVisible();
    return JSON.parse(/-d '(.*)'/s.exec(await page.getByText("curl").innerText())?.[1] ?? "");
  }
  for (const spec of [
    { epochs: 1, validation: {} },
    { early_stopping: null },
    { optimizer: { type: "adamw" } },
    { optimizer: { type: "adamw", weight_decay: 0 } },
    { scaling: { type: "linear" } },
    { parallel: { strategy: "gpu_primary" }, workers: { device: "cpu" } },
    {},
  ]) {
    expect.soft(await cloned({ pause_at_step: 0, ...spec })).toEqual({ dataset, pause_at_step: 0, ...spec });
  }
  await page.locator("summary", { hasText: "Optimizer" }).click();
  await field(page, "Update rule").selectOption("adamw");
  expect((await startRun(page, server)).spec.optimizer).toMatchObject({ type: "adamw", weight_decay: 0.01 });
});

test("another file gets neither the labels nor the options of one that failed", async ({ page, server }) => {
  await page.getByText("Reading options").click();
  await field(page, "Lines above the table").fill("3");
  await page.getByLabel("Labels, if").setInputFiles(csvFile("labels.txt", "a\nb\n".repeat(100)));
  await page.getByLabel("Drop a file here").setInputFiles(BROKEN);
  await expect(page.getByRole("alert")).toBeVisible();
  expect(await getDataset(server, await uploadFish(page))).toMatchObject({ rows: 200, target: "tank" });
});

test("another file of the same name gets none of the options either", async ({ page, server }) => {
  await page.getByText("Reading options").click();
  await field(page, "Target column").fill("species");
  await page.getByLabel("Drop a file here").setInputFiles(BROKEN);
  await expect(page.getByRole("alert")).toBeVisible();
  expect(await getDataset(server, await uploadFish(page, BROKEN.name))).toMatchObject({ target: "tank" });
});

test("other data gets no weights for the classes of the data before", async ({ page }) => {
  await uploadFish(page);
  await page.locator("summary", { hasText: "Optimizer" }).click();
  await field(page, "Class weights").fill('{"0": 5}');
  await field(page, "Batch size").fill("16");
  await waitForNewDataset(page, () => field(page, "Kind of depth").selectOption("ignored"));
  await expect(field(page, "Class weights")).toHaveValue('{"0": 5}');
  await page.getByRole("button", { name: "Use other data" }).click();
  await expect(field(page, "Class weights")).toHaveValue("");
  await expect(page.getByText("“Class weights” was for the other data")).toBeVisible();
  await expect(field(page, "Batch size")).toHaveValue("16");
});

test("a refused correction takes no other with it, and holds Start back", async ({ page, server }) => {
  await uploadFish(page);
  // The first conversion's request is held back until the second correction has been made.
  let release: () => void = () => undefined;
  const released = new Promise<void>((resolve) => (release = resolve));
  await page.route("**/reread", (route) => released.then(() => route.continue()), { times: 1 });
  await field(page, "Column to predict").selectOption("depth");
  await field(page, "Kind of species").selectOption("number");
  release();
  await expect(page.getByRole("alert")).toContainText('"sprat" is not a number');
  await expect(field(page, "Column to predict").locator("option:checked")).toHaveText("depth");
  await expect(page.getByRole("alert")).toContainText("Could not change the kind of species to number");
  await expect(startButton(page)).toBeDisabled();
  await page.getByRole("button", { name: "Go on without it" }).click();
  const shown = shownDatasetId(page);
  const { spec } = await startRun(page, server);
  expect(await getDataset(server, spec.dataset)).toMatchObject({ id: shown, target: "depth" });
  await expect.poll(() => storedDatasetIds(server)).toEqual([shown]);
});
