// Tests what every page must do: be accessible, fit a phone, work in both themes, and show HTML in names as text.
import { AxeBuilder } from "@axe-core/playwright";
import { expect, type Page } from "@playwright/test";
import type { Dataset } from "../../src/api/types";
import { test } from "./shell";

const html = (word: string) => `<img src=x class=injected>${word}`;

async function inspect(page: Page, name: string) {
  const { violations } = await new AxeBuilder({ page })
    .setLegacyMode()
    .options({ resultTypes: ["violations"] })
    .analyze();
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  const faults = serious.flatMap(({ id, nodes }) =>
    nodes.map((node) => `${id}: ${node.html} ${node.failureSummary ?? ""}`),
  );
  expect.soft(faults, `axe on ${name}`).toEqual([]);
  expect
    .soft(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth), `the overflow of ${name}`)
    .toBeLessThanOrEqual(0);
  await expect(page.locator(".injected")).toHaveCount(0);
}

for (const [colorScheme, width] of [
  ["light", 1440],
  ["dark", 390],
] as const) {
  test(`every page passes axe and keeps HTML as text, in the ${colorScheme} theme at ${width} pixels`, async ({
    page,
    server,
    runInShell,
  }) => {
    await server.configure("[limits]\nthreads = 24");
    await page.emulateMedia({ colorScheme, reducedMotion: "reduce" });
    await page.setViewportSize({ width, height: 900 });
    const rows = Array.from({ length: 64 }, (_, row) => `${row},${Math.sin(row)},${html(`class${row % 2}`)}`);
    const form = new FormData();
    form.set("file", new Blob([[`id,${html("column")},${html("target")}`, ...rows].join("\n")]), `${html("file")}.csv`);
    const { id: dataset } = await server.call<Dataset>("POST", "/datasets", form);
    const done = await server.runToCompletion({ dataset, name: html("run"), tags: [html("tag")] });
    const live = await server.createRun({
      name: "long".repeat(50),
      tags: ["tag".repeat(60)],
      param_servers: { count: 1 },
      pause_at_step: 20,
    });
    const owner = await server.createToken(html("owner"), "member");
    const lender = await server.createToken("lender".repeat(10), "worker");
    runInShell(`SHOAL_TOKEN=${lender.token} shoal worker --join ${server.origin}`);
    const workers = { provider: "shared", count: 2 };
    await server.createRun({ name: html("queued"), workers, max_steps_per_second: 1 }, owner.token);

    await page.goto(server.origin);
    await expect(page.getByLabel("Token")).toBeVisible();
    await inspect(page, "the sign-in page");
    const pages = {
      "/": html("tag"),
      "/datasets": html("file"),
      "/queue": "as worker",
      "/team": "POST /tokens",
      "/hardware": "GPU 0",
      "/new": "Drop a file here",
      [`/new?clone=${done.id}`]: html("column"),
      [`/runs/${done.id}`]: html("class1"),
      [`/runs/${live.id}`]: "paused",
      [`/compare?runs=${done.id},${live.id}`]: `F1 of ${html("class1")}`,
      "/api?show=POST+/runs": "WorkersSpec",
    };
    for (const [path, text] of Object.entries(pages)) {
      await page.goto(server.linkToPage(path));
      await expect(page.getByText(text).filter({ visible: true }).first()).toBeVisible();
      await inspect(page, path);
    }
    await page.goto(server.linkTo(done));
    await page.getByRole("button", { name: "Share" }).click();
    await page.getByRole("button", { name: "Create a link" }).click();
    await expect(page.getByRole("button", { name: "Revoke" })).toBeVisible();
    await inspect(page, "the share dialog");

    await page.goto(server.linkToPage("/team"));
    await page.getByLabel("Name").fill(html("admin").padEnd(64, "n"));
    await page.getByLabel("Role").selectOption("admin");
    await page.getByRole("button", { name: "Create a token" }).click();
    const link = await page.getByText("#token=").innerText();
    await inspect(page, "a new token");
    await page.goto(link);
    await expect(page.getByRole("group", { name: "Signed in as" })).toContainText(html("admin"));
    await inspect(page, "a long name in the top bar");
  });
}

test("the theme's switch repaints the charts, and is remembered", async ({ page, server }) => {
  await page.goto(server.linkTo(await server.runToCompletion()));
  const chart = page.getByRole("region", { name: "Loss", exact: true });
  await expect(chart.getByRole("img", { name: /up to step/ })).toBeVisible();
  const pixels = () => chart.locator("canvas").evaluate((canvas: HTMLCanvasElement) => canvas.toDataURL());
  const light = await pixels();
  await page.getByRole("button", { name: "Switch to the dark theme" }).click();
  await expect.poll(async () => (await pixels()) === light).toBe(false);
  await page.reload();
  await expect(page.locator("html")).toHaveCSS("color-scheme", "dark");
});
