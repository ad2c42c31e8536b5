// The page that lists the stored data sets, and renames or deletes them.
import { useState } from "preact/hooks";
import { deleteDataset } from "../../api/dataset-routes";
import { fetchList } from "../../api/pagination";
import { ApiError, nullIfNotFound, request } from "../../api/transport";
import type { Dataset } from "../../api/types";
import { datasetName } from "../../dataset-name";
import * as format from "../../format";
import { PolledStore } from "../../live/polled-store";
import { NEW_RUN_LINK } from "../../route";
import { ActionButton } from "../../ui/action-button";
import { useConfirm } from "../../ui/confirm";
import { Icon } from "../../ui/icon";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { useCanCreate } from "../../ui/use-permissions";
import { useStore } from "../../ui/use-store";
import { DatasetRow } from "./dataset-row";
import { InUseNotice, listUnfinishedRunsUsing, type Refusal } from "./in-use-notice";
import { readingDifferences } from "./reading-differences";

const POLL_MS = 5_000;
const ROWS_PER_PAGE = 100;

export function DatasetsPage() {
  const [{ store, showMore }] = useState(createStore);
  const { connection, value: list } = useStore(store);
  const datasets = list?.items;
  const canCreate = useCanCreate();
  const confirm = useConfirm();
  const [inUse, setInUse] = useState<Refusal | null>(null);

  async function remove(dataset: Dataset) {
    const { id, target, created_at } = dataset;
    const name = datasetName(dataset);
    const bytes = dataset.bytes + dataset.upload_bytes;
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
      setInUse({ dataset, reason: error.message, runs: await listUnfinishedRunsUsing(dataset) });
    }
  }

  async function rename({ id }: Dataset, label: string | null) {
    await request("PATCH", `/datasets/${encodeURIComponent(id)}`, { body: { label } });
    await store.refresh();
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
        <div class="card flush run-list">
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
                <DatasetRow
                  key={dataset.id}
                  dataset={dataset}
                  differences={readingDifferences(dataset, datasets)}
                  onRename={(label) => rename(dataset, label)}
                  onDelete={() => remove(dataset)}
                >
                  {inUse?.dataset.id === dataset.id && <InUseNotice refusal={inUse} onEnd={() => setInUse(null)} />}
                </DatasetRow>
              ))}
            </tbody>
          </table>
        </div>
      )}
      {list?.next != null && (
        <ActionButton class="centred" action={showMore}>
          Show more
        </ActionButton>
      )}
    </PageLayout>
  );
}

/** Creates the store of the newest data sets, with the function that makes it hold a page more. */
function createStore() {
  let limit = ROWS_PER_PAGE;
  const store = new PolledStore(() => fetchList<Dataset>("/datasets", { order: "newest", limit }), POLL_MS);
  function showMore(): Promise<void> {
    limit += ROWS_PER_PAGE;
    return store.refresh();
  }
  return { store, showMore };
}
