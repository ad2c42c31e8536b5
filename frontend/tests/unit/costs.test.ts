// Tests the words for what a change of membership has cost.
import { expect, test } from "@playwright/test";
import type { MembershipCost } from "../../src/api/types";
import { describeCosts } from "../../src/pages/run/costs";

function change(version: number, step: number, cost_ms: number | null): MembershipCost {
  return { version, step, cause: "join", worker_id: 1, cost_ms, typical_step_ms: cost_ms === null ? null : 50 };
}

test("an unknown cost is left out, and one that changes share says so", () => {
  const costs = [change(1, 0, null), change(2, 9, 0), change(3, 12, 0.3), change(4, 20, 1500), change(5, 20, 1500)];
  expect([...describeCosts(costs)]).toEqual([
    [2, "Cost 0 ms · a step took 50 ms"],
    [3, "Cost under 1 ms · a step took 50 ms"],
    [4, "Cost 1.5 s with 1 other change · a step took 50 ms"],
    [5, "Cost 1.5 s with 1 other change · a step took 50 ms"],
  ]);
});
