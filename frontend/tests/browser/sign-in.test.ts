// Tests where the token comes from, and where it must not stay.
import { expect } from "@playwright/test";
import { runPage } from "./run-page";
import { openTab, test, TOKEN } from "./server";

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
  const refused = page.waitForResponse("**/session");
  await page.getByLabel("Token").fill("wrong again");
  await page.getByRole("button", { name: "Sign in" }).click();
  await refused;
  await expect(page.getByLabel("Token")).toBeFocused();
  await page.getByLabel("Token").fill(TOKEN);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { name: "wanted" })).toBeVisible();
  await expect(runPage(page).connection).toHaveText("Live");
});

test("a link that is pasted in place of the token signs in, and opens its page", async ({ page, server }) => {
  await page.goto(server.origin);
  await page.getByLabel("Token").fill(`${server.origin}/`);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText("has no token");
  await page.getByLabel("Token").fill(server.link);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { name: "No runs yet" })).toBeVisible();

  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByLabel("Token").fill(` Open ${server.linkToPage("/datasets")} `);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("heading", { name: "Data sets" })).toBeVisible();
});

test("signing out in one tab signs out the others, and withdraws their questions", async ({ page, server }) => {
  await server.runToCompletion({ name: "kept" });
  await page.goto(server.link);
  await page.getByLabel("Select kept").check();
  await page.getByRole("button", { name: "Delete" }).click();
  await expect(page.getByRole("dialog")).toBeVisible();

  const other = await openTab(page, server.origin);
  await other.getByRole("button", { name: "Sign out" }).click();
  await expect(page.getByLabel("Token")).toBeVisible();
  await expect(page.getByRole("dialog")).toBeHidden();

  await other.getByLabel("Token").fill(TOKEN);
  await other.keyboard.press("Enter");
  await expect(page.getByRole("link", { name: "kept" })).toBeVisible();
});

test("a tab that has not heard of a sign-out sends nothing more", async ({ page, server }) => {
  const run = await server.runToCompletion();
  await page.goto(server.linkTo(run));
  await expect(runPage(page).button("Run again")).toBeVisible();
  // A tab gets no event for its own change to the storage, so it behaves like one that was suspended.
  await runPage(page)
    .button("Run again")
    .evaluate((button: HTMLElement) => {
      localStorage.clear();
      button.click();
    });
  await expect(page.getByLabel("Token")).toBeVisible();
  expect(await server.list("/runs")).toHaveLength(1);
});

test("a link with a wrong token, or one that allows less, leaves a sign-in as it is", async ({ page, server }) => {
  const { read_token } = await server.call<{ read_token: string }>("GET", "/session");
  const newRun = page.getByRole("link", { name: "New run" });
  await page.goto(server.link);
  await expect(newRun).toBeVisible();
  for (const [token, notice] of [
    ["wrong", "did not accept"],
    ["line\nbreak", "did not accept"],
    ["share.wrong", "expired or was revoked"],
    [read_token, "you keep your own access"],
  ] as const) {
    await page.goto("about:blank");
    await page.goto(`${server.origin}/#token=${encodeURIComponent(token)}`);
    await expect(page.getByRole("alert")).toContainText(notice);
    await expect(newRun).toBeVisible();
    await page.reload();
    await expect(newRun).toBeVisible();
  }
});

test("the read-only token opens every page, with nothing that would change it", async ({ page, server }) => {
  await server.runToCompletion({ name: "shared" });
  const { read_token } = await server.call<{ read_token: string }>("GET", "/session");
  await page.goto(`${server.origin}/#/?sort=score&token=${encodeURIComponent(read_token)}`);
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

test("a worker's token is told apart from a wrong one", async ({ page, server }) => {
  const { token } = await server.createToken("lab", "worker");
  await page.goto(server.origin);
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText("That token is for a worker");
});

test("a member's link replaces a viewer's sign-in, and not an admin's", async ({ page, server }) => {
  const viewer = await server.createToken("eve", "viewer");
  const member = await server.createToken("ada", "member");
  const signedIn = page.getByRole("group", { name: "Signed in as" });
  for (const [link, name] of [
    [viewer.url, "eve"],
    [member.url, "ada"],
    [server.link, "server"],
  ] as const) {
    await page.goto(link);
    await expect(signedIn).toContainText(name);
  }
  await page.goto(member.url);
  await expect(page.getByRole("alert")).toContainText("Sign out first");
  await expect(signedIn).toContainText("server");
});

test("a revoked token's page goes to the sign-in as soon as its stream closes", async ({ page, server }) => {
  const { token } = await server.createToken("ada", "member");
  const run = await server.createRun();
  await page.goto(server.linkToPage(`/runs/${run.id}`, token));
  await expect(runPage(page).connection).toHaveText("Live");
  // Requests are held back, so that no 401 can bring the news.
  await page.route("**/api/v1/**", () => undefined);
  await server.call("DELETE", "/tokens/ada");
  await expect(page.getByRole("alert")).toContainText("your token has expired or was revoked");
  await expect(page.getByLabel("Token")).toBeVisible();
});

test("a token that ended while the page was closed is explained when it opens", async ({ page, server }) => {
  const { url } = await server.createToken("ada", "member");
  await page.goto(url);
  await expect(page.getByRole("link", { name: "New run" })).toBeVisible();
  await page.goto("about:blank");
  await server.call("DELETE", "/tokens/ada");
  await page.goto(server.origin);
  await expect(page.getByRole("alert")).toContainText("your token has expired or was revoked");
});
