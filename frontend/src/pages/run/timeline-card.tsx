// Shows a lane for each worker, with the times at which it computed, transferred and waited during the latest steps.
import { useMemo, useState } from "preact/hooks";
import type { Timeline } from "../../api/run-routes";
import { blamedWorkers, buildLanes, type Lane } from "../../charts/lanes";
import * as format from "../../format";
import { Card } from "../../ui/card";
import type { PollResult } from "../../ui/use-polled";
import { WorkerLink } from "./worker-link";

/** With more lanes than this, each is drawn thinner. */
const MAX_FULL_HEIGHT_LANES = 12;
const WIDTH = 1000;
/** The least width of a drawn task, in the SVG's units. A task of a paced run may be far shorter than a pixel. */
const MIN_TASK_WIDTH = 0.8;

const PARTS = ["compute", "transfer", "validation", "waiting"];

export function TimelineCard({ timeline: { value, failed }, live }: { timeline: PollResult<Timeline>; live: boolean }) {
  const [frozen, setFrozen] = useState<Timeline>();
  const timeline = frozen ?? value;
  const lanes = useMemo(() => timeline && timeline.tasks.length > 0 && <Lanes timeline={timeline} />, [timeline]);
  const aside = (
    <div class="lane-tools">
      <ul class="lane-legend" aria-label="Colours">
        {PARTS.map((part) => (
          <li key={part} data-part={part}>
            {part}
          </li>
        ))}
      </ul>
      {(live || frozen) && (
        <button class="small" aria-pressed={frozen !== undefined} onClick={() => setFrozen(frozen ? undefined : value)}>
          Hold still
        </button>
      )}
    </div>
  );
  const emptyText = failed ? "The timings could not be loaded" : value ? "No tasks have been timed" : "Loading…";
  return (
    <Card title="Where the time goes" aside={aside}>
      {lanes || <p class="empty-panel">{emptyText}</p>}
    </Card>
  );
}

function Lanes({ timeline }: { timeline: Timeline }) {
  const lanes = buildLanes(timeline);
  const spanMs = timeline.span_ms || 1;
  const longest = Math.max(...lanes.map(({ computeMs, transferMs }) => computeMs + transferMs)) || 1;
  return (
    <div class="lanes" data-dense={lanes.length > MAX_FULL_HEIGHT_LANES}>
      <ol aria-label="Lanes">
        {lanes.map((lane) => (
          <LaneRow
            key={lane.workerId}
            lane={lane}
            spanMs={spanMs}
            longestMs={longest}
            isBottleneck={blamedWorkers(timeline.bottleneck).includes(lane.workerId)}
          />
        ))}
      </ol>
      <div class="lane-axis" aria-hidden="true">
        <p>
          <span>{milliseconds(spanMs)} earlier</span>
          <span>latest task</span>
        </p>
        <span>a mean task: compute + transfer</span>
      </div>
    </div>
  );
}

function LaneRow({
  lane,
  spanMs,
  longestMs,
  isBottleneck,
}: {
  lane: Lane;
  spanMs: number;
  longestMs: number;
  isBottleneck: boolean;
}) {
  const { workerId, tasks, startMs, endMs, computeMs, transferMs, idleFraction } = lane;
  const barPath = (fromMs: number, ms: number) => {
    const width = Math.max(MIN_TASK_WIDTH, (ms / spanMs) * WIDTH).toFixed(1);
    return `M${((fromMs / spanMs) * WIDTH).toFixed(1)} 0h${width}v1h-${width}z`;
  };
  const computePath = (validation: boolean) =>
    tasks
      .filter((task) => task.validation === validation)
      .map((task) => barPath(task.start_ms, task.compute_ms))
      .join("");
  const steps = `steps ${format.count(tasks[0]?.step)} to ${format.count(tasks.at(-1)?.step)}`;
  const summary = `${format.plural(tasks.length, "task")} in ${steps}, waiting ${format.percent(idleFraction, 0)} of the time`;
  return (
    <li data-bottleneck={isBottleneck}>
      <WorkerLink id={workerId} />
      <svg class="lane" viewBox={`0 0 ${WIDTH} 1`} preserveAspectRatio="none" role="img">
        <title>{summary}</title>
        <path data-part="waiting" d={barPath(startMs, endMs - startMs)} />
        <path
          data-part="transfer"
          d={tasks.map((task) => barPath(task.start_ms + task.compute_ms, task.transfer_ms)).join("")}
        />
        <path data-part="compute" d={computePath(false)} />
        <path data-part="validation" d={computePath(true)} />
      </svg>
      <div class="mean-task" aria-hidden="true">
        <span data-part="compute" style={{ width: `${(computeMs / longestMs) * 100}%` }} />
        <span data-part="transfer" style={{ width: `${(transferMs / longestMs) * 100}%` }} />
      </div>
      <p>
        <span>
          <span class="visually-hidden">compute </span>
          {milliseconds(computeMs)} + <span class="visually-hidden">transfer </span>
          {milliseconds(transferMs)}
        </span>
        {isBottleneck ? (
          <strong>bottleneck</strong>
        ) : (
          <span class="muted">waits {format.percent(idleFraction, 0)}</span>
        )}
      </p>
    </li>
  );
}

const milliseconds = (ms: number) => (ms < 9.95 ? `${ms.toFixed(ms < 0.995 ? 2 : 1)} ms` : format.duration(ms / 1000));
