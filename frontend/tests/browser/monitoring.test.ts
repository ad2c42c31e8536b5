// Tests finding a slow worker, and zooming into the charts.
import { expect, type Locator } from "@playwright/test";
import type { Run, Validation } from "../../src/api/types";
import { runPage } from "./run-page";
import { test } from "./server";
import { startSlowRelay } from "./slow-relay";

test("the lanes and the sentence both point at a worker behind a slow link", async ({ page, server }) => {
  const view = runPage(page);
  const run = await server.createRun({
    workers: { count: 3, provider: "manual" },
    parallel: { optimization: { work_stealing: false } },
    max_steps_per_second: null,
    pause_at_step: 0,
  });
  await page.goto(server.linkTo(run));
  for (const [index, origin] of [server.origin, await startSlowRelay(server.origin), server.origin].entries()) {
    server.runCommand(`shoal worker --join ${origin} --run ${run.id}`);
    await expect(view.worker(index + 1)).toContainText("active");
  }
  await view.button("Resume").click();

  const banner = page.getByRole("region", { name: "Bottleneck" });
  await expect(banner.getByRole("paragraph")).toContainText(/worker 2\b/i);
  await expect(banner).toContainText("a slow link");
  await expect(banner).toBeInViewport();
  const lanes = page.getByRole("list", { name: "Lanes" }).getByRole("listitem");
  await expect(lanes).toHaveText([/waits \d\d+%/, /Worker 2.*transfer \d{3} ms.*bottleneck/, /waits \d\d+%/]);
  await expect(page.getByText(/About .* left/)).toBeVisible();

  await banner.getByRole("button", { name: "Worker 2" }).click();
  await expect(page.getByRole("dialog", { name: "Worker 2" })).toContainText("manual");
});

/**
 * Returns the highest point that is drawn in the training colour, as fractions of the plotting area from its top left.
 */
function peak(chart: Locator): Promise<{ x: number; y: number }> {
  return chart.evaluate((section) => {
    const canvas = section.querySelector("canvas");
    const area = section.querySelector(".u-over");
    const pixels = canvas?.getContext("2d")?.getImageData(0, 0, canvas.width, canvas.height).data;
    if (!canvas || !(area instanceof HTMLElement) || !pixels) throw new Error("the chart has no canvas");
    const first =
      pixels.findIndex((red, at) => at % 4 === 0 && (pixels[at + 3] ?? 0) > 20 && (pixels[at + 1] ?? 0) - red > 80) / 4;
    const x = first % canvas.width;
    const y = first / canvas.width;
    return { x: (x - area.offsetLeft) / area.offsetWidth, y: (y - area.offsetTop) / area.offsetHeight };
  });
}

