// Draws a chart's markers for membership changes. Each cause has a shape as well as a colour.
import type { StepRange } from "../api/run-routes";
import type { Cause, Snapshot } from "../api/types";
import * as format from "../format";
import { describeChange, groupChanges } from "./membership";
import { INSET } from "./plot";

/** The fraction of the axis within which two markers would overlap. */
const MARKER_WIDTH_FRACTION = 0.025;

const SHAPES: Record<Cause, string> = {
  join: "M6 1.5l5 9H1z",
  leave: "M6 10.5l5-9H1z",
  failure: "M2.5.9L6 4.4 9.5.9l1.6 1.6L7.6 6l3.5 3.5-1.6 1.6L6 7.6l-3.5 3.5L.9 9.5 4.4 6 .9 2.5z",
  restart: "M6 .5L11.5 6 6 11.5.5 6z",
  rebalance: "M1 2h10v3H1zM1 7h6v3H1z",
};

export function CauseIcon({ cause }: { cause: Cause }) {
  return (
    <svg class="cause" data-cause={cause} viewBox="0 0 12 12" aria-hidden="true">
      <path d={SHAPES[cause]} />
    </svg>
  );
}

/** Overlays a chart with the membership changes that lie in its range. */
export function Markers({ snapshots, range: { from, to } }: { snapshots: readonly Snapshot[]; range: StepRange }) {
  const shown = snapshots.filter(({ step }) => step >= from && step <= to);
  const inset = `${INSET.top}px ${INSET.right}px ${INSET.bottom}px ${INSET.left}px`;
  return (
    <div class="markers" style={{ inset }}>
      {groupChanges(shown, (to - from) * MARKER_WIDTH_FRACTION).map(({ first, changes, level }) => {
        const more = changes > 1 ? `, and ${changes - 1} more` : "";
        const style = { left: `${((first.step - from) / (to - from)) * 100}%`, "--level": level };
        return (
          <div key={first.version} class="marker" data-cause={first.cause} style={style}>
            <span title={`${describeChange(first)} at step ${format.count(first.step)}${more}`}>
              <CauseIcon cause={first.cause} />
            </span>
          </div>
        );
      })}
    </div>
  );
}

export function MarkerLegend() {
  return (
    <ul class="marker-legend" aria-label="Markers">
      {(Object.keys(SHAPES) as Cause[]).map((cause) => (
        <li key={cause}>
          <CauseIcon cause={cause} />
          {cause}
        </li>
      ))}
    </ul>
  );
}
