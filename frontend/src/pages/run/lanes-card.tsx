// A lane for each worker: when it computed, transferred and waited over the latest steps.
import { useMemo, useState } from "preact/hooks";
import type { Timeline } from "../../api/run-routes";
import { type Lane, lanesOf } from "../../charts/lanes";
import * as format from "../../format";
import { Card } from "../../ui/card";
import type { Polled } from "../../ui/use-polled";
import { WorkerLink } from "./worker-link";

/** With more lanes than this, each is drawn thinner. */
const MOST_ROOMY = 12;
const WIDTH = 1000;
/** A task of a paced run may be far shorter than a pixel. */
const THINNEST = 0.8;

const PARTS = ["compute", "transfer", "validation", "waiting"];

export function LanesCard({ timeline: { value, failed }, live }: { timeline: Polled<Timeline>; live: boolean }) {
  const [held, setHeld] = useState<Timeline>();
  const timeline = held ?? value;
  const lanes = useMemo(() => timeline && timeline.tasks.length > 0 && <Lanes timeline={timeline} />, [timeline]);
  const aside = (
    <div class="lane-tools">
      <ul class="lane-key" aria-label="Colours">
        {PARTS.map((part) => (
          <li key={part} data-part={part}>
            {part}
          </li>
        ))}
      </ul>
      {(live || held) && (
        <button class="small" aria-pressed={held !== undefined} onClick={() => setHeld(held ? undefined : value)}>
          Hold still
        </button>
      )}
    </div>
  );
  const missing = failed ? "The timings could not be loaded" : value ? "No tasks have been timed" : "Loading…";
  return (
    <Card title="Where the time goes" aside={aside}>
      {lanes || <p class="vacancy">{missing}</p>}
    </Card>
  );
}

function Lanes({ timeline }: { timeline: Timeline }) {
  const lanes = lanesOf(timeline);
  const spanMs = timeline.span_ms || 1;
  const longest = Math.max(...lanes.map(({ computeMs, transferMs }) => computeMs + transferMs)) || 1;
  return (
    <div class="lanes" data-dense={lanes.length > MOST_ROOMY}>
      <ol aria-label="Lanes">
        {lanes.map((lane) => (
          <Row
            key={lane.workerId}
            lane={lane}
            spanMs={spanMs}
            longestMs={longest}
            blamed={lane.workerId === timeline.bottleneck?.worker_id}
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

function Row({ lane, spanMs, longestMs, blamed }: { lane: Lane; spanMs: number; longestMs: number; blamed: boolean }) {
  const { workerId, tasks, startMs, endMs, computeMs, transferMs, waiting } = lane;
  const box = (fromMs: number, ms: number) => {
    const width = Math.max(THINNEST, (ms / spanMs) * WIDTH).toFixed(1);
    return `M${((fromMs / spanMs) * WIDTH).toFixed(1)} 0h${width}v1h-${width}z`;
  };
  const computing = (validation: boolean) =>
    tasks
      .filter((task) => task.validation === validation)
      .map((task) => box(task.start_ms, task.compute_ms))
      .join("");
  const steps = `steps ${format.count(tasks[0]?.step)} to ${format.count(tasks.at(-1)?.step)}`;
  const summary = `${format.plural(tasks.length, "task")} in ${steps}, waiting ${format.percent(waiting, 0)} of the time`;
  return (
    <li data-blamed={blamed}>
      <WorkerLink id={workerId} />
      <svg class="lane" viewBox={`0 0 ${WIDTH} 1`} preserveAspectRatio="none" role="img">
        <title>{summary}</title>
        <path data-part="waiting" d={box(startMs, endMs - startMs)} />
        <path
          data-part="transfer"
          d={tasks.map((task) => box(task.start_ms + task.compute_ms, task.transfer_ms)).join("")}
        />
        <path data-part="compute" d={computing(false)} />
        <path data-part="validation" d={computing(true)} />
      </svg>
      <div class="mean-task" aria-hidden="true">
        <span data-part="compute" style={{ width: `${(computeMs / longestMs) * 100}%` }} />
        <span data-part="transfer" style={{ width: `${(transferMs / longestMs) * 100}%` }} />
      </div>
      <p>
        <span>
          <span class="unseen">compute </span>
          {milliseconds(computeMs)} + <span class="unseen">transfer </span>
          {milliseconds(transferMs)}
        </span>
        {blamed ? <strong>bottleneck</strong> : <span class="soft">waits {format.percent(waiting, 0)}</span>}
      </p>
    </li>
  );
}

const milliseconds = (ms: number) => (ms < 9.95 ? `${ms.toFixed(ms < 0.995 ? 2 : 1)} ms` : format.duration(ms / 1000));
