// Tests external runs, whose model comes from a script.
import { AxeBuilder } from "@axe-core/playwright";
import { expect, type Page } from "@playwright/test";
import type { Timeline } from "../../src/api/run-routes";
import type { Run, Validation, Worker } from "../../src/api/types";
import { runPage } from "./run-page";
import { test } from "./server";

/** Changes the server's answers at a path, to show what only a live PyTorch script could bring about. */
async function changeAnswers<Body>(page: Page, path: string, change: (body: Body) => Body): Promise<void> {
  await page.route(
    ({ pathname }) => pathname === `/api/v1${path}`,
    async (route) => route.fulfill({ json: change((await (await route.fetch()).json()) as Body) }),
  );
}

test.afterEach(({ page }) => page.unrouteAll({ behavior: "ignoreErrors" }));

test("a run that awaits its script says how to start one", async ({ page, server }) => {
  await page.goto(server.linkTo(await server.call<Run>("POST", "/runs", { model: { type: "external" } })));
  await expect(page.getByRole("region", { name: "Join from another machine" })).toContainText("python SCRIPT");
  await expect(page.getByRole("button", { name: "Add worker" })).toHaveCount(0);
});

test("a script's run shows its metrics, gives its weights, and can be compared", async ({ page, server }) => {
  await server.restore("0002");
  await page.goto(server.linkTo({ id: "script" }));
  await expect(page.getByRole("region", { name: "Results" })).toContainText(/Accuracy.*margin/);
  const download = page.waitForEvent("download");
  await page.getByRole("button", { name: "Download the model" }).click();
  expect((await download).suggestedFilename()).toMatch(/\.safetensors$/);

  await page.getByRole("link", { name: "Compare" }).last().click();
  await expect(page.getByRole("region", { name: "Results" })).toContainText(/the script’s validation set.*margin/);
});

test("a loop's run charts what it logged, and shows its settings and none of the server's", async ({
  page,
  server,
}) => {
  await server.restore("0005");
  await page.goto(server.linkTo({ id: "loop" }));
  const card = (name: string) => page.getByRole("region", { name, exact: true });
  const { chartedStep } = runPage(page);
  for (const name of ["grad_norm", "last_body", "shard_loss"]) await expect.poll(() => chartedStep(name)).toBe(35);
  await expect(card("Script’s settings")).toContainText("lr0.01");
  await expect(card("Results")).toContainText("picked by accuracy");
  await expect(card("Results")).not.toContainText("Loss");
  await expect(card("Loss")).not.toContainText("validation");
  await expect(card("Model")).toContainText("Optimizerthe script’s");
  await expect(card("Snapshots")).not.toContainText("lr");

  await page.goto(server.linkToPage("/runs/loop?from=5&to=12"));
  await expect.poll(() => chartedStep("grad_norm")).toBe(12);

  await page.goto(server.linkToPage("/compare?runs=loop,script&all=1"));
  await expect(card("Specs").getByRole("row", { name: "params.lr 0.01 –" })).toHaveAttribute("data-differs", "true");
  await expect(card("Specs")).not.toContainText("optimizer");
  await expect(card("Results").getByRole("row", { name: /^Loss – 0\.\d+$/ })).toBeVisible();
});

