// The page that lists and searches the runs, and compares or deletes the selected ones.
import { useMemo, useState } from "preact/hooks";
import { isSameRun } from "../../api/run-identity";
import { ApiError } from "../../api/transport";
import type { Run } from "../../api/types";
import * as format from "../../format";
import { canChange } from "../../permissions";
import { NEW_RUN_LINK, type ParamChanges, runLink, useViewParams } from "../../route";
import { allKeys, runResults, runSettings } from "../../run-values";
import { useConfirm } from "../../ui/confirm";
import { historyEntryId, useScrollMemory } from "../../ui/history-entry";
import { Icon } from "../../ui/icon";
import { NamePicker } from "../../ui/name-picker";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { ServerText } from "../../ui/server-text";
import { useCanCreate, usePermissions } from "../../ui/use-permissions";
import { deleteConfirmation } from "./delete-confirmation";
import { FirstRun } from "./first-run";
import { FILTERS, ORDERS, readQuery, type RunQuery } from "./run-query";
import { RunsTable } from "./runs-table";
import { SelectionBar } from "./selection-bar";
import { useRunList } from "./use-run-list";
import { useSelection } from "./use-selection";

const MORE_ROWS = 100;

export function RunsPage() {
  const canCreate = useCanCreate();
  const permissions = usePermissions();
  const confirm = useConfirm();
  const [params, setParams] = useViewParams();
  const query = readQuery(params);
  const { store, connection, list, isCurrent } = useRunList(query);
  const entry = historyEntryId();
  useScrollMemory(entry, isCurrent);
  const { selection, selectedKeys, visible, hidden } = useSelection(entry, list?.runs);
  const [refusals, setRefusals] = useState<{ run: Run; reason: string }[]>([]);

  const runs = useMemo(() => list?.runs ?? [], [list]);
  const columns = [...new Set(params.getAll("column"))];
  const columnNames = useMemo(
    () => allKeys([...runs.map(runResults), ...runs.map(runSettings)]).sort(specLast),
    [runs],
  );
  // A selection survives a search, so that runs can be gathered for Compare. Only the visible ones are deleted.
  const deletable = visible.filter((run) => canChange(permissions, run));
  const othersRuns = visible.filter((run) => !canChange(permissions, run));
  // A refusal is true only while its run stays in the state that it had.
  const currentRefusals = refusals.filter(({ run }) =>
    runs.some((shown) => isSameRun(shown, run) && shown.state === run.state),
  );

  async function deleteSelected() {
    if (!(await confirm(await deleteConfirmation(deletable, hidden, othersRuns)))) return;
    setRefusals([]);
    for (const run of deletable) {
      try {
        await store.delete(run);
        selection.change([run], false);
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        setRefusals((others) => [...others, { run, reason: error.message }]);
      }
    }
  }

  const isEmpty = isCurrent && list?.total === 0;
  if (isEmpty && !query.search && !query.state) {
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
        <QueryControls query={query} onChange={(changes) => setParams({ ...changes, rows: null })} />
        <NamePicker label="Columns" names={columnNames} picked={columns} onChange={(column) => setParams({ column })} />
      </div>
      {list && (
        <SelectionBar
          shownCount={runs.length}
          visible={visible}
          hidden={hidden}
          onSelectAll={(isSelected) => selection.change(runs, isSelected)}
          onClear={() => selection.set([])}
          onDelete={isCurrent && deletable.length > 0 ? deleteSelected : undefined}
        />
      )}
      {currentRefusals.map(({ run, reason }) => (
        <p key={run.id} class="notice" data-tone="warn" role="alert">
          <a href={runLink(run.id)}>{run.name || run.id}</a> was not deleted: <ServerText text={reason} />
        </p>
      ))}
      {runs.length > 0 && (
        <RunsTable
          runs={runs}
          columns={columns}
          isLoading={!isCurrent}
          selected={selectedKeys}
          onSelect={(run, isSelected) => selection.change([run], isSelected)}
        />
      )}
      {((runs.length === 0 && !isEmpty) || connection.status === "refused") && <Placeholder connection={connection} />}
      {isEmpty && (
        <div class="card empty-state">
          <p>No run matches.</p>
          <button onClick={() => setParams({ search: null, state: null })}>Show all runs</button>
        </div>
      )}
      {list && runs.length > 0 && (
        <div class="list-footer">
          <span class="muted">
            {list.total > runs.length && `${format.count(runs.length)} of `}
            {format.plural(list.total, "run")}
          </span>
          {list.total > runs.length && (
            <button onClick={() => setParams({ rows: runs.length + MORE_ROWS })}>Show more</button>
          )}
        </div>
      )}
    </PageLayout>
  );
}

/** Puts the spec's many keys after the names that are particular to these runs. */
const specLast = (a: string, b: string) => Number(a.startsWith("spec.")) - Number(b.startsWith("spec."));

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
        placeholder="Name, id, owner, tag, data file or model"
        value={query.search}
        onInput={(event) => onChange({ search: event.currentTarget.value })}
      />
      {menu("state", "Filter by state", FILTERS)}
      {menu("sort", "Sort", ORDERS)}
    </>
  );
}
