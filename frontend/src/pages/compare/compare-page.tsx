// The page that compares the runs that its URL names.
import { useMemo } from "preact/hooks";
import { listRuns } from "../../api/routes";
import type { Run } from "../../api/types";
import { PolledStore } from "../../live/polled-store";
import { RUNS_LINK, useViewParams } from "../../route";
import { Icon } from "../../ui/icon";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { useStore } from "../../ui/use-store";
import { type ComparedRun, loadComparedRuns } from "./compared-runs";
import { ResultsComparison, SpecsComparison } from "./comparison-cards";
import { ComparisonCharts } from "./comparison-charts";
import { seriesColour } from "./overlay-chart";

const POLL_MS = 3_000;
/** The most runs that can be compared, which is the number of series colours. */
const MAX_RUNS = 8;
const RUNS_IN_MENU = 100;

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
  const { value: recent } = useStore(
    useMemo(() => new PolledStore(async () => (await listRuns(RUNS_IN_MENU)).items), []),
  );

  const ids = parseIds(idList);
  const missing = comparedRuns
    ? ids.slice(0, MAX_RUNS).filter((id) => !comparedRuns.some(({ run }) => run.id === id))
    : [];
  const setIds = (next: string[]) => setParams({ runs: next.filter((id) => !missing.includes(id)).join(",") });
  const axis = params.get("x") === "time" ? "time" : "step";
  const log = params.has("log");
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
        </div>
      </div>
      <div class="toolbar compared-runs">
        {comparedRuns?.map(({ run }, index) => (
          <span key={run.id} class="chip" style={{ "--colour": `var(${seriesColour(index)})` }}>
            <span class="with-swatch">{run.name || run.id}</span>
            <button
              class="quiet square"
              aria-label={`Remove ${run.name || run.id}`}
              onClick={() => setIds(ids.filter((id) => id !== run.id))}
            >
              <Icon name="close" />
            </button>
          </span>
        ))}
        {ids.length < MAX_RUNS && (
          <AddRun runs={recent?.filter(({ id }) => !ids.includes(id)) ?? []} onAdd={(id) => setIds([...ids, id])} />
        )}
      </div>
      {ids.length > MAX_RUNS && (
        <p class="notice" data-tone="warn">
          Only the first {MAX_RUNS} of the {ids.length} runs are shown.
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
          <ComparisonCharts comparedRuns={comparedRuns} axis={axis} log={log} />
          <ResultsComparison comparedRuns={comparedRuns} />
          <SpecsComparison
            comparedRuns={comparedRuns}
            all={params.has("all")}
            onAll={(all) => setParams({ all: all ? 1 : null })}
          />
        </>
      )}
    </PageLayout>
  );
}

function AddRun({ runs, onAdd }: { runs: readonly Run[]; onAdd: (id: string) => void }) {
  if (runs.length === 0) return null;
  return (
    <select aria-label="Add a run" value="" onChange={(event) => onAdd(event.currentTarget.value)}>
      <option value="">Add a run</option>
      {runs.map(({ id, name }) => (
        <option key={id} value={id}>
          {name ? `${name} · ${id}` : id}
        </option>
      ))}
    </select>
  );
}
