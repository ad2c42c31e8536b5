// Tests the page on which an admin manages tokens and reads the audit log.
import { expect, type Page } from "@playwright/test";
import type { Queue, Token } from "../../src/api/types";
import { test } from "./shell";

const secretOf = (page: Page) => page.getByRole("group", { name: "The new token’s secret" });

async function createToken(page: Page, name: string, role: string, expires = "never") {
  const form = page.getByRole("form", { name: "New token" });
  await form.getByLabel("Name").fill(name);
  await form.getByLabel("Role").selectOption(role);
  await form.getByLabel("Expires").selectOption(expires);
  await form.getByRole("button", { name: "Create a token" }).click();
}

test("a token is shown once, its link signs in, and revoking it asks first", async ({ page, server, browser }) => {
  const name = "Ada / R&D? #1 100%";
  await page.goto(server.link);
  await page.getByRole("link", { name: "Team" }).click();
  await createToken(page, name, "member", "in a week");
  const link = await secretOf(page).getByText("#token=").innerText();
  const [made] = await server.list<Token>("/tokens");
  expect(made).toMatchObject({ name, role: "member" });
  expect((Date.parse(made?.expires ?? "") - Date.now()) / 86_400_000).toBeCloseTo(7, 1);
  await createToken(page, name, "viewer");
  await expect(page.getByRole("alert")).toContainText("already");

  const member = await browser.newPage();
  await member.goto(link);
  await expect(member.getByRole("group", { name: "Signed in as" })).toHaveText(`${name}Member`);
  await expect(member.getByText("Shared with you")).toBeHidden();

  await page.reload();
  const revoke = page.getByRole("button", { name: `Revoke ${name}` });
  await revoke.click();
  await expect(secretOf(page)).toBeHidden();
  await page.getByRole("button", { name: "Cancel" }).click();
  expect(await server.list("/tokens")).toHaveLength(1);
  await revoke.click();
  await page.getByRole("button", { name: "Revoke the token" }).click();
  await expect(revoke).toBeHidden();
  await expect(member.getByRole("alert")).toContainText("your token has expired or was revoked");
  await member.close();
});

test("a worker's token comes with a command that lends a machine until it is revoked", async ({
  page,
  server,
  runInShell,
}) => {
  const lenders = async () => (await server.call<Queue>("GET", "/queue")).lent.map(({ owner }) => owner);
  await page.goto(server.linkToPage("/team"));
  await createToken(page, "lab", "worker");
  runInShell(await secretOf(page).getByText("shoal worker").innerText());
  await expect.poll(lenders).toEqual(["lab"]);
  await page.getByRole("button", { name: "Revoke lab" }).click();
  await page.getByRole("button", { name: "Revoke the token" }).click();
  await expect(secretOf(page)).toBeHidden();
  await expect.poll(lenders).toEqual([]);
});

test("the audit log shows what a request asked for", async ({ page, server }) => {
  await server.createToken("ada", "viewer");
  await page.goto(server.linkToPage("/team"));
  await expect(page.getByRole("row", { name: "create token" })).toContainText('"name":"ada"');
});

test("the audit log is paged from the newest change, and filtered by token and by run", async ({ page, server }) => {
  const { token } = await server.createToken("ada & co", "member");
  const own = await server.createRun({ workers: { provider: "shared" } }, token);
  const other = await server.createRun({ workers: { provider: "shared" } });
  for (let priority = 1; priority <= 25; priority++) await server.call("PATCH", `/runs/${other.id}`, { priority });
  await server.call("POST", `/runs/${own.id}/stop`);

  await page.goto(server.linkToPage("/team"));
  const rows = page.getByRole("table", { name: "Changes" }).locator("tbody tr");
  await expect(rows).toHaveCount(25);
  await expect(rows).toContainText([`POST /runs/${own.id}/stop`, `PATCH /runs/${other.id}`]);
  await page.getByRole("button", { name: "Older" }).click();
  await expect(rows).toHaveCount(6);
  await expect(rows.last()).toContainText("create token");
  await expect(page.getByRole("button", { name: "Older" })).toBeDisabled();

  await page.getByLabel("Filter by token").fill("ada & co");
  await page.keyboard.press("Enter");
  await expect(rows).toHaveText([/POST \/runs.*ada & co/, /POST \/datasets.*ada & co/]);
  await page.reload();
  await expect(rows).toHaveCount(2);
  await page.getByLabel("Filter by token").fill("");
  await page.getByLabel("Filter by run").fill(own.id);
  await page.keyboard.press("Enter");
  await expect(rows).toHaveText([/stop.*server/, /POST \/runs.*ada & co/]);
  await page.getByLabel("Filter by run").fill("not an id");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText("run");
});
