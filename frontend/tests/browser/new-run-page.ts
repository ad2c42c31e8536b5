// Provides locators and actions for the page that starts a run, and a CSV to upload there.
import { expect, type Locator, type Page } from "@playwright/test";
import type { Dataset, Run } from "../../src/api/types";
import type { TestServer } from "./server";

export const FISH = [
  "species,length,depth,tank",
  ...Array.from(
    { length: 200 },
    (_, row) =>
      `${row % 2 ? "cod" : "sprat"},${(row % 2 ? 60 : 12) + 5 * Math.sin(row)},${40 + Math.cos(row)},${row % 3}`,
  ),
].join("\n");

export async function dropFile(target: Locator, name: string, text: string) {
  const dataTransfer = await target.page().evaluateHandle(
    (file) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([file.text], file.name));
      return transfer;
    },
    { name, text },
  );
  await target.dispatchEvent("drop", { dataTransfer });
}

export const storedDatasetIds = async (server: TestServer) =>
  (await server.call<{ items: Dataset[] }>("GET", "/datasets")).items.map(({ id }) => id);
export const field = (page: Page, label: string) => page.getByLabel(label, { exact: true });

export async function startRun(page: Page, server: TestServer): Promise<Run> {
  await startButton(page).click();
  await page.waitForURL(/#\/runs\//);
  return server.call<Run>("GET", new URL(page.url()).hash.slice(1));
}

export const csvFile = (name: string, text: string) => ({ name, mimeType: "text/csv", buffer: Buffer.from(text) });

export const startButton = (page: Page) => page.getByRole("button", { name: "Start the run" });

export const shownDatasetId = (page: Page) => new URLSearchParams(page.url().split("?")[1]).get("dataset") ?? "";

/** Runs an action that creates a data set, and returns the new id once the page shows it. */
export async function waitForNewDataset(page: Page, action: () => Promise<unknown>): Promise<string> {
  const before = shownDatasetId(page);
  await action();
  await expect.poll(() => shownDatasetId(page)).not.toBe(before);
  await expect(field(page, "Column to predict")).toBeVisible();
  return shownDatasetId(page);
}

export const uploadFish = (page: Page, name = "fish.csv") =>
  waitForNewDataset(page, () => page.getByLabel("Drop a file here").setInputFiles(csvFile(name, FISH)));
