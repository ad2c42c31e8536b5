// The page that compares the runs that its link names.
import { useMemo } from "preact/hooks";
import { listRuns } from "../../api/routes";
import type { Run } from "../../api/types";
import { Polled } from "../../live/polled";
import { RUNS_LINK, useViewParams } from "../../route";
import { Frame } from "../../ui/frame";
import { Icon } from "../../ui/icon";
import { Placeholder } from "../../ui/placeholder";
import { useFeed } from "../../ui/use-feed";
import { type Contender, loadContenders } from "./contenders";
import { Curves } from "./curves";
import { seriesColour } from "./overlay";
import { Results, Specs } from "./tables";

const POLL_MS = 3_000;
/** As many as there are colours. */
const MOST_RUNS = 8;
const RUNS_OFFERED = 100;

const idsIn = (list: string) => [...new Set(list.split(",").filter(Boolean))];

export function ComparePage() {
  const [params, setParams] = useViewParams();
  const named = params.get("runs") ?? "";
  const feed = useMemo(
    () => new Polled<Contender[]>((previous) => loadContenders(idsIn(named).slice(0, MOST_RUNS), previous), POLL_MS),
    [named],
  );
  const { connection, value: contenders } = useFeed(feed);
  const { value: recent } = useFeed(useMemo(() => new Polled(async () => (await listRuns(RUNS_OFFERED)).items), []));

  const ids = idsIn(named);
  const missing = contenders
    ? ids.slice(0, MOST_RUNS).filter((id) => !contenders.some(({ run }) => run.id === id))
    : [];
  const setIds = (next: string[]) => setParams({ runs: next.filter((id) => !missing.includes(id)).join(",") });
  const axis = params.get("x") === "time" ? "time" : "step";
  const log = params.has("log");
  return (
    <Frame title="Compare" connection={connection}>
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
      <div class="toolbar contenders">
        {contenders?.map(({ run }, index) => (
          <span key={run.id} class="chip" style={{ "--colour": `var(${seriesColour(index)})` }}>
            <span class="swatched">{run.name || run.id}</span>
            <button
              class="quiet square"
              aria-label={`Remove ${run.name || run.id}`}
              onClick={() => setIds(ids.filter((id) => id !== run.id))}
            >
              <Icon name="close" />
            </button>
          </span>
        ))}
        {ids.length < MOST_RUNS && (
          <AddRun runs={recent?.filter(({ id }) => !ids.includes(id)) ?? []} onAdd={(id) => setIds([...ids, id])} />
        )}
      </div>
      {ids.length > MOST_RUNS && (
        <p class="notice" data-tone="warn">
          Only the first {MOST_RUNS} of the {ids.length} runs are shown.
        </p>
      )}
      {missing.length > 0 && (
        <p class="notice" data-tone="warn" role="alert">
          Not on this server: {missing.join(", ")}.
        </p>
      )}
      {!contenders && <Placeholder connection={connection} />}
      {contenders?.length === 0 && (
        <div class="card nothing">
          <p>
            Nothing to compare yet. Select some in <a href={RUNS_LINK}>the list of runs</a>.
          </p>
        </div>
      )}
      {contenders && contenders.length > 0 && (
        <>
          <Curves contenders={contenders} axis={axis} log={log} />
          <Results contenders={contenders} />
          <Specs contenders={contenders} all={params.has("all")} onAll={(all) => setParams({ all: all ? 1 : null })} />
        </>
      )}
    </Frame>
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