test("many metrics are grouped, searched and pinned, only those shown are loaded, and names stay text", async ({
  page,
  server,
}) => {
  await server.restore("0005");
  await page.setViewportSize({ width: 390, height: 900 });
  const odd = "train/<b>x</b>,&+#%?";
  const name = (index: number) => `layer${Math.floor(index / 10)}/${"long".repeat(20)}${index}`;
  const metrics = [...Array.from({ length: 255 }, (_, index) => name(index)), odd];
  await changeAnswers<Run>(page, "/runs/loop", (run) => ({ ...run, metrics, params: { [odd]: { inner: odd } } }));
  const requested = new Set<string>();
  const metricOf = (url: URL) => url.searchParams.get("metric") ?? "";
  const items = [5, 7].map((step) => ({ first_step: step, step, min: -2, mean: -2, max: -2 }));
  await page.route(
    (url) => url.pathname.endsWith("/series") && metrics.includes(metricOf(url)),
    (route) => {
      requested.add(metricOf(new URL(route.request().url())));
      return route.fulfill({ json: { items, gaps: [{ first_step: 6, step: 6 }], next: null } });
    },
  );
  await page.goto(server.linkTo({ id: "loop" }));
  const logged = page.getByRole("region", { name: "Logged metrics" });
  const group = (title: string) => logged.getByRole("group", { name: title, exact: true });
  await expect(group("layer0/").getByRole("heading")).toHaveText(metrics.slice(0, 6));
  const first = logged.getByRole("region", { name: name(0) });
  await first.scrollIntoViewIfNeeded();
  await expect(first.getByRole("img")).toHaveAccessibleName(/up to step 7, not finite in 1 place/);
  await expect(first.getByTitle("Not finite at step 6")).toBeVisible();
  expect(metrics.slice(0, 5)).toEqual(expect.arrayContaining([...requested]));
  expect(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth)).toBeLessThanOrEqual(0);
  expect((await new AxeBuilder({ page }).include(".logged-charts").setLegacyMode().analyze()).violations).toEqual([]);
  await group("layer0/").getByRole("button", { name: "Show 4 more charts" }).click();
  await expect(group("layer0/").getByRole("heading")).toHaveText(metrics.slice(0, 10));
  await group("layer5/").getByRole("button", { expanded: false }).click();
  await expect(group("layer5/").getByRole("heading")).toHaveText(metrics.slice(50, 56));

  const search = page.getByRole("searchbox", { name: "Find a metric" });
  await search.fill(odd);
  await page.getByRole("button", { name: `Pin ${odd}` }).click();
  await expect(page.getByRole("button", { name: `Unpin ${odd}` })).toBeFocused();
  await search.fill("LAYER25/ 254");
  await page.reload();
  await expect(logged.getByRole("heading")).toHaveText([odd, name(254)]);
  await group("Pinned").scrollIntoViewIfNeeded();
  await expect(group("Pinned")).toContainText("-2.000at step 7");
  await expect(page.getByRole("region", { name: "Script’s settings" })).toContainText(`${odd}.inner${odd}`);
  await expect(page.locator("main b")).toHaveCount(0);
});

test("a monitored metric is the run's score", async ({ page, server }) => {
  await server.restore("0005");
  const monitored = (validation: Validation): Validation => ({
    ...validation,
    ranked_by: "monitor",
    monitor: { metric: "wer", higher_is_better: false },
    accuracy: null,
    metrics: { wer: validation.step / 100, overflowed: null },
  });
  const withMonitor = (run: Run): Run => {
    const validation = run.validation && monitored(run.validation);
    return run.id === "loop" ? { ...run, validation, best_validation: validation } : run;
  };
  await changeAnswers(page, "/runs/loop", withMonitor);
  await changeAnswers<{ items: Run[] }>(page, "/runs", (list) => ({ ...list, items: list.items.map(withMonitor) }));
  await changeAnswers<{ items: Validation[] }>(page, "/runs/loop/validations", (list) => ({
    ...list,
    items: list.items.map(monitored),
  }));
  await page.goto(server.link);
  await expect(page.getByRole("row", { name: /loop/ })).toContainText("0.3000wer");
  await page.goto(server.linkTo({ id: "loop" }));
  await expect(page.getByRole("region", { name: "Key figures" })).toContainText("Best wer0.1000at step 10");
  await expect(page.getByRole("region", { name: "Results" })).toContainText(/overflowed–.*picked by the lowest wer/);
  await expect(page.getByRole("region", { name: "Logged metrics" }).getByRole("heading").first()).toHaveText(
    "validation.wer",
  );
});

