// The page that compares the runs that its URL names.
import { useMemo } from "preact/hooks";
import * as format from "../../format";
import { PolledStore } from "../../live/polled-store";
import { RUNS_LINK, useViewParams } from "../../route";
import { Icon } from "../../ui/icon";
import { NamePicker } from "../../ui/name-picker";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { useStore } from "../../ui/use-store";
import { AddRun } from "./add-run";
import { type ComparedRun, loadComparedRuns, MAX_OVERLAID, runLabel } from "./compared-runs";
import { ResultsComparison, SpecsComparison } from "./comparison-cards";
import { chartableMetrics, ComparisonCharts, defaultMetrics } from "./comparison-charts";
import { RunName } from "./run-name";
import { SweepCard } from "./sweep-card";
import { Verdict } from "./verdict";
import { findWinners, rankRuns } from "./winner";

const POLL_MS = 3_000;
const MAX_RUNS = 500;
/** Fewer runs than this are not a sweep. */
const MIN_SWEEP_RUNS = 3;

const parseIds = (list: string) => [...new Set(list.split(",").filter(Boolean))];

export function ComparePage() {
  const [params, setParams] = useViewParams();
  const idList = params.get("runs") ?? "";
  const store = useMemo(
    () =>
      new PolledStore<ComparedRun[]>(
        (previous) => loadComparedRuns(parseIds(idList).slice(0, MAX_RUNS), previous),
        POLL_MS,
      ),
    [idList],
  );
  const { connection, value: comparedRuns } = useStore(store);
  const overlaid = useMemo(() => comparedRuns?.slice(0, MAX_OVERLAID) ?? [], [comparedRuns]);

  const ids = parseIds(idList);
  const missing = comparedRuns
    ? ids.slice(0, MAX_RUNS).filter((id) => !comparedRuns.some(({ run }) => run.id === id))
    : [];
  const setIds = (next: string[]) =>
    setParams({ runs: [...new Set(next)].filter((id) => !missing.includes(id)).join(",") });
  const axis = params.get("x") === "time" ? "time" : "step";
  const log = params.has("log");
  const runs = overlaid.map(({ run }) => run);
  // An empty `chart` says that the user has unticked every chart.
  const metrics = params.has("chart") ? [...new Set(params.getAll("chart"))].filter(Boolean) : defaultMetrics(runs);
  const winners = findWinners(comparedRuns ?? []);
  return (
    <PageLayout title="Compare" connection={connection}>
      <div class="page-heading">
        <h1>Compare</h1>
        <div class="toolbar">
          <select
            aria-label="Horizontal axis"
            value={axis}
            onChange={(event) => setParams({ x: event.currentTarget.value === "time" ? "time" : null })}
          >
            <option value="step">By step</option>
            <option value="time">By time since the first step</option>
          </select>
          <label class="check">
            <input
              type="checkbox"
              checked={log}
              onChange={(event) => setParams({ log: event.currentTarget.checked ? 1 : null })}
            />
            Log scale
          </label>
          <NamePicker
            label="Charts"
            names={runs.flatMap(chartableMetrics)}
            picked={metrics}
            onChange={(chart) => setParams({ chart: chart.length > 0 ? chart : [""] })}
          />
        </div>
      </div>
      <div class="toolbar compared-runs">
        {overlaid.map((item, index) => (
          <span key={item.run.id} class="chip">
            <RunName comparedRun={item} index={index} />
            {winners.includes(item) && <span class="winner">Best</span>}
            <button
              class="quiet square"
              aria-label={`Remove ${runLabel(item)}`}
              onClick={() => setIds(ids.filter((id) => id !== item.run.id))}
            >
              <Icon name="close" />
            </button>
          </span>
        ))}
        {ids.length < MAX_RUNS && <AddRun ids={ids} onAdd={(id) => setIds(ids.toSpliced(MAX_OVERLAID - 1, 0, id))} />}
      </div>
      {comparedRuns && comparedRuns.length > MAX_OVERLAID && (
        <div class="toolbar">
          <p class="muted">
            The charts and tables show {MAX_OVERLAID} of the {format.count(comparedRuns.length)} runs. The sweep has
            them all.
          </p>
          <button class="small" onClick={() => setIds([...rankRuns(comparedRuns).map(({ run }) => run.id), ...ids])}>
            Show the best {MAX_OVERLAID}
          </button>
        </div>
      )}
      {ids.length > MAX_RUNS && (
        <p class="notice" data-tone="warn">
          Only the first {MAX_RUNS} of the {format.count(ids.length)} runs are compared.
        </p>
      )}
      {missing.length > 0 && (
        <p class="notice" data-tone="warn" role="alert">
          Not on this server: {missing.join(", ")}.
        </p>
      )}
      {!comparedRuns && <Placeholder connection={connection} />}
      {comparedRuns?.length === 0 && (
        <div class="card empty-state">
          <p>
            Nothing to compare yet. Select some in <a href={RUNS_LINK}>the list of runs</a>.
          </p>
        </div>
      )}
      {comparedRuns && comparedRuns.length > 0 && (
        <>
          <Verdict comparedRuns={comparedRuns} winners={winners} />
          {comparedRuns.length >= MIN_SWEEP_RUNS && (
            <SweepCard comparedRuns={comparedRuns} winners={winners} log={log} />
          )}
          <ComparisonCharts comparedRuns={overlaid} metrics={metrics} axis={axis} log={log} />
          <ResultsComparison comparedRuns={overlaid} winners={winners} />
          <SpecsComparison
            comparedRuns={overlaid}
            all={params.has("all")}
            onAll={(all) => setParams({ all: all ? 1 : null })}
          />
        </>
      )}
    </PageLayout>
  );
}
