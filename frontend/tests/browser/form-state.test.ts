// Tests that the new-run form loses nothing unnoticed, acts only when asked, and explains what it refuses.
import { mkdir, utimes, writeFile } from "node:fs/promises";
import { expect, type Page } from "@playwright/test";
import type { Dataset } from "../../src/api/types";
import {
  csvFile,
  field,
  FISH,
  shownDatasetId,
  startButton,
  startRun,
  uploadFish,
  waitForNewDataset,
} from "./new-run-page";
import { test } from "./server";

const button = (page: Page, name: string) => page.getByRole("button", { name });
const openSection = (page: Page, title: string) => page.locator("summary", { hasText: title }).click();

/** Drops files from the disk on the form as the desktop does, which a page's own events cannot imitate for a folder. */
async function dropPaths(page: Page, files: string[]): Promise<void> {
  const box = await page.getByText("Drop a file here").boundingBox();
  if (!box) throw new Error("the drop zone is not on show");
  const session = await page.context().newCDPSession(page);
  const data = { items: [], files, dragOperationsMask: 1 };
  for (const type of ["dragEnter", "dragOver", "drop"] as const) {
    await session.send("Input.dispatchDragEvent", { type, x: box.x + 5, y: box.y + 5, data });
  }
}

test.beforeEach(async ({ page, server }) => {
  await page.goto(server.linkToPage("/new"));
});

test("a folder, several files and a file that has changed are each explained, on screen", async ({ page, server }) => {
  const folder = test.info().outputPath("catch");
  const [first, second] = [`${folder}/first.csv`, `${folder}/second.csv`];
  await mkdir(folder);
  for (const path of [first, second]) await writeFile(path, `${FISH}\ncod,unknown,40,1\ncod,NA,40,1`);
  const alert = page.getByRole("alert");
  await dropPaths(page, [folder]);
  await expect(alert).toContainText("catch is a folder");
  await dropPaths(page, [first, second]);
  await expect(alert).toContainText("You dropped 2 files");

  await page.setViewportSize({ width: 390, height: 300 });
  await page.getByLabel("Drop a file here").setInputFiles(first);
  await expect(alert).toContainText('"unknown" is not a number');
  await expect(alert).toBeInViewport();
  await expect(alert).not.toContainText("`");
  const fixes = page.getByRole("group", { name: "Options that may settle it" });
  await expect(fixes.locator("code")).toHaveText(["ignore", "categorical", "na"]);

  await writeFile(first, FISH);
  // The browser tells a change by the file's time, to the second.
  await utimes(first, 0, Date.now() / 1000 + 60);
  await button(page, "Upload it again").click();
  await expect(alert).toContainText("first.csv cannot be read");

  await page.getByLabel("Labels, if").setInputFiles(csvFile("labels.txt", "a\nb\n"));
  await button(page, "Remove the labels").click();
  await field(page, "Words for a missing value").fill("unknown");
  await expect(field(page, "Words for a missing value")).toHaveAccessibleDescription(/replaces the usual words/);
  await button(page, "Add the usual words").click();
  await waitForNewDataset(page, () => page.getByLabel("Drop a file here").setInputFiles(second));
  await expect(page.getByText("2 missing")).toBeVisible();
  expect(await server.list("/datasets")).toMatchObject([{ target: "tank" }]);
});

