// Tests the page of API reference.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import type { Dataset, Run } from "../../src/api/types";
import type { OpenApi } from "../../src/pages/reference/openapi";
import { test, TOKEN } from "./server";

test("the reference lists every route, and leads from a body to its schemas", async ({ page, server }) => {
  const { paths } = await server.call<OpenApi>("GET", "/openapi.json");
  const routes = Object.values(paths).flatMap((item) => Object.keys(item).filter((key) => key !== "parameters"));
  await page.goto(server.linkToPage("/api"));
  await expect(page.locator("summary .method")).toHaveCount(routes.length);

  const events = page.getByRole("region", { name: "Events" });
  await events.getByText("rewound").click();
  await expect(events.getByRole("term")).toContainText(["reason", "step"]);
  await page.getByText("Start a run", { exact: true }).click();
  await page.getByRole("link", { name: "WorkersSpec" }).click();
  await expect(page.getByText("The run waits while it has fewer workers than this.")).toBeInViewport();
});

test("the curl examples work as they are shown, and the keys of the spec and the forms are described", async ({
  page,
  server,
}) => {
  const cwd = test.info().outputPath();
  mkdirSync(cwd, { recursive: true });
  const rows = Array.from({ length: 64 }, (_, row) => `${(row % 2) + Math.sin(row) / 4},${row % 2}`);
  writeFileSync(join(cwd, "data.csv"), ["x,class", ...rows].join("\n"));
  const env = { PATH: process.env.PATH, SHOAL_TOKEN: TOKEN };
  const run = (command: string) => execFileSync("sh", ["-c", `${command} --silent --fail`], { cwd, env }).toString();

  await page.goto(server.linkToPage("/api?show=POST+/runs"));
  const commands = page.getByRole("region", { name: "From a file to predictions" }).locator(".command");
  await expect(commands).toHaveCount(4);
  const [upload = "", train = "", wait = "", predict = ""] = await commands.allTextContents();
  const dataset = JSON.parse(run(upload)) as Dataset;
  const { id } = JSON.parse(run(train.replace("DATASET_ID", dataset.id))) as Run;
  expect(JSON.parse(run(wait.replace("RUN_ID", id)))).toMatchObject({ state: "completed" });
  expect(run(predict.replace("RUN_ID", id))).toContain("prediction");

  const entry = page.locator("details[open]");
  const description = (key: string) => entry.locator(`.properties > div:has(> dt > code:text-is("${key}")) > dd`);
  await expect(entry.locator(".command")).toHaveText(train);
  for (const key of ["batch_size", "seed"]) await expect(description(key).locator("p")).toHaveText(/\w/);
  await expect(description("epochs")).toContainText("validation");
  await page.getByLabel("Search the reference").fill("POST /runs/{id}/predict");
  await page.locator("summary").click();
  await expect(description("na")).not.toContainText("array");
  await expect(description("target")).toHaveCount(0);
});