test("the main worker is marked, and a joiner shows its transfer", async ({ page, server }) => {
  await server.restore("0005");
  const live = { state: "active", reason: null, ended_at: null } as const;
  const transfer = { bytes: 3e6, total_bytes: 12e6, seconds: 2, is_complete: false };
  await changeAnswers<{ items: Worker[] }>(page, "/runs/loop/workers", (list) => ({
    ...list,
    items: list.items.flatMap((worker): Worker[] => [
      { ...worker, ...live, is_main: true },
      { ...worker, ...live, id: 2, transfer: { ...transfer, bytes: 12e6, is_complete: true } },
      { ...worker, ...live, id: 3, state: "pending", transfer },
    ]),
  }));
  await page.goto(server.linkTo({ id: "loop" }));
  const { worker } = runPage(page);
  await expect(worker(1)).toContainText("main");
  await expect(worker(2)).not.toContainText("main");
  await expect(page.getByRole("table", { name: "Workers" }).getByText(/Receiv/)).toHaveText([
    "Received 12 MB of state in 2.0 s",
    "Receiving the state: 3 MB of 12 MB after 2.0 s",
  ]);
});

test("a script's failed run can be resumed, and its page then follows it again", async ({ page, server }) => {
  await server.restore("0005");
  // The run is paused, and passes for a failed one until the server has resumed it.
  let hasFailed = true;
  await changeAnswers<Run>(page, "/runs/loop", (run) => {
    hasFailed = run.state === "paused";
    return hasFailed ? { ...run, state: "failed", finished_at: run.created_at } : run;
  });
  await page.routeWebSocket(/\/runs\/loop\//, async (socket) => {
    if (hasFailed) await socket.close({ code: 1000 });
    else socket.connectToServer();
  });
  await page.goto(server.linkTo({ id: "loop" }));
  const { state, connection, button } = runPage(page);
  await expect(state).toHaveText("failed");
  await expect(connection).toHaveText("");
  await button("Resume").click();
  await expect(state).toHaveText("waiting");
  await expect(connection).toHaveText(/live/i);
});

test("a script's run shows its topology, and each worker's slice, rate and missing links", async ({ page, server }) => {
  await page.setViewportSize({ width: 390, height: 900 });
  const run = await server.call<Run>("POST", "/runs", { model: { type: "external" }, topology: "peers" });
  const reason = "worker 2 has no link to worker 1: it cannot dial <b>node</b>:7500";
  const peers = Array.from({ length: 17 }, (_, index) => ({
    worker_id: index + 1,
    address: `${"long".repeat(12)}.example:7500`,
    slice: index === 1 ? 0 : 1 / 16,
    neighbours: index === 0 ? [3, 4] : [],
    send_bits_per_second: index === 1 ? null : 293e6,
    receive_bits_per_second: index === 1 ? null : 9.4e9,
    unreachable: index === 1 ? [{ worker_id: 1, reason, is_relayed: true }] : [],
  }));
  await changeAnswers<Timeline>(page, `/runs/${run.id}/timeline`, (timeline) => ({ ...timeline, peers }));
  await page.goto(server.linkTo(run));
  await expect(page.getByRole("region", { name: "Chosen for this run" })).toContainText("peersthe spec asks for it");
  const links = page.getByRole("table", { name: "Links between workers" });
  await expect(links).toContainText("on one machine with 3, 46.3%293 Mbit/s out9.4 Gbit/s in");
  await expect(links).toContainText(`none– out– inNo link to 1 (${reason}). The server relays its blocks for 1.`);
  await page.getByRole("button", { name: "Show 1 more worker" }).click();
  await expect(links.getByRole("rowheader")).toHaveCount(17);
  expect(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth)).toBeLessThanOrEqual(0);
  expect((await new AxeBuilder({ page }).analyze()).violations).toEqual([]);
});