test("an upload outlives a lost poll, and leaving the page does not cancel it unnoticed", async ({ page }) => {
  await page.route("**/api/v1/datasets/*", (route) => route.abort("connectionreset"), { times: 1 });
  await uploadFish(page);

  await button(page, "Use other data").click();
  // These uploads are never answered.
  await page.route("**/api/v1/datasets", (route) =>
    route.request().method() === "POST" ? undefined : route.continue(),
  );
  const startUpload = () => page.getByLabel("Drop a file here").setInputFiles(csvFile("slow.csv", FISH));
  const question = page.getByRole("dialog", { name: "Leave, and cancel the upload?" });
  await startUpload();
  await page.getByRole("link", { name: "Hardware" }).click();
  await question.getByRole("button", { name: "Cancel" }).click();
  await expect(page.getByRole("progressbar")).toBeAttached();
  await page.getByRole("link", { name: "Hardware" }).click();
  await question.getByRole("button", { name: "Leave" }).press("Enter");
  await expect(page).toHaveURL(/#\/hardware/);

  await page.goBack();
  await startUpload();
  await expect(page.getByRole("progressbar")).toBeAttached();
  await page.goForward();
  await expect(page.getByRole("alert")).toHaveText(/upload of slow.csv was cancelled/);
});

test("the form survives Reload and Back, and says in its own words what is missing", async ({ page, server }) => {
  const dataset = await uploadFish(page);
  await field(page, "Name").fill("cod & sprat?");
  await field(page, "Epochs").fill("1");
  await field(page, "Learning rate").fill("0,01");
  await openSection(page, "Optimizer");
  await field(page, "Class weights").fill('{"0": 5}');
  await field(page, "Rate schedule").selectOption("warmup");
  await expect(field(page, "Warm-up steps")).toHaveAttribute("placeholder", "required");
  await openSection(page, "Validation and stopping");
  await field(page, "Validation").selectOption("dataset");
  await openSection(page, "Reading options");
  await field(page, "Lines above the table").fill("3");

  await page.reload();
  await expect(field(page, "Lines above the table")).toHaveValue("3");
  await button(page, "Undo the change").click();
  await page.getByRole("link", { name: "Runs", exact: true }).click();
  await page.getByRole("link", { name: "New run" }).first().click();
  await expect(field(page, "Name")).toHaveValue("");
  await page.goBack();
  await page.goBack();
  await expect(field(page, "Name")).toHaveValue("cod & sprat?");

  async function expectRefusal(label: string, message: RegExp) {
    await startButton(page).press("Enter");
    await expect(field(page, label)).toHaveAccessibleDescription(message);
    await expect(field(page, label)).toBeFocused();
  }
  await expectRefusal("Learning rate", /with a point, as in 0\.01/);
  await field(page, "Learning rate").fill("fast");
  await expectRefusal("Validation data set", /^Pick a data set/);
  await field(page, "Validation data set").selectOption(dataset);
  await expect(page.getByText("These are the rows that the run trains on")).toBeVisible();
  await expectRefusal("Warm-up steps", /^Give the number of steps/);
  await field(page, "Warm-up steps").fill("2");
  await expectRefusal("Learning rate", /expected a number$/);
  await field(page, "Learning rate").fill("0.01");
  const run = await startRun(page, server);
  expect(run.spec).toMatchObject({ name: "cod & sprat?", class_weights: { "0": 5 }, validation: { dataset } });
  await page.goBack();
  await expect(field(page, "Learning rate")).toHaveValue("0.01");
});

test("menus tell data sets apart, wait for Enter, and can let go of a target", async ({ page, server }) => {
  const plain = await server.uploadPoints();
  const corrected = await server.call<Dataset>("POST", `/datasets/${plain}/reread`, { ignore: ["y"] });
  await server.call("PATCH", `/datasets/${plain}`, { label: "all columns" });
  await page.reload();
  const stored = page.getByLabel("Or use a stored data set");
  await expect(stored.getByRole("option")).toHaveText([
    "Pick one",
    `points.csv · class · 256 rows · ignore: y · ${corrected.id}`,
    `all columns · class · 256 rows · ${plain}`,
  ]);
  await stored.press("ArrowDown");
  await stored.press("ArrowDown");
  await stored.press("Enter");
  expect(shownDatasetId(page)).toBe(plain);

  const rereads: unknown[] = [];
  page.on("request", (request) => request.url().endsWith("/reread") && rereads.push(request.postDataJSON()));
  const target = field(page, "Column to predict");
  await target.press("ArrowUp");
  await target.press("ArrowUp");
  await waitForNewDataset(page, () => target.press("Enter"));
  expect(rereads).toMatchObject([{ target: "x" }]);
  await waitForNewDataset(page, () => target.selectOption("as guessed"));
  await expect(target.locator("option:checked")).toHaveText("class");

  const form = new FormData();
  form.set("target", "2020");
  form.set("header", "true");
  form.set(
    "file",
    new Blob([
      ["2020,2021", ...Array.from({ length: 40 }, (_, row) => `${Math.sin(row)},${Math.cos(row)}`)].join("\n"),
    ]),
    "years.csv",
  );
  await page.goto(server.linkToPage(`/new?dataset=${(await server.call<Dataset>("POST", "/datasets", form)).id}`));
  await page.reload();
  await openSection(page, "Reading options");
  await field(page, "First row is a header").selectOption("false");
  const headless = await waitForNewDataset(page, () => button(page, "Read the file again").click());
  expect(await server.call("GET", `/datasets/${headless}`)).toMatchObject({ rows: 41, target: "1" });
});

test("a clone of a run whose first weights are gone says so, and can start without them", async ({ page, server }) => {
  const first = await server.runToCompletion();
  const second = await server.runToCompletion({ dataset: first.spec.dataset, init: { run: first.id } });
  await server.call("DELETE", `/runs/${first.id}`);
  await page.goto(server.linkToPage(`/new?clone=${second.id}`));
  await expect(page.getByRole("alert")).toContainText(`${first.id}, which has been deleted`);
  await expect(startButton(page)).toBeDisabled();
  await button(page, "Start from new weights").click();
  await page.reload();
  expect((await startRun(page, server)).spec.init).toBeNull();
});
