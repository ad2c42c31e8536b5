// Tests that an action happens once, however it is clicked and even if its response is lost.
import { expect, type Locator, type Page } from "@playwright/test";
import type { Run, Worker } from "../../src/api/types";
import { field, startButton, startRun } from "./new-run-page";
import { runPage } from "./run-page";
import { test } from "./server";

/** Double-clicks as a person does, so that the page has time to change between the two clicks. */
async function doubleClick(button: Locator, between: () => Promise<void>): Promise<void> {
  const { mouse } = button.page();
  await button.click();
  await between();
  await mouse.down({ clickCount: 2 });
  await mouse.up({ clickCount: 2 });
}

/** Records the requests that change something, as "METHOD /last/segments". */
function watchChanges(page: Page): string[] {
  const changes: string[] = [];
  page.on("request", (request) => {
    const route = new URL(request.url()).pathname.split("/").slice(5).join("/");
    if (request.method() !== "GET") changes.push(`${request.method()} ${route}`);
  });
  return changes;
}

/** Lets the server receive the next POST to this route, and drops its response. */
async function dropNextResponse(page: Page, route: string): Promise<void> {
  let lost = false;
  await page.route(`**/api/v1${route}`, async (intercepted) => {
    if (lost || intercepted.request().method() !== "POST") return intercepted.continue();
    lost = true;
    await intercepted.fetch();
    await intercepted.abort("connectionreset");
  });
}

test("a double click on Kill or Drain ends one worker, whose row stays under the pointer", async ({ page, server }) => {
  const view = runPage(page);
  const changes = watchChanges(page);
  await page.goto(server.linkTo(await server.createRun({ workers: { count: 4 } })));
  await expect(view.worker(4)).toContainText("active");
  await view.expectGrowth();
  const rows = page.getByRole("table", { name: "Workers" }).getByRole("rowheader");

  await doubleClick(view.button("Kill worker 1"), () => expect(view.button("Kill worker 1")).toBeHidden());
  await expect(rows).toHaveText(["Worker 1", "Worker 2", "Worker 3", "Worker 4"]);
  await page.mouse.move(0, 0);
  await expect(rows).toHaveText(["Worker 2", "Worker 3", "Worker 4", "Worker 1"]);
  await doubleClick(view.button("Drain worker 2"), () => expect(view.worker(2)).toContainText("removed"));
  await view.expectGrowth();
  expect(changes).toEqual(["DELETE workers/1", "DELETE workers/2"]);
});

test("a double click or a held key on Pause only pauses, and on Add worker adds one", async ({ page, server }) => {
  const view = runPage(page);
  const changes = watchChanges(page);
  await page.goto(server.linkTo(await server.createRun()));
  await view.expectGrowth();
  await doubleClick(view.button("Pause"), () => expect(view.button("Resume")).toBeEnabled());
  await doubleClick(view.button("Add worker"), () => expect(view.worker(3)).toContainText("active"));
  expect(changes).toEqual(["POST pause", "POST workers"]);

  await view.button("Resume").focus();
  await page.keyboard.down("Enter");
  await expect(view.button("Pause")).toBeEnabled();
  await page.keyboard.down("Enter");
  await page.keyboard.up("Enter");
  await view.expectGrowth();
  expect(changes.slice(2)).toEqual(["POST resume"]);
});

test("Start, pressed again after its answer was lost, opens the run that it made", async ({ page, server }) => {
  await page.goto(server.linkToPage(`/new?dataset=${await server.uploadPoints()}`));
  await field(page, "Epochs").fill("1");
  await dropNextResponse(page, "/runs");
  await startButton(page).click();
  await expect(page.getByRole("alert")).toContainText("did not answer");
  const { id } = await startRun(page, server);
  expect(await server.list<Run>("/runs")).toMatchObject([{ id }]);
});

test("Start with other settings after a lost answer names the first run, and makes no second unasked", async ({
  page,
  server,
}) => {
  await page.goto(server.linkToPage(`/new?dataset=${await server.uploadPoints()}`));
  await field(page, "Name").fill("first");
  await dropNextResponse(page, "/runs");
  await startButton(page).click();
  await expect(page.getByRole("alert")).toContainText("did not answer");
  await field(page, "Name").fill("second");
  await startButton(page).click();
  await expect(page.getByRole("alert").getByRole("link")).toHaveText("first");
  expect(await server.list("/runs")).toHaveLength(1);
  expect(await startRun(page, server)).toMatchObject({ name: "second" });
});

test("Run again and Add worker, pressed again after a lost answer, act once", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun();
  await page.goto(server.linkTo(run));
  await expect(view.worker(2)).toContainText("active");
  async function pressTwice(button: string, route: string) {
    await dropNextResponse(page, route);
    await view.button(button).click();
    await expect(page.getByRole("alert")).toContainText("did not answer");
    await view.button(button).click();
  }
  await pressTwice("Add worker", "/runs/*/workers");
  await expect(page.getByRole("alert")).toContainText("did add worker 3");
  expect(await server.list<Worker>(`/runs/${run.id}/workers`)).toHaveLength(3);

  await pressTwice("Run again", "/runs");
  await expect(page).not.toHaveURL(new RegExp(run.id));
  expect(await server.list("/runs")).toHaveLength(2);
});
