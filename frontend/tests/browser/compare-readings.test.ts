// Tests what Compare says about its runs: the values under the pointer, the winner, and a sweep.
import { expect, type Page } from "@playwright/test";
import * as format from "../../src/format";
import { test } from "./server";

const card = (page: Page, name: string) => page.getByRole("region", { name, exact: true });

test("readings name their steps, namesakes differ, and a run that saw its validation rows cannot win", async ({
  page,
  server,
}) => {
  const dataset = await server.uploadPoints();
  const validation = { fraction: 0.25, every_steps: 100 };
  const spec = { name: "twin", dataset, batch_size: 8, epochs: 100, max_steps: 300, validation };
  const blunt = await server.runToCompletion({ ...spec, optimizer: { type: "adam", lr: 1e-9 } });
  const sharp = await server.runToCompletion({ ...spec, optimizer: { type: "adam", lr: 0.1 } });
  await page.goto(server.linkToPage(`/compare?runs=${blunt.id},${sharp.id}`));
  await expect(card(page, "Verdict")).toContainText(`twin · ${sharp.id} has the best accuracy`);
  const headers = card(page, "Results").getByRole("columnheader");
  await expect(headers).toHaveText(["Item", `twin ${blunt.id}`, `twin ${sharp.id}Best`]);
  await expect(card(page, "Results")).toContainText("best validation");
  const losses = card(page, "Training loss").getByRole("definition");
  await expect(losses).toHaveText([blunt, sharp].map(({ loss }) => `${format.decimal(loss)} step 300`));

  const chart = card(page, "Validation loss");
  const readings = chart.getByRole("definition");
  await expect(readings).toHaveText([/step 300$/, /step 300$/]);
  const box = await chart.boundingBox();
  const plot = chart.locator(".u-over");
  const width = (await plot.boundingBox())?.width ?? 0;
  await plot.hover({ position: { x: width * 0.01, y: 50 } });
  await expect(readings, "nothing was validated this early").toHaveText(["–", "–"]);
  await plot.hover({ position: { x: width * 0.34, y: 50 } });
  await expect(readings).toHaveText([/ step 100$/, / step 100$/]);
  await expect(losses.first()).toHaveText(/mean of steps \d+–10\d$/);
  expect(await chart.boundingBox()).toEqual(box);

  await page.setViewportSize({ width: 390, height: 900 });
  await headers.last().scrollIntoViewIfNeeded();
  const table = card(page, "Results").getByRole("group");
  expect(await table.evaluate((element) => element.scrollWidth - element.clientWidth)).toBe(0);

  const copy = await server.uploadPoints();
  const leaky = await server.runToCompletion({ name: "leaky", dataset, validation: { dataset: copy } });
  await page.goto(server.linkToPage(`/compare?runs=${blunt.id},${leaky.id}`));
  await expect(card(page, "Verdict")).toContainText("it trained on, and so not comparable: leaky.");
  await expect(card(page, "Verdict")).not.toContainText("has the best");
});

test("a sweep plots more runs than the overlay takes, against any setting", async ({ page, server }) => {
  const dataset = await server.uploadPoints();
  const ids: string[] = [];
  for (let power = -9; power < 0; power++) {
    const optimizer = { type: "adam", lr: Number(`1e${power}`) } as const;
    ids.push((await server.runToCompletion({ name: `lr ${power}`, dataset, optimizer, seed: -power % 2 })).id);
  }
  await page.goto(server.linkToPage(`/compare?runs=${ids.join(",")}`));
  const dots = page.getByRole("group", { name: "validation.accuracy against spec.optimizer.lr" }).getByRole("link");
  await expect(dots).toHaveCount(9);
  await expect(dots.last()).toHaveAccessibleName(/^lr -1 \(best\): .* at step \d+, with spec.optimizer.lr 0.1$/);
  await expect(page.getByRole("button", { name: "Remove lr -1" })).toBeHidden();
  await page.getByRole("button", { name: "Show the best 8" }).click();
  await expect(page.locator(".chip").first()).toHaveText("lr -1Best");

  await card(page, "Sweep").getByLabel("Score").selectOption("validation.loss");
  await card(page, "Sweep").getByLabel("Setting").selectOption("spec.seed");
  await page.reload();
  await expect(page.getByRole("group", { name: "validation.loss against spec.seed, for 9 runs" })).toBeVisible();
});

test("a script's metric can be charted, and stays in the link", async ({ page, server }) => {
  await server.restore("0005");
  await page.goto(server.linkToPage("/compare?runs=loop,script"));
  await page.getByText("Charts", { exact: true }).click();
  await page.getByRole("checkbox", { name: "grad_norm" }).check();
  await page.reload();
  await expect(card(page, "grad_norm").getByRole("definition")).toHaveText([/\d step 35$/, "–"]);
});
