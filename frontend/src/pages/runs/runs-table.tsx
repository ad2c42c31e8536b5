// Shows a row for each run.
import { hasEnded } from "../../api/final-states";
import { runKey } from "../../api/run-identity";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { runLink } from "../../route";
import { describeResult, formatValue, runValues } from "../../run-values";
import { primaryMetric, rankingMetricName, secondaryMetrics } from "../../scores";
import { fractionDone, Progress } from "../../ui/progress";
import { ServerText } from "../../ui/server-text";
import { StateBadge } from "../../ui/state-badge";
import { Tags } from "../../ui/tags";

interface Props {
  runs: readonly Run[];
  /** The keys of the values that get a column beside the usual ones. */
  columns: readonly string[];
  /** Whether these are still the runs of the previous query. */
  isLoading: boolean;
  /** The `runKey` of each selected run. */
  selected: ReadonlySet<string>;
  onSelect: (run: Run, selected: boolean) => void;
}

export function RunsTable({ runs, columns, isLoading, selected, onSelect }: Props) {
  return (
    <div class="card flush run-list">
      <table class="runs" aria-label="Runs" aria-busy={isLoading}>
        <thead>
          <tr>
            <th class="pick">
              <span class="visually-hidden">Selected</span>
            </th>
            <th>Run</th>
            <th>State</th>
            <th>Progress</th>
            {columns.map((key) => (
              <th key={key} class="number chosen">
                {key}
                <small>{describeResult(key)}</small>
              </th>
            ))}
            <th class="number">Workers</th>
            <th class="number">Loss</th>
            <th class="number">Best score</th>
            <th class="number">Duration</th>
            <th class="number">Started</th>
          </tr>
        </thead>
        <tbody>
          {runs.map((run) => (
            <RunRow
              key={runKey(run)}
              run={run}
              columns={columns}
              selected={selected.has(runKey(run))}
              onSelect={(isSelected) => onSelect(run, isSelected)}
            />
          ))}
        </tbody>
      </table>
    </div>
  );
}

interface RowProps {
  run: Run;
  columns: readonly string[];
  selected: boolean;
  onSelect: (selected: boolean) => void;
}

function RunRow({ run, columns, selected, onSelect }: RowProps) {
  const values = columns.length > 0 ? runValues(run) : null;
  const best = run.best_validation;
  return (
    <tr>
      <td class="pick">
        <input
          type="checkbox"
          aria-label={`Select ${run.name || run.id}`}
          checked={selected}
          onChange={(event) => onSelect(event.currentTarget.checked)}
        />
      </td>
      <th scope="row">
        <a href={runLink(run.id)}>{run.name || run.id}</a>
        <div class="labels">
          {run.name && <code>{run.id}</code>}
          <span>by {run.owner}</span>
          {run.priority !== 0 && <span>priority {run.priority}</span>}
          <Tags tags={run.tags} />
        </div>
        {run.reason && (
          <small>
            <ServerText text={run.reason.trimEnd().split("\n").at(-1)} />
          </small>
        )}
      </th>
      <td class="state">
        <StateBadge state={run.state} />
        {run.stalled && <small class="stalled">stalled</small>}
      </td>
      <td class="run-progress">
        <Progress run={run} />
        <small>
          {Math.floor(fractionDone(run) * 100)}% ·{" "}
          {run.total_steps === null
            ? format.plural(run.step, "step")
            : `${format.count(run.step)} of ${format.plural(run.total_steps, "step")}`}
        </small>
      </td>
      {columns.map((key) => (
        <td key={key} class="number chosen" data-label={key}>
          {formatValue(key, values?.get(key))}
        </td>
      ))}
      <td class="number" data-label="Workers">
        {format.count(hasEnded(run) ? null : run.world_size)}
      </td>
      <td class="number" data-label="Loss">
        {format.decimal(run.loss)}
      </td>
      <td class="number" data-label="Best score">
        <BestScore best={best} />
      </td>
      <td class="number" data-label="Duration">
        {format.duration(run.training_seconds)}
      </td>
      <td class="number" data-label="Started">
        <time dateTime={run.created_at} title={format.dateTime(run.created_at)}>
          {format.age(run.created_at)}
        </time>
      </td>
    </tr>
  );
}

function BestScore({ best }: { best: Run["best_validation"] }) {
  if (!best) return <>{format.decimal(null)}</>;
  const { name, value } = primaryMetric(best);
  const isRegression = best.rmse != null;
  const score = isRegression ? format.decimal(best.r2) : value;
  const label = isRegression ? `R², RMSE ${value}` : name;
  const secondary = secondaryMetrics(best);
  return (
    <>
      {score}
      <small title={`The best weights are picked by ${rankingMetricName(best)}`}>{label}</small>
      {secondary && <small class="secondary-metrics">{secondary}</small>}
    </>
  );
}
