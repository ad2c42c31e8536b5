// Provides locators for a run's page, which find elements as a screen reader does.
import { expect, type Page } from "@playwright/test";

export function runPage(page: Page) {
  const chart = (title: string) => page.getByRole("region", { name: title, exact: true });
  const chartedStep = async (title = "Loss") => {
    const description = await chart(title).getByRole("img").getAttribute("aria-label");
    return Number(/step ([\d,]+)/.exec(description ?? "")?.[1]?.replaceAll(",", "") ?? 0);
  };
  const row = (name: string) =>
    page.getByRole("row").filter({ has: page.getByRole("rowheader", { name, exact: true }) });
  return {
    state: page.getByRole("status", { name: "State" }),
    connection: page.getByRole("status", { name: "Connection" }),
    snapshots: page.getByRole("group", { name: "Snapshot history" }).getByRole("listitem"),
    button: (name: string) => page.getByRole("button", { name, exact: true }),
    worker: (id: number) => row(`Worker ${id}`),
    paramServer: (id: number) => row(`Parameter server ${id}`),
    paramServers: page.getByRole("region", { name: "Parameter servers" }),
    markers: (cause: string) => chart("Loss").locator(`.marker[data-cause=${cause}]`),
    chartedStep,

    async expectShards(...owners: string[]) {
      const items = page.getByRole("list", { name: "Shards by worker" }).getByRole("listitem");
      await expect.poll(() => items.evaluateAll((all) => all.map((item) => item.ariaLabel))).toEqual(owners);
    },

    /** Waits until the chart has grown by a tenth, which also keeps the next marker apart from the last. */
    async expectGrowth(title = "Loss") {
      const pixels = () =>
        chart(title)
          .locator("canvas")
          .evaluate((canvas: HTMLCanvasElement) => canvas.toDataURL());
      const drawn = await pixels();
      const step = await chartedStep(title);
      await expect.poll(() => chartedStep(title)).toBeGreaterThan(step * 1.1 + 5);
      expect((await pixels()) !== drawn, "the canvas was drawn again").toBe(true);
    },
  };
}
