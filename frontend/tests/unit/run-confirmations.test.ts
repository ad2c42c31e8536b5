// Tests that the question before a stop promises only the model that would be kept.
import { expect, test } from "@playwright/test";
import type { Run } from "../../src/api/types";
import { stopConfirmation } from "../../src/pages/run/run-confirmations";

test("Stop says which step's model may be kept while the run repeats steps", () => {
  const run = { id: "r", state: "running", created_at: "2025-01-01T00:00:00Z", step: 900, model_step: null } as Run;
  expect(stopConfirmation(run).message).toContain("its model are kept");
  const { message } = stopConfirmation({ ...run, model_step: 400 });
  expect(message).toMatch(/step 400 of 900.*only that step’s model/);
  expect(message).not.toContain("are kept");
});
