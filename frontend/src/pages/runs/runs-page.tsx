// The page that lists and searches the runs, and compares or deletes the selected ones.
import { useEffect, useMemo, useState } from "preact/hooks";
import { runKey } from "../../api/run-identity";
import { ApiError } from "../../api/transport";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { RunListStore } from "../../live/run-list-store";
import { canChange } from "../../permissions";
import { cloneLink, compareLink, NEW_RUN_LINK, type ParamChanges, runLink, useViewParams } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { type ConfirmRequest, useConfirm } from "../../ui/confirm";
import { Icon } from "../../ui/icon";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { runConfirmItem } from "../../ui/run-confirm-item";
import { useCanCreate, usePermissions } from "../../ui/use-permissions";
import { useStore } from "../../ui/use-store";
import { FirstRun } from "./first-run";
import { FILTERS, ORDERS, readQuery, type RunQuery, selectRuns } from "./run-query";
import { RunsTable } from "./runs-table";

const RUNS_PER_REQUEST = 500;
/** The table renders again at every poll, so it grows by only this many rows at a time. */
const ROWS_PER_PAGE = 100;

export function RunsPage() {
  const store = useMemo(() => new RunListStore(), []);
  const { connection, runs, older } = useStore(store);
  const canCreate = useCanCreate();
  const permissions = usePermissions();
  const confirm = useConfirm();
  const [params, setParams] = useViewParams();
  const [selectedKeys, setSelectedKeys] = useState<ReadonlySet<string>>(new Set());
  const [notDeleted, setNotDeleted] = useState<{ run: Run; reason: string }[]>([]);
  const [rows, setRows] = useState(ROWS_PER_PAGE);

  const query = readQuery(params);
  const incomplete = Object.values(query).some(Boolean) && older !== null;
  useEffect(() => {
    // A search or a sort needs all the runs. A failure shows as a lost connection, and reconnecting retries this.
    if (incomplete) store.loadOlder(RUNS_PER_REQUEST).catch(() => undefined);
  }, [store, incomplete, older, connection.status]);

  const matching = selectRuns(runs ?? [], query);
  const shown = matching.slice(0, rows);
  const selected = runs?.filter((run) => selectedKeys.has(runKey(run))) ?? [];
  // A selection survives a search, so that runs can be gathered for Compare. Only the visible ones are deleted.
  const visible = selected.filter((run) => shown.includes(run));
  const deletable = visible.filter((run) => canChange(permissions, run));
  const othersRuns = visible.filter((run) => !deletable.includes(run));
  const hidden = selected.filter((run) => !shown.includes(run));
  const select = (run: Run, isSelected: boolean) =>
    setSelectedKeys(
      (keys) => new Set(isSelected ? [...keys, runKey(run)] : [...keys].filter((key) => key !== runKey(run))),
    );

  async function deleteSelected() {
    if (!(await confirm(deleteConfirmation(deletable, hidden, othersRuns)))) return;
    setNotDeleted([]);
    for (const run of deletable) {
      try {
        await store.delete(run);
        select(run, false);
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        setNotDeleted((others) => [...others, { run, reason: error.message }]);
      }
    }
  }

  async function showMore() {
    if (matching.length <= rows) await store.loadOlder();
    if (matching.length >= rows) setRows(rows + ROWS_PER_PAGE);
  }

  if (runs?.length === 0 && older === null) {
    return (
      <PageLayout title="Runs" connection={connection}>
        <FirstRun canStart={canCreate} />
      </PageLayout>
    );
  }
  return (
    <PageLayout title="Runs" connection={connection}>
      <div class="page-heading">
        <h1>Runs</h1>
        {canCreate && (
          <a class="button primary" href={NEW_RUN_LINK}>
            <Icon name="plus" />
            New run
          </a>
        )}
      </div>
      <div class="toolbar">
        <QueryControls query={query} onChange={setParams} />
        <div class="buttons">
          <span class="muted" role="status">
            {selected.length > 0 ? `${selected.length} selected` : "Select runs to compare them"}
            {hidden.length > 0 && `, ${hidden.length} not shown`}
          </span>
          {selected.length > 0 && (
            <SelectionActions
              selected={selected}
              canCreate={canCreate}
              onDelete={deletable.length > 0 ? deleteSelected : undefined}
            />
          )}
        </div>
      </div>
      {notDeleted.map(({ run, reason }) => (
        <p key={run.id} class="notice" data-tone="warn" role="alert">
          <a href={runLink(run.id)}>{run.name || run.id}</a> was not deleted: {reason}
        </p>
      ))}
      {matching.length > 0 && <RunsTable runs={shown} selected={selectedKeys} onSelect={select} />}
      {(!runs || incomplete || connection.status === "refused") && <Placeholder connection={connection} />}
      {runs && !incomplete && matching.length === 0 && (
        <div class="card empty-state">
          <p>No run matches.</p>
          <button onClick={() => setParams({ search: null, state: null })}>Show all runs</button>
        </div>
      )}
      {!incomplete && (older !== null || matching.length > rows) && (
        <ActionButton class="centred" action={showMore}>
          Show more
        </ActionButton>
      )}
    </PageLayout>
  );
}

function QueryControls({ query, onChange }: { query: RunQuery; onChange: (changes: ParamChanges) => void }) {
  const menu = (name: "state" | "sort", label: string, options: readonly { key: string; label: string }[]) => (
    <select
      aria-label={label}
      value={query[name]}
      onChange={(event) => onChange({ [name]: event.currentTarget.value })}
    >
      {options.map(({ key, label }) => (
        <option key={key} value={key}>
          {label}
        </option>
      ))}
    </select>
  );
  return (
    <>
      <input
        type="search"
        aria-label="Search runs"
        placeholder="Search by name, id, owner, tag or model"
        value={query.search}
        onInput={(event) => onChange({ search: event.currentTarget.value })}
      />
      {menu("state", "Filter by state", FILTERS)}
      {menu("sort", "Sort", ORDERS)}
    </>
  );
}

function SelectionActions({
  selected,
  canCreate,
  onDelete,
}: {
  selected: Run[];
  canCreate: boolean;
  /** Deletes the selected runs. It is absent while none of them is both visible and the user's to delete. */
  onDelete?: () => Promise<void>;
}) {
  const only = selected.length === 1 ? selected[0] : undefined;
  return (
    <>
      <a class="button" href={compareLink(selected.map(({ id }) => id))}>
        Compare
      </a>
      {canCreate && only && (
        <a class="button" href={cloneLink(only.id)}>
          Clone
        </a>
      )}
      {onDelete && (
        <ActionButton class="destructive" icon="trash" action={onDelete}>
          Delete
        </ActionButton>
      )}
    </>
  );
}

function deleteConfirmation(runs: Run[], hidden: Run[], othersRuns: Run[]): ConfirmRequest {
  const only = runs.length === 1 ? runs[0] : undefined;
  const size = format.bytes(runs.reduce((sum, { bytes }) => sum + bytes, 0));
  const names = (kept: Run[]) => kept.map(({ id, name }) => name || id).join(", ");
  return {
    title: only ? `Delete ${only.name || only.id}?` : `Delete ${format.plural(runs.length, "run")}?`,
    subjects: runs.map(runConfirmItem),
    message: (
      <>
        {only ? "Its" : "Their"} history goes for good, with {size} of models and checkpoints.
        {hidden.length > 0 && ` Selected runs that the list does not show are kept: ${names(hidden)}.`}
        {othersRuns.length > 0 && ` Selected runs that belong to others are kept: ${names(othersRuns)}.`}
      </>
    ),
    action: "Delete",
  };
}
