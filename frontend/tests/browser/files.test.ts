// Tests files that need a reading option, and files that supply a run's validation rows.
import { expect, type Page } from "@playwright/test";
import type { Dataset, Run } from "../../src/api/types";
import { workbookFile, zipFile } from "./archives";
import { csvFile, field, FISH, startButton, startRun, uploadFish, waitForNewDataset } from "./new-run-page";
import { test } from "./server";

const rowsOf = (header: string, count: number, line: (row: number) => string) =>
  [header, ...Array.from({ length: count }, (_, row) => line(row))].join("\n");

const DATED = rowsOf(
  "size,kind,day",
  28,
  (row) => `${Math.sin(row)},${row % 2 ? "big" : "small"},2024-02-${String(row + 1).padStart(2, "0")}`,
);
const WORKBOOK = workbookFile("book.xlsx", { Fish: FISH, Dated: DATED });

const latin1File = (name: string, text: string) => ({ ...csvFile(name, ""), buffer: Buffer.from(text, "latin1") });
const choose = (page: Page, file: ReturnType<typeof csvFile>) => page.getByLabel("Drop a file").setInputFiles(file);
const suggestedFix = (page: Page, label: string) =>
  page.getByRole("group", { name: "Options that may settle it" }).getByLabel(label);
const sendAgain = (page: Page) => page.getByRole("button", { name: "Upload it again" }).click();

test.beforeEach(async ({ page, server }) => {
  await page.goto(server.linkToPage("/new"));
});

test("a workbook is asked for its sheet and then its target, and another sheet can follow", async ({
  page,
  server,
}) => {
  await choose(page, WORKBOOK);
  await suggestedFix(page, "Sheet").fill("Dated");
  await sendAgain(page);
  await expect(suggestedFix(page, "Target column").getByRole("option")).toHaveText(["the last", "size", "kind", "day"]);
  await suggestedFix(page, "Target column").selectOption("kind");
  const dated = await waitForNewDataset(page, () => sendAgain(page));
  expect(await server.call("GET", `/datasets/${dated}`)).toMatchObject({ rows: 28, target: "kind" });

  await page.getByText("Reading options").click();
  await expect(field(page, "Delimiter"), "a workbook has none").toHaveCount(0);
  await field(page, "Sheet").fill("Fish");
  const fish = await waitForNewDataset(page, () => page.keyboard.press("Enter"));
  expect(await server.call("GET", `/datasets/${fish}`)).toMatchObject({ rows: 200, target: "tank" });

  await field(page, "Sheet").fill("Dated");
  await page.keyboard.press("Enter");
  await field(page, "Target column").selectOption("size");
  const again = await waitForNewDataset(page, () => page.getByRole("button", { name: "Read the file again" }).click());
  expect(await server.call("GET", `/datasets/${again}`)).toMatchObject({ rows: 28, target: "size" });
});

test("the answer to one file's refusal does not go with another file", async ({ page, server }) => {
  await choose(page, WORKBOOK);
  await suggestedFix(page, "Sheet").fill("Fish");
  const id = await uploadFish(page);
  expect((await server.call<Dataset>("GET", `/datasets/${id}`)).reading.sheet).toBeNull();
});

test("a validation file is read as the training file was, and holds Start back while it is refused", async ({
  page,
  server,
}) => {
  await uploadFish(page);
  await waitForNewDataset(page, () => field(page, "Column to predict").selectOption("species"));
  const later = "species,length,depth,tank,année\ncod,61,40,1,2024\nsprat,11,40,2,2024\ncod,58,41,0,2025";
  await page.getByLabel("Upload a validation file").setInputFiles(latin1File("later.csv", later));
  await suggestedFix(page, "Text encoding").fill("windows-1252");
  await expect(startButton(page)).toBeDisabled();
  await sendAgain(page);
  await expect(page.getByText("The 3 rows of later.csv")).toBeVisible();
  await field(page, "Epochs").fill("1");
  const { spec } = await startRun(page, server);
  expect(await server.call("GET", `/datasets/${spec.validation?.dataset}`)).toMatchObject({
    rows: 3,
    target: "species",
  });
});

test("an archive's validation split is the default, and a clone keeps it", async ({ page, server }) => {
  const validation = FISH.split("\n").slice(0, 31).join("\n");
  await choose(page, zipFile("fish.zip", { "train.csv": FISH, "validation.csv": validation }));
  await expect(page.getByText("The validation split that came with fish.zip")).toBeVisible();
  await field(page, "Epochs").fill("1");
  await page.getByText("Validation and stopping").click();
  await field(page, "Steps between validations").fill("5");
  const { id } = await startRun(page, server);
  expect((await server.call<Run>("GET", `/runs/${id}?wait=60`)).best_validation?.rows).toBe(30);

  await page.getByRole("link", { name: "Clone" }).click();
  const clone = await startRun(page, server);
  expect(clone.spec.validation).toMatchObject({ split: "given", every_steps: 5 });
  await page.goto(server.linkToPage(`/compare?runs=${id},${clone.id}`));
  await expect(page.getByRole("cell", { name: "the validation split of fish.zip" })).toHaveCount(2);
});

test("a clone keeps its bins, unless it starts from another run's weights", async ({ page, server }) => {
  const { id } = await server.runToCompletion({ bins: 8 });
  await page.goto(server.linkToPage(`/new?clone=${id}`));
  await expect(field(page, "Bins for each number")).toHaveValue("8");
  await page.locator("summary", { hasText: "Optimizer" }).click();
  await field(page, "Start from the run").fill(id);
  expect((await startRun(page, server)).spec).toMatchObject({ bins: 0, init: { run: id } });
});

test("a file for predictions is asked for its encoding, which the next file does not get", async ({ page, server }) => {
  await page.goto(server.linkTo(await server.runToCompletion()));
  const predictions = page.getByRole("table", { name: "First predictions" });
  await page.getByLabel("Columns to copy").fill("name");
  await choose(page, latin1File("old.csv", "name,x,y\nJosé,1,0\n"));
  await suggestedFix(page, "Text encoding").fill("windows-1252");
  await sendAgain(page);
  await expect(predictions).toContainText("José");
  await choose(page, csvFile("new.csv", "name,x,y\nZoë,1,0\n"));
  await expect(predictions).toContainText("Zoë");
});

test("a score on a rare class comes with the majority's, and a leaking column is named", async ({ page, server }) => {
  const rows = rowsOf("x,flag,fraud", 400, (row) => `${Math.sin(row)},${row % 20 ? "0,no" : "1,yes"}`);
  const dataset = await waitForNewDataset(page, () => choose(page, csvFile("rare.csv", rows)));
  const leak = page.getByText('column "flag" gives the target');
  await expect(leak).toBeVisible();
  const run = await server.runToCompletion({ dataset, validation: { dataset } });

  await page.goto(server.linkTo(run));
  await expect(page.getByRole("region", { name: "Key figures" })).toContainText(/Best loss.*majority\s95\.0%.*AUC/);
  await expect(page.getByRole("region", { name: "Results" })).toContainText("picked by loss");
  await expect(leak).toBeVisible();
  await page.goto(server.linkToPage("/"));
  await expect(page.getByRole("table", { name: "Runs" })).toContainText("majority 95.0%");
  await page.goto(server.linkToPage(`/compare?runs=${run.id}`));
  await expect(page.getByRole("row", { name: "Majority’s accuracy" })).toContainText("95.0%");
  await page.goto(server.linkToPage("/datasets"));
  await page.getByText("1 warning").click();
  await expect(leak).toBeVisible();
});
