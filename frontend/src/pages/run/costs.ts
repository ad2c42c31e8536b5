// Describes what the changes of a run's membership have cost.
import type { MembershipCost } from "../../api/types";
import * as format from "../../format";

const milliseconds = (ms: number) => (ms > 0 && ms < 1 ? "under 1 ms" : format.duration(ms / 1000));

/** Returns a description for each snapshot's version whose cost is known. */
export function describeCosts(costs: readonly MembershipCost[]): Map<number, string> {
  const changesAtStep = new Map<number, number>();
  for (const { step } of costs) changesAtStep.set(step, (changesAtStep.get(step) ?? 0) + 1);
  const descriptions = new Map<number, string>();
  for (const { version, step, cost_ms, typical_step_ms } of costs) {
    if (cost_ms === null) continue;
    // Changes between the same two steps share one cost, which must not be added up.
    const others = (changesAtStep.get(step) ?? 1) - 1;
    const shared = others > 0 ? ` with ${format.plural(others, "other change")}` : "";
    const typical = typical_step_ms === null ? "" : ` · a step took ${milliseconds(typical_step_ms)}`;
    descriptions.set(version, `Cost ${milliseconds(cost_ms)}${shared}${typical}`);
  }
  return descriptions;
}
