// Tests the columns and options of predictions, and the results of runs with many classes or none to show.
import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { expect, type Page } from "@playwright/test";
import type { Dataset } from "../../src/api/types";
import { imageZip } from "./images";
import { csvFile, field, waitForNewDataset } from "./new-run-page";
import { test, type TestServer } from "./server";

const region = (page: Page, name: string) => page.getByRole("region", { name, exact: true });
const firstPredictions = (page: Page) => page.getByRole("table", { name: "First predictions" });

async function uploadRows(server: TestServer, header: string, count: number, line: (row: number) => string) {
  const form = new FormData();
  form.set(
    "file",
    new Blob([[header, ...Array.from({ length: count }, (_, row) => line(row))].join("\n")]),
    "rows.csv",
  );
  return (await server.call<Dataset>("POST", "/datasets", form)).id;
}

const longName = (index: number) => `a class with a long name ${index}`;

async function trainClassifier(server: TestServer, classes: number) {
  const dataset = await uploadRows(
    server,
    "x,kind",
    classes * 6,
    (row) => `${Math.sin(row)},${longName(row % classes)}`,
  );
  return server.runToCompletion({ dataset, validation: { dataset }, epochs: 1 });
}

test("copied columns are shown as they are, and a file's dates and gaps can be explained", async ({ page, server }) => {
  const line = (row: number) => `${Math.sin(row)},2024-02-${10 + (row % 18)},class ${row % 14}`;
  await page.goto(
    server.linkTo(await server.runToCompletion({ dataset: await uploadRows(server, "x,day,kind", 140, line) })),
  );
  const rows =
    'p_id,"Name, full",prediction,x,day\n0042,"Doe, J",mine,lost,01/02/2024\n0043,"Roe, R",mine,1,03/02/2024\n';
  await page.getByLabel("Drop a file").setInputFiles(csvFile("new.csv", rows));
  await expect(page.getByRole("alert")).toContainText("new.csv");
  await page.locator("summary", { hasText: "Reading options" }).click();
  await field(page, "Date format").fill("%d/%m/%Y");
  await field(page, "Words for a missing value").fill("lost");
  await page.getByRole("button", { name: "Upload it again" }).click();
  await expect(region(page, "Use it")).toContainText("the first 12 of 15 columns");

  await page.getByLabel("Columns to copy").fill('p_id, "Name, full", prediction');
  await page.getByRole("button", { name: "Predict again" }).click();
  const table = firstPredictions(page);
  await expect(table.getByRole("columnheader")).toContainText([
    "p_id",
    "Name, full",
    "prediction (kept)",
    "prediction",
  ]);
  await expect(table.getByRole("cell")).toContainText([/^0042$/, "Doe, J", "mine", "class", /^0\.\d{3}$/]);
});

test("images are previewed as pictures, and predicted under their names", async ({ page, server }) => {
  await page.goto(server.linkToPage("/new"));
  const paths = Array.from({ length: 16 }, (_, index) => `${index % 2 ? "dog" : "cat"}/${index}.png`);
  const upload = () => page.getByLabel("Drop a file").setInputFiles(imageZip("pets.zip", paths));
  const dataset = await waitForNewDataset(page, upload);
  const first = page.getByRole("list", { name: "The first images" }).getByRole("listitem").first();
  await expect(first).toHaveText(/^(cat|dog)$/);
  await expect(first.getByRole("img")).toHaveJSProperty("naturalWidth", 6);
  await expect(field(page, "Column to predict").getByRole("option")).toHaveText(["label"]);

  await page.goto(server.linkTo(await server.runToCompletion({ dataset })));
  await page.getByLabel("Drop a file to get").setInputFiles(imageZip("new.zip", ["rex.png", "tom.png"]));
  await expect(firstPredictions(page).getByRole("row")).toContainText(["file", "rex.png", "tom.png"]);
});

test("the confusion of any number of classes is shown under their whole names", async ({ page, server }) => {
  const results = region(page, "Results");
  for (const classes of [3, 30]) {
    await page.goto(server.linkTo(await trainClassifier(server, classes)));
    const names = results.getByRole("group", { name: "Confusion" }).locator("span", { hasText: "a class" });
    await expect(names).toHaveCount(2 * classes);
    const isCut = (name: Element) =>
      name.scrollWidth > name.clientWidth + 1 || name.scrollHeight > name.clientHeight + 1;
    for (const name of [names.first(), names.last()]) expect(await name.evaluate(isCut)).toBe(false);
  }
  await results.getByRole("img", { name: "Confusion matrix" }).hover({ position: { x: 7, y: 21 } });
  await expect(results).toContainText(new RegExp(`of ${longName(1)} \\(.*\\) predicted as ${longName(0)}`));

  await page.goto(server.linkTo(await trainClassifier(server, 1000)));
  await expect(results).toContainText("these stand in for the confusion matrix");
  await results.getByRole("button", { name: "Show the worst 50 pairs" }).click();
  await expect(results.getByRole("table", { name: "Commonest mistakes" }).locator("tbody tr")).toHaveCount(50);
});

test("results say what they are of: a sample, the latest weights, or a run that diverged", async ({ page, server }) => {
  const dataset = await uploadRows(server, "x,y", 600, (row) => `${Math.sin(row)},${1_000_000 + Math.sin(row)}`);
  // This rate makes every step worse than the one before, so the best step is the first.
  const worsening = { dataset, optimizer: { type: "sgd", lr: 2 }, max_steps: 4, batch_size: 128 } as const;
  const run = await server.runToCompletion({ ...worsening, validation: { dataset, every_steps: 1 } });
  await page.goto(server.linkTo(run));
  await expect(region(page, "Results")).toContainText("200 of the 600 validation rows");
  await expect(region(page, "Results").locator("circle title").nth(1)).toHaveText(/^actual 1,000,000\.\d+,/);
  const model = region(page, "Model");
  await expect(model).toContainText("The best weights are those of step 1, and have another hash");
  const saved = page.waitForEvent("download");
  await model.getByRole("button", { name: "Latest weights" }).click();
  const hash = createHash("sha256")
    .update(await readFile(await (await saved).path()))
    .digest("hex");
  await expect(model).toContainText(`SHA-256 of the latest weights${hash}`);

  await page.goto(
    server.linkTo(await server.runToCompletion({ dataset, batch_size: 16, optimizer: { type: "sgd", lr: 1e30 } })),
  );
  await expect(region(page, "Results")).toContainText("The run ended before its first validation");
  for (const name of ["Results", "Model"]) await expect(region(page, name)).toContainText("This run diverged");
});
