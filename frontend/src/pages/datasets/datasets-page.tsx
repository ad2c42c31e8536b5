// The page that lists the stored data sets, and deletes them.
import { useMemo, useState } from "preact/hooks";
import { deleteDataset, listDatasets, listRunsUsing } from "../../api/dataset-routes";
import { hasEnded } from "../../api/final-states";
import { ApiError, nullIfNotFound } from "../../api/transport";
import type { Dataset, Run } from "../../api/types";
import * as format from "../../format";
import { PolledStore } from "../../live/polled-store";
import { NEW_RUN_LINK, runLink } from "../../route";
import { useConfirm } from "../../ui/confirm";
import { Icon } from "../../ui/icon";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { useCanCreate } from "../../ui/use-permissions";
import { useStore } from "../../ui/use-store";
import { DatasetRow } from "./dataset-row";

const POLL_MS = 5_000;

interface InUse {
  id: string;
  reason: string;
  runs: Run[];
}

export function DatasetsPage() {
  const store = useMemo(() => new PolledStore(listDatasets, POLL_MS), []);
  const { connection, value: datasets } = useStore(store);
  const canCreate = useCanCreate();
  const confirm = useConfirm();
  const [inUse, setInUse] = useState<InUse | null>(null);

  async function remove(dataset: Dataset) {
    const { id, name, target, bytes, created_at } = dataset;
    // The details are needed because the corrected versions of one file all have the same name.
    const subjects = [{ name, details: `${id} · predicts ${target} · added ${format.dateTime(created_at)}` }];
    const message = `Its ${format.bytes(bytes)} go for good. Runs that have ended keep their models, and still predict.`;
    if (!(await confirm({ title: `Delete ${name}?`, subjects, message, action: "Delete" }))) return;
    setInUse(null);
    try {
      await nullIfNotFound(deleteDataset(id));
      await store.refresh();
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 409)) throw error;
      const runs = (await listRunsUsing(dataset)).filter((run) => !hasEnded(run)).toReversed();
      setInUse({ id, reason: error.message, runs });
    }
  }

  return (
    <PageLayout title="Data sets" connection={connection}>
      <div class="page-heading">
        <h1>Data sets</h1>
        {canCreate && (
          <a class="button primary" href={NEW_RUN_LINK}>
            <Icon name="upload" />
            Upload a file
          </a>
        )}
      </div>
      {!datasets && <Placeholder connection={connection} />}
      {datasets?.length === 0 && (
        <div class="card empty-state">
          <p>No data sets yet. Each file that is uploaded for a run is kept here.</p>
        </div>
      )}
      {datasets && datasets.length > 0 && (
        <div class="card flush">
          <table class="runs" aria-label="Data sets">
            <thead>
              <tr>
                <th>Data set</th>
                <th>Predicts</th>
                <th class="number">Rows</th>
                <th class="number">Columns</th>
                <th class="number">Size</th>
                <th class="number">Added</th>
                {canCreate && (
                  <th>
                    <span class="visually-hidden">Actions</span>
                  </th>
                )}
              </tr>
            </thead>
            <tbody>
              {datasets.map((dataset) => (
                <DatasetRow key={dataset.id} dataset={dataset} onDelete={() => remove(dataset)}>
                  {inUse?.id === dataset.id && <InUseNotice {...inUse} />}
                </DatasetRow>
              ))}
            </tbody>
          </table>
        </div>
      )}
    </PageLayout>
  );
}

function InUseNotice({ reason, runs }: InUse) {
  return (
    <p class="notice" data-tone="warn" role="alert">
      {runs.length === 0
        ? `Not deleted: ${reason}`
        : "Not deleted, because it is in use. Stop these runs, or wait until they end: "}
      {runs.map((run, index) => (
        <span key={run.id}>
          {index > 0 && ", "}
          <a href={runLink(run.id)}>{run.name || run.id}</a> ({run.state})
        </span>
      ))}
    </p>
  );
}
