// Tests pagination when the server ends a page of a list before its limit.
import { expect } from "@playwright/test";
import { test } from "./server";

test("every list is read on to what its page needs, when pages come short", async ({ page, server }) => {
  for (const name of ["first", "second"]) await server.runToCompletion({ name });
  const run = await server.runToCompletion({ name: "third" });
  // The real server responds, as if each item were too large to share a page with another.
  await page.route(/[?&]limit=/, async (route) => {
    await route.continue({
      url: route
        .request()
        .url()
        .replace(/limit=\d+/, "limit=1"),
    });
  });
  await page.goto(server.link);
  await expect(page.getByRole("table").getByRole("link")).toHaveText(["third", "second", "first"]);

  await page.goto(server.linkToPage(`/compare?runs=${run.id}`));
  await expect(page.getByRole("button", { name: "Remove third" })).toBeVisible();
  await expect(page.getByLabel("Add a run").getByRole("option")).toContainText(["second", "first"]);
  await page.goto(server.linkToPage("/datasets"));
  await expect(page.getByRole("rowheader")).toHaveCount(3);
});
