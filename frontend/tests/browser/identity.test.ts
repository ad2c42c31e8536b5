// Tests that an action applies to the item that was shown, and that a page never mixes two runs that had the same id.
import { expect, type Page } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { dropFile, startButton, uploadFish } from "./new-run-page";
import { runPage } from "./run-page";
import { test, type TestServer } from "./server";

const names = async (server: TestServer) => (await server.list<Run>("/runs")).map(({ name }) => name);

async function replaceRun(server: TestServer, id: string): Promise<Run> {
  await server.call("DELETE", `/runs/${id}`);
  return server.runToCompletion({ id, name: "new", optimizer: { type: "adam", lr: 0.1 } });
}

/** Fakes a hidden tab, which does not poll and so keeps showing stale data. */
const setHidden = (page: Page, value: boolean) =>
  page.evaluate((value) => void Object.defineProperty(document, "hidden", { value, configurable: true }), value);

test("Delete takes only the selected runs on show, and names each", async ({ page, server }) => {
  for (const name of ["alpha", "beta one", "beta two"]) await server.runToCompletion({ name });
  await page.goto(server.link);
  await page.getByLabel("Select alpha").check();
  await page.getByLabel("Search runs").fill("beta");
  await page.getByLabel("Select beta one").check();
  await page.getByLabel("Select beta two").check();
  await page.getByRole("button", { name: "Delete" }).click();
  const dialog = page.getByRole("dialog");
  await expect(dialog.getByRole("listitem")).toContainText(["beta two", "beta one"]);
  await expect(dialog).toContainText("are kept: alpha");
  await dialog.getByRole("button", { name: "Delete" }).click();
  await expect(page.getByText("1 selected, 1 not shown")).toBeVisible();
  await expect(page.getByRole("button", { name: "Delete" })).toBeHidden();
  expect(await names(server)).toEqual(["alpha"]);
});

test("a question names its run, and goes when its page does", async ({ page, server }) => {
  const previous = await server.createRun({ name: "previous", pause_at_step: 0 });
  const asked = await server.createRun({ name: "asked", pause_at_step: 0 });
  await page.goto(server.linkTo(previous));
  await expect(page.getByRole("heading", { name: "previous" })).toBeVisible();
  await page.goto(server.linkTo(asked));
  await expect(page.getByRole("heading", { name: "asked" })).toBeVisible();
  await runPage(page).button("Stop").click();
  await expect.soft(page.getByRole("dialog", { name: "Stop asked?" })).toContainText(asked.id);
  await page.goBack();
  await expect(page.getByRole("heading", { name: "previous" })).toBeVisible();
  await expect(page.getByRole("dialog")).toBeHidden();
  expect(await server.list("/runs")).toMatchObject([{ finished_at: null }, { finished_at: null }]);
});

test("a deletion that is confirmed late spares a new run with the same id", async ({ page, server }) => {
  await server.runToCompletion({ id: "twice", name: "old" });
  await page.goto(server.link);
  await page.getByLabel("Select old").check();
  await page.getByRole("button", { name: "Delete" }).click();
  await expect(page.getByRole("dialog")).toBeVisible();
  await replaceRun(server, "twice");
  await expect.soft(page.getByLabel("Select new")).not.toBeChecked();
  const checked = page.waitForResponse("**/runs/twice");
  await page.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
  await checked;
  await page.getByLabel("Select new").check();
  await expect(page.getByRole("button", { name: "Delete" })).toBeEnabled();
  expect(await names(server)).toEqual(["new"]);
});

test("a run's page gives no predictions of another run with its id, and says what happened", async ({
  page,
  server,
}) => {
  await page.goto(server.linkTo(await server.runToCompletion({ id: "twice", name: "old" })));
  await expect(page.getByRole("region", { name: "Results" })).toBeVisible();
  await expect(runPage(page).connection).toBeEmpty();
  await setHidden(page, true);
  const { weights_sha256 } = await replaceRun(server, "twice");
  await dropFile(page.getByText("Drop a file to get predictions"), "rows.csv", "x,y\n1,1\n");
  await expect(page.getByRole("alert")).toContainText("another run has its id");
  await expect(page.getByRole("table", { name: "First predictions" })).toBeHidden();

  await setHidden(page, false);
  await expect(page.getByRole("heading", { name: "This run was deleted" })).toBeVisible();
  await page.getByRole("button", { name: "Show the new run" }).click();
  await expect(page.getByText(weights_sha256 ?? "no hash")).toBeVisible();

  await server.call("DELETE", "/runs/twice");
  await expect(page.getByRole("heading", { name: "This run was deleted" })).toBeVisible();
});

test("Compare loads afresh a run that has taken another's id", async ({ page, server }) => {
  await server.runToCompletion({ id: "twice", name: "old" });
  await page.goto(server.linkToPage("/compare?runs=twice"));
  await expect(page.getByRole("button", { name: "Remove old" })).toBeVisible();
  await setHidden(page, true);
  const curves = page.waitForRequest("**/runs/twice/series?metric=validation.loss*");
  await replaceRun(server, "twice");
  await setHidden(page, false);
  await curves;
  await expect(page.getByRole("button", { name: "Remove new" })).toBeVisible();
});

test("an upload that was deleted elsewhere is no longer offered as ready", async ({ page, server }) => {
  await page.goto(server.linkToPage("/new"));
  await server.call("DELETE", `/datasets/${await uploadFish(page)}`);
  await expect(page.getByRole("alert")).toContainText("is no longer here");
  await expect(startButton(page)).toBeDisabled();
});
