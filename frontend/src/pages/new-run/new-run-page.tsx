// The page that starts a run. The user chooses its data, then its settings.
import { useMemo, useState } from "preact/hooks";
import { listDatasets } from "../../api/dataset-routes";
import { getExactRun, getRun, listProviders } from "../../api/routes";
import { nullIfNotFound } from "../../api/transport";
import type { Run } from "../../api/types";
import type { FormValues } from "../../forms/fields";
import { PolledStore } from "../../live/polled-store";
import { allowedPriority } from "../../permissions";
import { runLink, RUNS_LINK, useViewParams } from "../../route";
import { PageLayout } from "../../ui/page-layout";
import { Placeholder } from "../../ui/placeholder";
import { useCanCreate, usePermissions } from "../../ui/use-permissions";
import { useStore } from "../../ui/use-store";
import { DataCard } from "./data-card";
import { DataPicker } from "./data-picker";
import { datasetMenu } from "./dataset-names";
import { formValuesOfRun, hasValidationSplit } from "./spec";
import { SPEC_FIELDS } from "./spec-fields";
import { SpecForm } from "./spec-form";
import { useFormValues } from "./use-form-values";
import { dataBlockedReason, type DatasetListing, NO_DATASET, useTrainingData } from "./use-training-data";
import { useValidationUpload, validationBlockedReason } from "./use-validation-upload";
import { ValidationCard } from "./validation-card";

const POLL_MS = 5_000;
const INIT_DELETED = "The run to start from has been deleted. Name another, or start from new weights.";
const VALIDATIONS_WITH_SPLIT = ["given", "fraction", "dataset", "none"].map((value) => ({ value, label: value }));

interface PageData {
  listing: DatasetListing;
  providers: string[];
  original?: Run;
  /** The id of the run that the original started from, if that has been deleted. */
  deletedInit?: string;
}

export function NewRunPage() {
  const [params] = useViewParams();
  const clone = params.get("clone");
  const store = useMemo(() => new PolledStore<PageData>((previous) => loadPageData(clone, previous), POLL_MS), [clone]);
  const { connection, value: pageData } = useStore(store);
  const readOnly = !useCanCreate();
  return (
    <PageLayout title="New run" connection={connection}>
      {readOnly ? (
        <section class="card prompt">
          <h1>This link is read-only</h1>
          <p>To start a run, sign out and sign in with a member&apos;s or an admin&apos;s token.</p>
          <a href={RUNS_LINK}>See all runs</a>
        </section>
      ) : (
        <>
          <h1>New run</h1>
          {pageData ? <NewRunForm key={clone} {...pageData} /> : <Placeholder connection={connection} />}
        </>
      )}
    </PageLayout>
  );
}

async function loadPageData(clone: string | null, previous: PageData | undefined): Promise<PageData> {
  const requestedAt = performance.now();
  const [datasets, providers, original] = await Promise.all([
    listDatasets(),
    previous?.providers ?? listProviders(),
    previous?.original ?? (clone ? getExactRun(clone) : undefined),
  ]);
  const init = original?.spec.init?.run;
  const deletedInit = init !== undefined && !(await nullIfNotFound(getRun(init))) ? init : undefined;
  return { listing: { datasets, requestedAt }, providers, original, deletedInit };
}

function NewRunForm({ listing, providers, original, deletedInit }: PageData) {
  const view = useViewParams();
  const data = useTrainingData(view, listing, original?.spec.dataset ?? undefined);
  const { stored, datasetId, dataset, drafts, sourceKey } = data;
  const permissions = usePermissions();
  const [initial] = useState<FormValues>(() => {
    if (!original) return {};
    const spec = { ...original.spec, priority: allowedPriority(permissions, original.spec.priority ?? 0) };
    return formValuesOfRun(
      { ...original, spec },
      stored.find(({ id }) => id === spec.dataset),
    );
  });
  const { values, cleared, change: changeValue } = useFormValues(view, initial, data);
  const startsFromDeleted = deletedInit !== undefined && values["init.run"]?.trim() === deletedInit;

  function change(key: string, value: string) {
    if (key === "validation.dataset") drafts.keep(value);
    changeValue(key, value);
  }

  const upload = useValidationUpload(sourceKey, (uploaded) => {
    data.remember(uploaded);
    change("validation", "dataset");
    change("validation.dataset", uploaded.id);
  });

  const hasSplit = hasValidationSplit(dataset);
  const menus = {
    validation: hasSplit ? VALIDATIONS_WITH_SPLIT : undefined,
    "validation.dataset": datasetMenu(stored),
    // The server lists `shared` only while a machine is lent, but a run may wait for one.
    "workers.provider": [...new Set([...providers, "shared", "manual"])].map((name) => ({ value: name, label: name })),
  };
  return (
    <>
      {original && (
        <p class="muted">
          With the settings of <a href={runLink(original.id)}>{original.name || original.id}</a>.
        </p>
      )}
      {startsFromDeleted && (
        <div class="notice outcome-line" data-tone="warn" role="alert">
          <p>
            It started from the weights of the run <code>{deletedInit}</code>, which has been deleted.
          </p>
          <button class="small" onClick={() => change("init.run", "")}>
            Start from new weights
          </button>
        </div>
      )}
      {!dataset && datasetId !== NO_DATASET && (
        <p class="notice" data-tone="warn" role="alert">
          The data set <code>{datasetId}</code> is no longer here. Upload its file again, or pick another.
        </p>
      )}
      {dataset ? <DataCard key={sourceKey} dataset={dataset} data={data} /> : <DataPicker data={data} />}
      {dataset && (
        <ValidationCard
          key={`validation of ${sourceKey}`}
          training={dataset}
          stored={stored}
          values={values}
          upload={upload}
        />
      )}
      {SPEC_FIELDS.filter(({ key }) => cleared.includes(key)).map(({ key, label }) => (
        <p key={key} class="notice" data-tone="warn" role="status">
          The setting “{label}” was for the other data, so it has been emptied.
        </p>
      ))}
      <SpecForm
        dataset={dataset}
        blockedReason={
          dataBlockedReason(data) ?? validationBlockedReason(upload) ?? (startsFromDeleted ? INIT_DELETED : null)
        }
        values={values}
        menus={menus}
        onChange={change}
        onCopyCommand={() => drafts.keep(datasetId)}
      />
    </>
  );
}
