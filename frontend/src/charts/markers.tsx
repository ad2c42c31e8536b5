// Draws a chart's markers for membership changes, rewinds, forks and gaps. Each cause has a shape as well as a colour.
import type { StepRange } from "../api/run-routes";
import type { Cause } from "../api/types";
import { describeSource, type LineGap } from "./line";
import { type ChartEvent, groupChanges } from "./membership";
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

const KILL_SHAPE = "M1 1h10v10H1z";

const EVENT_SHAPES: Record<ChartEvent["cause"], string> = {
  ...SHAPES,
  rewind: "M6 1v10L0 6zM12 1v10L6 6z",
  fork: "M1 1h2.5v10H1zM5 1l7 5-7 5z",
};

/** The plot sets `--axis-width`, which depends on its labels. */
const OVERLAY_STYLE = { inset: `${INSET.top}px ${INSET.right}px ${INSET.bottom}px var(--axis-width, ${INSET.left}px)` };

const position = (step: number, { from, to }: StepRange) => `${((step - from) / (to - from)) * 100}%`;

export function CauseIcon({ cause, killed }: Pick<ChartEvent, "cause" | "killed">) {
  return (
    <svg class="cause" data-cause={cause} viewBox="0 0 12 12" aria-hidden="true">
      <path d={killed ? KILL_SHAPE : EVENT_SHAPES[cause]} />
    </svg>
  );
}

/** Overlays a chart with the events that lie in its range. */
export function Markers({ events, range }: { events: readonly ChartEvent[]; range: StepRange }) {
  const { from, to } = range;
  const shown = events.filter(({ step }) => step >= from && step <= to);
  return (
    <div class="markers" style={OVERLAY_STYLE}>
      {groupChanges(shown, (to - from) * MARKER_WIDTH_FRACTION).map(({ first, changes, level }, index) => (
        <div
          key={index}
          class="marker"
          data-cause={first.cause}
          style={{ left: position(first.step, range), "--level": level }}
        >
          <span title={`${first.description}${changes > 1 ? `, and ${changes - 1} more of this kind` : ""}`}>
            <CauseIcon cause={first.cause} killed={first.killed} />
          </span>
        </div>
      ))}
    </div>
  );
}

/** Marks the places on a chart's axis where a value was not finite. */
export function GapMarks({ gaps, range }: { gaps: readonly LineGap[]; range: StepRange }) {
  if (gaps.length === 0) return null;
  return (
    <div class="markers" style={OVERLAY_STYLE}>
      {gaps.map((gap, index) => (
        <span
          key={index}
          class="gap-mark"
          style={{ left: position(gap.x, range) }}
          title={`Not finite ${describeSource(gap)}`}
        />
      ))}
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
      <li>
        <CauseIcon cause="leave" killed />
        kill
      </li>
    </ul>
  );
}
