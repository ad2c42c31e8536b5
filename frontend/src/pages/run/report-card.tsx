// Shows where an ended run's time went, and what the changes of its workers cost in all.
import { useCallback } from "preact/hooks";
import { getReport, type RunReport } from "../../api/run-routes";
import * as format from "../../format";
import { Card } from "../../ui/card";
import { usePolled } from "../../ui/use-polled";

type TimeSpent = NonNullable<RunReport["time"]>;

const PARTS: { key: keyof TimeSpent; label: string; meaning: string; colour: string }[] = [
  {
    key: "queued_seconds",
    label: "Queued",
    meaning: "Waiting for its first workers or for slots",
    colour: "--chart-validation",
  },
  { key: "computing_seconds", label: "Computing", meaning: "Workers were computing", colour: "--chart-training" },
  {
    key: "transferring_seconds",
    label: "Transferring",
    meaning: "Sending weights and gradients",
    colour: "--part-transfer",
  },
  {
    key: "idle_seconds",
    label: "Idle",
    meaning: "Running, but waiting for other workers, the update or the pace",
    colour: "--line-strong",
  },
  { key: "stalled_seconds", label: "Stalled", meaning: "Unable to take steps", colour: "--bad" },
  { key: "paused_seconds", label: "Paused", meaning: "Paused on request", colour: "--chart-throughput" },
  {
    key: "offline_seconds",
    label: "Other",
    meaning: "Being set up or stored, or the server was down",
    colour: "--text-soft",
  },
];

export function ReportCard({ runId }: { runId: string }) {
  const load = useCallback(() => getReport(runId), [runId]);
  const { value: report, failed } = usePolled(load, null);
  return (
    <Card title="Report" class="report">
      {!report && <p class="muted">{failed ? "The report could not be loaded. Trying again…" : "Loading…"}</p>}
      {report?.time && <TimeBreakdown time={report.time} />}
      {report?.time === null && <p class="muted">An older release made this run, and did not record its time.</p>}
      {report && <p>{describeChurn(report)}</p>}
    </Card>
  );
}

function TimeBreakdown({ time }: { time: TimeSpent }) {
  const total = PARTS.reduce((sum, { key }) => sum + time[key], 0);
  return (
    <>
      <div class="time-bar" aria-hidden="true">
        {PARTS.map(({ key, colour }) => (
          <span key={key} style={{ width: `${(time[key] / (total || 1)) * 100}%`, "--colour": `var(${colour})` }} />
        ))}
      </div>
      <dl class="detail-list">
        {PARTS.map(({ key, label, meaning, colour }) => (
          <div key={key} title={meaning} style={{ "--colour": `var(${colour})` }}>
            <dt class="time-part">{label}</dt>
            <dd>
              {format.duration(time[key])} <span class="muted">{format.percent(time[key] / (total || 1), 0)}</span>
            </dd>
          </div>
        ))}
        <div>
          <dt>In all</dt>
          <dd>{format.duration(total)}</dd>
        </div>
      </dl>
    </>
  );
}

function describeChurn({ changes, unmeasured_changes: unmeasured, churn_seconds }: RunReport): string {
  if (changes === 0) return "Its workers did not change while it trained.";
  const summary = `${format.plural(changes, "change")} of workers`;
  if (unmeasured >= changes) return `The cost of ${summary} could not be measured.`;
  const caveat = unmeasured > 0 ? ` That leaves out ${format.count(unmeasured)} that could not be measured.` : "";
  return `${summary} cost ${format.duration(churn_seconds)} in all.${caveat}`;
}
