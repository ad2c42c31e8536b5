// The token: where it comes from, and where it must not stay.
import { expect } from "@playwright/test";
import { runPage } from "./run-page";
import { test, TOKEN } from "./server";

test("the token leaves the address bar, and lasts until the person signs out", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun();
  await page.goto(server.linkTo(run));
  await expect(page).toHaveURL(`${server.origin}/#/runs/${run.id}`);
  await page.reload();
  await expect(view.connection).toHaveText("Live");

  await view.button("Sign out").click();
  await expect(page.getByLabel("Token")).toBeVisible();
  await page.reload();
  await expect(page.getByLabel("Token")).toBeVisible();
});

test("a wrong token is asked for again, and the right one opens the page that was wanted", async ({ page, server }) => {
  const run = await server.createRun({ name: "wanted" });
  await page.goto(`${server.origin}/#/runs/${run.id}?token=wrong`);
  await expect(page.getByRole("alert")).toHaveText("The server did not accept that token.");
  await page.getByLabel("Token").fill(TOKEN);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { name: "wanted" })).toBeVisible();
  await expect(runPage(page).connection).toHaveText("Live");
});

test("a shared link opens the same view, with nothing that would change it", async ({ page, server }) => {
  await server.finishRun({ name: "shared" });
  await page.goto(server.linkToPage("/?sort=score"));
  await page.getByRole("button", { name: "Share" }).click();
  const link = await page.getByRole("dialog").getByText("token=").innerText();
  expect(link).not.toContain(encodeURIComponent(TOKEN));

  await page.goto("about:blank");
  await page.goto(link);
  await expect(page).toHaveURL(`${server.origin}/#/?sort=score`);
  await expect(page.getByText("Read-only")).toBeVisible();
  await page.getByLabel("Select shared").check();
  await expect(page.getByRole("link", { name: "Compare" })).toBeVisible();
  const controls = page.locator("a, button").filter({ hasText: /^(New run|Clone|Delete|Share|Train|Upload a file)$/ });
  await expect(controls).toHaveCount(0);
  await page.getByRole("link", { name: "Data sets" }).click();
  await expect(page.getByText("points.csv")).toBeVisible();
  await expect(controls).toHaveCount(0);
  await page.goto(`${server.origin}/#/new`);
  await expect(page.getByRole("heading", { name: "This link is read-only" })).toBeVisible();
});
