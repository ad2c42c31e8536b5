// Tests that each role sees the controls that it may use, and no others.
import { expect, type Page } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { field, startRun, uploadFish } from "./new-run-page";
import { runPage } from "./run-page";
import { test } from "./server";

const OWNER_CONTROLS = /Pause|Checkpoint|Stop|Share|Set |Add worker|Drain|Kill|pace|Show the command/;

function recordRefusals(page: Page): string[] {
  const refused: string[] = [];
  page.on("response", (response) => response.status() === 403 && refused.push(response.url()));
  return refused;
}

test("a member watches and copies another's run, and has no control over it", async ({ page, server }) => {
  const refused = recordRefusals(page);
  const view = runPage(page);
  const { token } = await server.createToken("ada", "member");
  const run = await server.createRun({ priority: 5, param_servers: { count: 1 } });
  await page.goto(server.linkToPage(`/runs/${run.id}`, token));
  await expect(view.worker(2)).toContainText("active");
  await expect(page.getByText("Owned by server")).toBeVisible();
  await expect(page.getByText("Priority 5")).toBeVisible();
  await expect(page.getByRole("button", { name: OWNER_CONTROLS })).toHaveCount(0);
  await expect(page.getByRole("region", { name: "Use it" }).locator("input[type=file]")).toBeAttached();

  await page.getByRole("link", { name: "Clone" }).click();
  await expect(field(page, "Priority")).toHaveValue("");
  await page.goBack();
  await view.button("Run again").click();
  await expect(page.getByText("Owned by ada")).toBeVisible();
  await expect(field(page, "Priority")).toHaveValue("0");
  await expect(view.button("Kill worker 1")).toBeVisible();
  await view.button("Stop").click();
  await view.button("Stop the run").click();
  await expect(page.getByText("Stopped by ada", { exact: true })).toBeVisible();

  await expect(page.getByRole("link", { name: "Team" })).toBeHidden();
  await page.goto(`${server.origin}/#/team`);
  await expect(page.getByRole("heading", { name: "This page is for admins" })).toBeVisible();
  expect(refused).toEqual([]);
});

test("a member deletes only their own runs and data sets", async ({ page, server }) => {
  const refused = recordRefusals(page);
  const { token } = await server.createToken("ada", "member");
  const theirs = await server.runToCompletion({ name: "theirs" });
  const own = await server.createRun({ name: "mine", epochs: 1 }, token);
  await server.call("GET", `/runs/${own.id}?wait=60`);
  await page.goto(server.linkToPage("/", token));
  await page.getByLabel("Select theirs").check();
  await expect(page.getByRole("link", { name: "Clone" })).toBeVisible();
  await expect(page.getByRole("button", { name: "Delete" })).toBeHidden();
  await page.getByLabel("Select mine").check();
  await page.getByRole("button", { name: "Delete" }).click();
  await expect(page.getByRole("dialog")).toContainText("belong to others are kept: theirs");
  await page.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
  await expect(page.getByLabel("Select mine")).toBeHidden();
  expect((await server.list<Run>("/runs")).map(({ id }) => id)).toEqual([theirs.id]);

  await page.getByRole("link", { name: "Data sets" }).click();
  await expect(page.getByRole("link", { name: "Train on" })).toHaveCount(2);
  await expect(page.getByRole("row", { name: "by ada" }).getByRole("button", { name: "Delete" })).toBeVisible();
  await expect(page.getByRole("row", { name: "by server" }).getByRole("button")).toHaveCount(0);
  expect(refused).toEqual([]);
});

test("the form's priority is refused beside its field if only an admin may set it", async ({ page, server }) => {
  const { token } = await server.createToken("ada", "member");
  await page.goto(server.linkToPage("/new", token));
  await uploadFish(page);
  await field(page, "Priority").fill("2");
  await page.keyboard.press("Enter");
  await expect(page.getByRole("alert")).toContainText("admin");
  await expect(field(page, "Priority")).toHaveAttribute("aria-invalid", "true");
});

test("a member starts a run of their own with a lower priority", async ({ page, server }) => {
  const { token } = await server.createToken("ada", "member");
  await page.goto(server.linkToPage("/new", token));
  await uploadFish(page);
  await field(page, "Priority").fill("-2");
  expect(await startRun(page, server)).toMatchObject({ owner: "ada", priority: -2 });
});

test("an admin changes a member's priority, and the list shows the run as it is now", async ({ page, server }) => {
  const { token } = await server.createToken("ada", "member");
  const admin = await server.createToken("root", "admin");
  const run = await server.createRun({ name: "old", tags: ["stale"] }, token);
  await server.createRun({ name: "other", workers: { provider: "shared" } });
  await page.goto(server.linkToPage(`/runs/${run.id}`, admin.token));
  await expect(page.getByRole("group", { name: "Signed in as" })).toHaveText("rootAdmin");
  await field(page, "Priority").fill("7");
  await page.getByRole("button", { name: "Set priority" }).click();
  await expect(page.getByText("Priority 7")).toBeVisible();
  await server.call("PATCH", `/runs/${run.id}`, { name: "renamed", tags: ["fresh"] });
  await page.getByRole("link", { name: "Runs", exact: true }).click();
  await page.getByLabel("Search runs").fill("ada fresh");
  await expect(page.getByRole("rowheader")).toHaveText([/^renamed.*by adapriority 7fresh$/]);
});

test("a viewer sees the queue with no controls", async ({ page, server }) => {
  const { token } = await server.createToken("eve", "viewer");
  await server.createRun({ name: "seen", workers: { provider: "shared" } });
  await page.goto(server.linkToPage("/queue", token));
  await expect(page.getByRole("group", { name: "Signed in as" })).toHaveText("eveRead-only");
  await expect(page.getByRole("row", { name: "seen" })).toBeVisible();
  await expect(page.getByLabel("Priority of")).toHaveCount(0);
  await expect(page.getByRole("link", { name: "Team" })).toHaveCount(0);
});
