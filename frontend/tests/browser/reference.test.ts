// Tests the page of API reference.
import { expect } from "@playwright/test";
import type { OpenApi } from "../../src/pages/reference/openapi";
import { test } from "./server";

test("the reference lists every route, and leads from a body to its schemas", async ({ page, server }) => {
  const { paths } = await server.call<OpenApi>("GET", "/openapi.json");
  const routes = Object.values(paths).flatMap((item) => Object.keys(item).filter((key) => key !== "parameters"));
  await page.goto(server.linkToPage("/api"));
  await expect(page.locator("summary .method")).toHaveCount(routes.length);

  const events = page.getByRole("region", { name: "Events" });
  await events.getByText("rewound").click();
  await expect(events.getByRole("term")).toContainText(["reason", "step"]);
  await page.getByText("Start a run").click();
  await page.getByRole("link", { name: "WorkersSpec" }).click();
  await expect(page.getByText("The run waits while it has fewer workers than this.")).toBeInViewport();
});
