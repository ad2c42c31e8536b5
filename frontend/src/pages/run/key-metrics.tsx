// Shows a run's key metrics, its pace and its progress.
import type { ComponentChildren } from "preact";
import { hasEnded } from "../../api/final-states";
import type { Run, Spec } from "../../api/types";
import * as format from "../../format";
import type { RunHistory } from "../../live/history";
import { stepsPerSecond } from "../../live/latest-metrics";
import { primaryMetric, secondaryMetrics } from "../../scores";
import { fractionDone, Progress } from "../../ui/progress";
import { PaceControls, PauseAheadControls } from "./pace-controls";

interface Props {
  run: Run;
  history: RunHistory;
  refresh: () => Promise<void>;
}

export function KeyMetrics({ run, history, refresh }: Props) {
  const { spec, validation, best_validation: best } = run;
  const ended = hasEnded(run);
  return (
    <section class="card summary" aria-label="Key figures">
      <dl class="key-metrics">
        <MetricTile label="Step" value={format.count(run.step)}>
          {run.total_steps === null ? "no fixed total" : `of ${format.count(run.total_steps)}`}
        </MetricTile>
        <MetricTile label="Loss" value={format.decimal(run.loss)}>
          {validation?.loss != null ? `${format.decimal(validation.loss)} on validation` : "on the training data"}
        </MetricTile>
        <BestScore best={best} isValidated={validation !== null} />
        <MetricTile label="Samples" value={format.compact(run.samples_seen)}>
          {describeBatch(spec)}
        </MetricTile>
        <MetricTile
          label="Workers"
          value={format.count(ended ? largestGroup(history) : (history.snapshots.at(-1)?.world_size ?? 0))}
        >
          {ended
            ? "in the largest group"
            : `${format.count(spec.workers?.min)} to ${format.count(spec.workers?.max)} allowed`}
        </MetricTile>
        <MetricTile
          label={run.forked_from ? "Own training time" : "Training time"}
          value={format.duration(run.training_seconds)}
        >
          {format.count(run.epoch)} of {format.plural(spec.epochs ?? 0, "epoch")} done
        </MetricTile>
      </dl>
      <div class="run-progress">
        <strong>{Math.floor(fractionDone(run) * 100)}%</strong>
        <Progress run={run} />
        {run.state === "running" && <TimeLeft run={run} speed={stepsPerSecond(history.latest)} />}
      </div>
      {!ended && (
        <div class="run-steering">
          <PaceControls run={run} refresh={refresh} />
          <PauseAheadControls run={run} refresh={refresh} />
        </div>
      )}
    </section>
  );
}

function BestScore({ best, isValidated }: { best: Run["best_validation"]; isValidated: boolean }) {
  if (!best) {
    return (
      <MetricTile label="Best score" value={format.percent(null)}>
        {isValidated ? "nothing to rank by" : "not validated"}
      </MetricTile>
    );
  }
  const { name, value } = primaryMetric(best);
  const secondary = secondaryMetrics(best);
  return (
    <MetricTile label={`Best ${name}`} value={value}>
      at step {format.count(best.step)}
      {secondary && <div>{secondary}</div>}
    </MetricTile>
  );
}

function TimeLeft({ run, speed }: { run: Run; speed: number | undefined }) {
  const done = fractionDone(run);
  const total = run.total_steps ?? (done > 0 ? run.step / done : undefined);
  if (speed === undefined || total === undefined) return <span class="time-left muted">Estimating the time left…</span>;
  // Early stopping may end the run at any validation.
  const bound = run.spec.early_stopping ? "At most" : "About";
  return (
    <span class="time-left">
      {bound} {format.duration(Math.max(1, (total - run.step) / speed))} left{" "}
      <span class="muted">at {format.compact(speed)} steps/s</span>
    </span>
  );
}

function describeBatch({ batch_size = 0, scaling }: Spec): string {
  if (scaling?.type !== "linear") return `in batches of ${format.count(batch_size)}`;
  return `${format.count(batch_size / (scaling.reference_workers ?? 1))} per worker per step`;
}

const largestGroup = ({ snapshots }: RunHistory) =>
  snapshots.reduce((largest, { world_size }) => Math.max(largest, world_size), 0);

function MetricTile({ label, value, children }: { label: string; value: string; children: ComponentChildren }) {
  return (
    <div>
      <dt>{label}</dt>
      <dd class="value">{value}</dd>
      <dd>{children}</dd>
    </div>
  );
}
