// Tests creating, using and revoking share links.
import { expect, type Page } from "@playwright/test";
import type { NewShare, Share } from "../../src/api/types";
import { runPage } from "./run-page";
import { openTab, test as base } from "./server";

/** `visitor` is another person's browser, with storage of its own. */
const test = base.extend<{ visitor: Page }>({
  visitor: async ({ browser }, provide) => {
    const context = await browser.newContext();
    await provide(await context.newPage());
    await context.close();
  },
});

const ENDED = { name: "This link has expired or was revoked" };

async function createLink(page: Page, lifetime = "a week"): Promise<string> {
  await page.getByRole("button", { name: "Share" }).click();
  await page.getByLabel("Expires after").selectOption(lifetime);
  await page.getByRole("button", { name: "Create a link" }).click();
  return page.getByRole("dialog").getByText("token=").innerText();
}

test("a share link opens one run's view, with no controls, no other page and no failed request", async ({
  page,
  visitor,
  server,
}) => {
  const secret = await server.runToCompletion({ name: "secret" });
  const run = await server.createRun({ name: "shared" });
  await page.goto(server.linkToPage(`/runs/${run.id}?log=1`));
  const link = await createLink(page);
  expect(link).toContain("token=share.");

  const failed: string[] = [];
  visitor.on("response", (response) => response.ok() || failed.push(response.url()));
  visitor.on("pageerror", (error) => failed.push(error.message));
  await visitor.goto(link);
  await expect(visitor).toHaveURL(`${server.origin}/#/runs/${run.id}?log=1`);
  await visitor.reload();
  const view = runPage(visitor);
  await view.expectGrowth();
  await expect(visitor.getByText("Shared with you until")).toBeVisible();
  await expect(visitor.getByRole("link")).toHaveCount(0);
  await expect(visitor.getByRole("button", { name: /Pause|Stop|Share|again|Add|Kill|command/ })).toHaveCount(0);
  await Promise.all([visitor.waitForEvent("download"), view.button("Download the model").click()]);
  await view.worker(1).getByRole("button").click();
  await expect(visitor.getByRole("dialog").getByText("Loading…")).toHaveCount(0);

  for (const path of [
    "/",
    "/datasets",
    "/new",
    "/queue",
    "/team",
    `/runs/${secret.id}`,
    `/compare?runs=${secret.id}`,
  ]) {
    await visitor.goto(`${server.origin}/#${path}`);
    await visitor.getByRole("link", { name: "Back to that run" }).click();
    await expect(visitor.getByRole("heading", { name: "shared", exact: true })).toBeVisible();
  }
  expect(failed).toEqual([]);
});

test("links are listed with their expiry, and one that is revoked ends for those who watch", async ({
  page,
  visitor,
  server,
}) => {
  const run = await server.createRun();
  const other = await server.call<NewShare>("POST", `/runs/${run.id}/shares`);
  await page.goto(server.linkTo(run));
  await visitor.goto(await createLink(page, "an hour"));
  await expect(runPage(visitor).connection).toHaveText("Live");
  const made = (await server.list<Share>(`/runs/${run.id}/shares`)).find(({ id }) => id !== other.id);
  if (!made) throw new Error("the server lists no new link");
  expect((Date.parse(made.expires) - Date.parse(made.created_at)) / 3_600_000).toBeCloseTo(1, 1);

  await page.reload();
  await page.getByRole("button", { name: "Share" }).click();
  const links = page.getByRole("list", { name: "Links" }).getByRole("listitem");
  await expect(links).toContainText(["expires", "expires"]);
  await expect(page.getByText("token=")).toBeHidden();
  await page.getByRole("button", { name: `Revoke link ${made.id}` }).click();
  await page.getByRole("button", { name: "Revoke the link" }).click();
  await expect(links).toHaveText([new RegExp(`Link ${other.id}`)]);
  await expect(visitor.getByRole("heading", ENDED)).toBeVisible();
  await visitor.reload();
  await expect(visitor.getByRole("heading", ENDED)).toBeVisible();
});

test("a link to an ended run says that it has expired, and leads to the sign-in", async ({ page, server }) => {
  const run = await server.runToCompletion();
  const expires = new Date(Date.now() + 4_000).toISOString();
  const { url } = await server.call<NewShare>("POST", `/runs/${run.id}/shares`, { expires });
  await page.goto(url);
  await expect(page.getByRole("heading", ENDED)).toBeVisible();
  await page.getByRole("button", { name: "Sign in" }).click();
  await expect(page.getByLabel("Token")).toBeVisible();
});

test("one's own share link takes no control away, and only a run has a Share button", async ({ page, server }) => {
  const run = await server.runToCompletion();
  await page.goto(server.link);
  await expect(page.getByRole("link", { name: "New run" })).toBeVisible();
  await expect(page.getByRole("button", { name: "Share" })).toBeHidden();
  await page.goto(server.linkTo(run));
  const tab = await openTab(page, await createLink(page));
  await expect(tab.getByRole("alert")).toContainText("you keep your own access");
  await expect(runPage(tab).button("Run again")).toBeVisible();
  await page.reload();
  await expect(runPage(page).button("Run again")).toBeVisible();
});