test("a spike of one step stays visible at every zoom, and the link keeps the view", async ({ page, server }) => {
  const view = runPage(page);
  // Each step takes one row, so the one outlier makes one spike, which shares a bucket with other steps.
  const rows = Array.from({ length: 900 }, (_, row) => `${Math.sin(row)},${row === 7 ? 5000.5 : Math.cos(row)}`);
  const form = new FormData();
  form.set("file", new Blob([["x,y", ...rows].join("\n")]), "spike.csv");
  const dataset = (await server.call<{ id: string }>("POST", "/datasets", form)).id;
  const spec = { dataset, model: { type: "linear" }, batch_size: 1, shards: 1, epochs: 1, pause_at_step: 0 };
  const run = await server.call<Run>("POST", "/runs", spec);
  await page.goto(server.linkTo(run));
  await view.button("Resume").click();
  await expect(view.state).toHaveText("completed");
  const { items } = await server.call<{ items: { step: number; loss: number }[] }>("GET", `/runs/${run.id}/steps`);
  const spike = items.reduce((worst, entry) => (entry.loss > worst.loss ? entry : worst));

  const chart = page.getByRole("region", { name: "Loss", exact: true });
  const range = () => {
    const params = new URLSearchParams(page.url().split("?")[1]);
    return { from: Number(params.get("from") ?? 0), to: Number(params.get("to") ?? rows.length) };
  };
  const spikePosition = () => (spike.step - range().from) / (range().to - range().from);
  const expectSpike = () =>
    expect(async () => {
      await expect(chart.getByRole("img")).toHaveAccessibleName(new RegExp(`at most ${spike.loss.toPrecision(4)}$`));
      const { x, y } = await peak(chart);
      expect(Math.abs(x - spikePosition())).toBeLessThan(0.02);
      expect(y).toBeLessThan(0.15);
    }).toPass();
  await expectSpike();

  for (let zooms = 0; zooms < 3; zooms++) {
    const box = await chart.locator(".u-over").boundingBox();
    const before = page.url();
    if (!box) throw new Error("the chart is not shown");
    const at = (share: number) => box.x + 1 + (box.width - 2) * Math.min(1, Math.max(0, share));
    await page.mouse.move(at(spikePosition() - 0.12), box.y + 60);
    await page.mouse.down();
    await page.mouse.move(at(spikePosition() + 0.12), box.y + 60, { steps: 3 });
    await page.mouse.up();
    await expect(page).not.toHaveURL(before);
    await expectSpike();
  }
  expect(range().to - range().from).toBeLessThan(20);
  await expect.poll(() => view.chartedStep("Throughput")).toBe(range().to);

  await page.getByLabel("Smoothing").fill("0.9");
  await view.button("Log scale").click();
  await page.reload();
  await expect(page.getByLabel("Smoothing")).toHaveValue("0.9");
  await expect(chart).toContainText("log scale");
  await expectSpike();
  await view.button("Show all steps").click();
  await expect.poll(view.chartedStep).toBe(rows.length);
});

test("staleness is charted in a relaxed mode", async ({ page, server }) => {
  await page.goto(server.linkTo(await server.createRun({ sync: { type: "async" } })));
  await runPage(page).expectGrowth("Staleness");
});

test("a zoomed chart has every validation, and its readings name their steps without moving the plot", async ({
  page,
  server,
}) => {
  await page.setViewportSize({ width: 1280, height: 1000 });
  const validation = { fraction: 0.25, every_steps: 1 };
  const run = await server.runToCompletion({ validation, epochs: 1_000, max_steps: 800, shards: 1 });
  await page.goto(server.linkTo(run));
  await expect.poll(() => runPage(page).chartedStep("Validation accuracy")).toBe(800);
  const chart = page.getByRole("region", { name: "Loss", exact: true });
  const area = chart.locator(".u-over");
  const box = await area.boundingBox();
  if (!box) throw new Error("the chart is not shown");
  const hover = (share: number) => area.hover({ position: { x: 1 + (box.width - 2) * share, y: 60 } });
  const sources = chart.locator(".source");
  await hover(0.8);
  await expect(sources).toHaveText([/^mean of steps 6\d\d–6\d\d$/, /^mean of steps 6\d\d–6\d\d$/]);
  await expect(chart).toContainText(/min [\d.]+, max [\d.]+/);
  expect(await area.boundingBox()).toEqual(box);
  const overflows = await chart
    .locator(".readings, .readings *")
    .evaluateAll((all) => all.map((one) => one.scrollWidth - one.clientWidth));
  expect(Math.max(...overflows)).toBe(0);

  const stored = await server.list<Validation>(`/runs/${run.id}/validations?limit=10000`);
  await page.goto(server.linkToPage(`/runs/${run.id}?from=550&to=560&smooth=0.5`));
  await expect(chart).toContainText("smoothed line");
  await expect.poll(runPage(page).chartedStep).toBe(560);
  for (const step of [550, 553, 560]) {
    await hover((step - 550) / 10);
    await expect(sources).toHaveText([`at step ${step}`, `at step ${step}`]);
    const shown = Number(await chart.locator("dd:not(.source)").last().textContent());
    expect(shown).toBeCloseTo(stored.find((one) => one.step === step)?.loss ?? NaN, 4);
  }
});
