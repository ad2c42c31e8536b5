// Offers the newest runs that are not yet compared.
import { useMemo, useState } from "preact/hooks";
import { listRuns } from "../../api/routes";
import { PolledStore } from "../../live/polled-store";
import { useStore } from "../../ui/use-store";

const RUNS_IN_MENU = 100;
const POLL_MS = 15_000;

export function AddRun({ ids, onAdd }: { ids: readonly string[]; onAdd: (id: string) => void }) {
  const { value: recent = [] } = useStore(
    useMemo(() => new PolledStore(async () => (await listRuns(RUNS_IN_MENU)).items, POLL_MS), []),
  );
  const [chosenId, setChosenId] = useState("");
  const runs = recent.filter(({ id }) => !ids.includes(id));
  const chosen = runs.find(({ id }) => id === chosenId);
  if (runs.length === 0) return null;
  // An arrow key changes a closed menu's value, so choosing a run does not yet add it.
  return (
    <>
      <select
        aria-label="Add a run"
        value={chosen?.id ?? ""}
        onChange={(event) => setChosenId(event.currentTarget.value)}
      >
        <option value="">Add a run</option>
        {runs.map(({ id, name }) => (
          <option key={id} value={id}>
            {name ? `${name} · ${id}` : id}
          </option>
        ))}
      </select>
      {chosen && <button onClick={() => onAdd(chosen.id)}>Add</button>}
    </>
  );
}
