// Tests the queue's page, with real workers that are lent to the server.
import { expect, type Page } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { runPage } from "./run-page";
import { test } from "./shell";

function queuePage(page: Page) {
  const rows = (table: string) => page.getByRole("table", { name: table }).locator("tbody tr");
  return {
    runs: rows("Runs in the queue"),
    lent: rows("Lent workers"),
    pool: (name: string) => page.getByRole("group", { name }),
    slots: (name: string) => page.getByRole("group", { name }).getByRole("list", { name: "Slots" }).locator("li"),
    async setPriority(run: string, priority: number) {
      await page.getByLabel(`Priority of ${run}`).fill(String(priority));
      await page.keyboard.press("Enter");
    },
  };
}

test("the page's command lends machines, and their slots move to the run with the higher priority", async ({
  page,
  server,
  runInShell,
}) => {
  const view = queuePage(page);
  await page.goto(server.link);
  await page.getByRole("link", { name: "Queue" }).click();
  const command = await page.getByText("shoal worker --join").innerText();
  const { token } = await server.createToken("lab", "worker");
  runInShell(command.replace("WORKER_TOKEN", token));
  runInShell(command.replace("WORKER_TOKEN", token));
  const slots = view.slots("Lent CPU workers");
  await expect(slots).toHaveText(["free", "free"]);
  await expect(view.lent).toContainText([/idle.*lab/, /idle.*lab/]);

  const workers = { provider: "shared", count: 2, min: 2 };
  await server.createRun({ name: "first", workers });
  await expect(slots).toHaveText(["first", "first"]);
  const second = await server.createRun({ name: "second", workers });
  await expect(view.runs).toContainText([/first.*running/, /second.*waiting/]);
  const { runs } = await server.call<{ runs: { reason: string | null }[] }>("GET", "/queue");
  await expect(view.runs.last()).toContainText(runs[1]?.reason?.replaceAll("`", "") ?? "a reason");

  await view.setPriority("second", 3);
  await expect(view.runs).toContainText([/second.*running/, /first.*waiting/]);
  await expect(slots).toHaveText(["second", "second"]);
  await expect(view.lent).toContainText(["second", "second"]);
  await slots.first().getByRole("link").click();
  await expect(page).toHaveURL(`${server.origin}/#/runs/${second.id}`);
  await expect(page.getByLabel("Priority", { exact: true })).toHaveValue("3");
});

test("the server's threads are a grid in each run's colour, and its memory is a bar", async ({ page, server }) => {
  await server.configure("[limits]\nthreads = 4");
  const view = queuePage(page);
  await server.createRun({ name: "wide", workers: { provider: "thread", count: 2, threads: 1 } });
  await server.createRun({ name: "narrow", workers: { provider: "thread", count: 1, threads: 1 } });
  await page.goto(server.linkToPage("/queue"));
  const slots = view.slots("The server’s threads");
  await expect(slots).toHaveText(["wide", "wide", "narrow", "free"]);
  const colours = await slots.locator("a").evaluateAll((all) => all.map((slot) => getComputedStyle(slot).borderColor));
  expect(colours.map((colour) => colour === colours[0])).toEqual([true, true, false]);
  await expect(view.pool("The server’s memory").getByRole("listitem")).toHaveText([/wide .*B/, /narrow .*B/]);
});

test("a member sets the priority of their own runs only, and not above 0", async ({ page, server }) => {
  const view = queuePage(page);
  const { token } = await server.createToken("ada", "member");
  const own = await server.createRun({ name: "mine", workers: { provider: "shared" } }, token);
  await server.createRun({ name: "theirs", workers: { provider: "shared" } });
  await page.goto(server.linkToPage("/queue", token));
  await expect(view.runs).toContainText([/mine.*by ada/, /theirs.*by server/]);
  await expect(page.getByLabel("Priority of")).toHaveCount(1);

  await view.setPriority("mine", 1);
  await expect(page.locator("input:out-of-range")).toBeFocused();
  await view.setPriority("mine", -2);
  await expect(view.runs).toContainText(["theirs", "mine"]);
  expect((await server.call<Run>("GET", `/runs/${own.id}`)).priority).toBe(-2);
});

test("a run that has waited too long is shown as stalled, and leads to the queue", async ({ page, server }) => {
  await server.configure('[timeouts]\nstalled = "1s"');
  await server.createRun({ name: "stuck", workers: { provider: "shared" } });
  await page.goto(server.link);
  await expect(page.getByRole("row", { name: "stuck" })).toContainText("stalled");
  await page.getByRole("link", { name: "stuck" }).click();
  await expect(runPage(page).state).toHaveText("waiting");
  await page.getByRole("alert").getByRole("link", { name: "See the queue" }).click();
  await expect(queuePage(page).runs).toContainText(["stuck"]);
});
