// Tests watching a run's parameter servers, ending them, and starting them by hand.
import { expect } from "@playwright/test";
import { runPage } from "./run-page";
import { test } from "./shell";

test("the embedded server holds the whole vector, its traffic grows, and it has no buttons", async ({
  page,
  server,
}) => {
  const embedded = runPage(page).paramServer(0);
  await page.goto(server.linkTo(await server.createRun()));
  await expect(embedded).toContainText(/active.*embedded pid \d+/);
  await expect(embedded.getByRole("img")).toHaveAccessibleName("Parameters 0–41 of 42");
  await expect(embedded.getByRole("button")).toHaveCount(0);
  const traffic = embedded.getByRole("cell", { name: / out / });
  await expect(traffic).not.toHaveText((await traffic.textContent()) ?? "");
});

test("a stopped server and a killed one say why they ended, and others take their slices", async ({ page, server }) => {
  const view = runPage(page);
  const slice = (id: number) => view.paramServer(id).getByRole("img");
  await page.goto(server.linkTo(await server.createRun({ param_servers: { count: 3 } })));
  await view.expectGrowth();
  await expect(view.paramServer(1)).toContainText(/active.*process pid \d+/);
  await expect(view.paramServer(3)).toContainText("more servers than blocks");

  await view.button("Stop parameter server 1").click();
  await expect(view.paramServer(1)).toContainText("removed");
  await expect(view.paramServers).toContainText("it was stopped on request");
  await expect(view.paramServer(1).getByRole("button")).toHaveCount(0);
  await expect(view.paramServer(4)).toContainText("active");
  await expect(slice(4)).toHaveAccessibleName("Parameters 0–23 of 42");

  await view.button("Kill parameter server 2").click();
  await expect(view.paramServers).toContainText("it was killed on request");
  await expect(slice(5)).toHaveAccessibleName("Parameters 24–41 of 42");
  await view.expectGrowth();

  await view.button("Stop").click();
  await view.button("Stop the run").click();
  await expect(view.paramServer(5)).toContainText("removed");
  await page.reload();
  await expect(slice(5)).toHaveAccessibleName("Parameters 24–41 of 42");
});

test("the command that starts a manual server is shown while one is missing, and works", async ({
  page,
  server,
  runInShell,
}) => {
  const view = runPage(page);
  const command = view.paramServers.getByText("shoal param-server");
  await page.goto(server.linkTo(await server.createRun({ param_servers: { count: 2, provider: "manual" } })));
  await expect(view.paramServers).toContainText("Start 2 more of 2");
  runInShell(await command.innerText());
  await expect(view.paramServers).toContainText("Start 1 more of 2");
  await expect(view.paramServer(1).getByRole("img")).toHaveAccessibleName("Parameters 0–23 of 42");
  runInShell(await command.innerText());
  await expect(command).toBeHidden();
  await view.expectGrowth();

  await view.button("Stop parameter server 2").click();
  await expect(view.paramServers).toContainText("Start 1 more of 2");
});
